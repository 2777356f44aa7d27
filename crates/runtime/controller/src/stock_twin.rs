//! Stands aside while kube-controller-manager runs the same controller.
//!
//! Its pod's command line tells before any write. Where the pod is hidden, its events tell once it acts, and nothing
//! tells when it has stopped, so the controller then returns after a long silence.

use std::time::Duration;

use informer::Context;
use stock_manager::{ManagerPods, OwnActions, StockController, StockEvents};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

const RECHECK: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(600);

pub(crate) struct StockTwin {
    context: Context,
    controller: StockController,
    pods: ManagerPods,
}

impl StockTwin {
    pub(crate) fn new(context: &Context, controller: StockController) -> Self {
        Self { context: context.clone(), controller, pods: ManagerPods::new(context, controller) }
    }

    /// Keeps `is_alone` up to date, from when the pod watch has caught up.
    pub(crate) async fn watch(&self, is_alone: &watch::Sender<bool>) {
        let controller = self.controller.names[0];
        let events = async || StockEvents::from_now(self.context.process_client(), &self.controller).await;
        // A twin need not answer our writes with events of its own, so its silence after one proves nothing.
        let own = OwnActions::default();
        loop {
            let mut reported = None;
            while let Some(obstacle) = self.obstacle().await {
                if reported.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
                    tracing::error!(controller, "standing aside: {obstacle}");
                }
                sleep(RECHECK).await;
            }
            let recorded = events().await.until_corroborated(&self.pods, &own);
            is_alone.send_replace(true);
            let event = tokio::select! {
                _ = self.pods.until_found() => None,
                event = recorded => Some(event),
            };
            is_alone.send_replace(false);
            if let Some(event) = event {
                tracing::error!(controller, "standing aside: kube-controller-manager runs it, and recorded {event}");
                while timeout(SILENCE, events().await.until_corroborated(&self.pods, &own)).await.is_ok() {}
                tracing::info!(controller, "resuming: kube-controller-manager has been silent for {SILENCE:?}");
            }
        }
    }

    async fn obstacle(&self) -> Option<String> {
        match self.pods.find().await {
            Ok(pod) => pod.map(|pod| format!("the --controllers of pod {} do not turn it off", pod.meta)),
            Err(error) => Some(format!("cannot look for the stock controller: {error}")),
        }
    }
}
