//! The guard against a second attach-detach controller.
//!
//! kube-controller-manager holds a different Lease, so nothing stops both from running. This controller stands aside
//! for as long as the stock one can be seen to run. Nothing says when one that is known only by a write has stopped,
//! so that sets the [`StopMark`], which the operator removes.

use crate::meters::STOPPED;
use crate::stop_mark::StopMark;
use client::Client;
use informer::Context;
use jiff::Timestamp;
use std::time::Duration;
use stock_manager::{ManagerPods, OwnActions, StockController, StockEvents};

pub(crate) const STOCK: StockController = StockController {
    names: &["persistentvolume-attach-detach-controller", "attachdetach"],
    on_by_default: true,
    event_source: "attachdetach-controller",
};
const RECHECK: Duration = Duration::from_secs(2);

/// Why the controller has to stop.
pub(crate) enum Evidence {
    /// A pod's command line runs the stock controller.
    Pod,
    /// The stock controller made the write that this describes.
    Write(String),
}

pub(crate) struct Guard {
    /// The stock role of the controller's service account may not read events or Leases.
    client: Client,
    pods: ManagerPods,
    /// When volumes were attached, for each of which a running stock controller records an event too.
    pub(crate) attaches: OwnActions,
    pub(crate) mark: StopMark,
}

impl Guard {
    pub(crate) fn new(context: &Context, lease_namespace: &str) -> Self {
        let client = context.process_client().clone();
        let mark = StopMark::new(&client, lease_namespace);
        Self { pods: ManagerPods::new(context, STOCK), attaches: OwnActions::default(), mark, client }
    }

    /// Waits until no stock controller can be seen to run, and says whether that took a wait.
    ///
    /// `last_created` is when the stock controller made the newest of its VolumeAttachments.
    pub(crate) async fn until_alone(&self, last_created: Option<Timestamp>) -> bool {
        let (mut waited, mut reported) = (false, None);
        loop {
            match self.running_stock_controller(last_created).await {
                Ok(None) => break,
                Ok(found) if found == reported => {}
                Ok(found) => {
                    STOPPED.set(1);
                    let evidence = found.as_deref();
                    tracing::error!(evidence, "Attach-detach stands aside while kube-controller-manager runs it");
                    reported = found;
                }
                Err(error) => tracing::error!(%error, "Attach-detach waits until it can look for a stock controller"),
            }
            waited = true;
            tokio::time::sleep(RECHECK).await;
        }
        STOPPED.set(0);
        waited
    }

    async fn running_stock_controller(&self, last_created: Option<Timestamp>) -> client::Result<Option<String>> {
        if let Some(pod) = self.pods.find().await? {
            return Ok(Some(format!("the --controllers of pod {} do not have -{}", pod.meta, STOCK.names[0])));
        }
        let Some(last_created) = last_created else { return Ok(None) };
        let leader = stock_manager::leader_since(&self.client, last_created).await?;
        Ok(leader.map(|leader| format!("{leader} created a VolumeAttachment at {last_created}, and still leads")))
    }

    /// Returns a future that resolves on the first evidence from now on, other than what the planner sees for itself.
    pub(crate) async fn watch(&self) -> impl Future<Output = Evidence> {
        let events = StockEvents::from_now(&self.client, &STOCK).await;
        async {
            tokio::select! {
                _ = self.pods.until_found() => Evidence::Pod,
                event = events.until_corroborated(&self.pods, &self.attaches) => {
                    Evidence::Write(format!("kube-controller-manager recorded the event {event}"))
                }
            }
        }
    }
}
