//! In kube-controller-manager's place, leaves a controller to a replica that runs it under its `sternpost-*` Lease.

use std::{collections::HashMap, time::Duration};

use informer::{Context, Event, Query};
use model::{DecodeError, Decoded, Encoding, Format, Meta, Name, Record};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::descriptor::Controller;

#[derive(Debug, PartialEq)]
struct Lease {
    meta: Meta,
    /// `None` if it has no holder.
    duration: Option<Duration>,
    renewed: Value,
    /// The controllers that it leaves to Leases of their own, with commas between.
    separate: String,
}

impl Record for Lease {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let (Decoded { record: meta, resource_version }, lease) =
            (Meta::decode(encoding, bytes)?, serde_json::from_slice::<Value>(bytes)?);
        let is_held = lease["spec"]["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty());
        let seconds = lease["spec"]["leaseDurationSeconds"].as_u64().filter(|_| is_held);
        let separate =
            lease["metadata"]["annotations"][election::SEPARATE_CONTROLLERS].as_str().unwrap_or_default().into();
        let (duration, renewed) = (seconds.map(Duration::from_secs), lease["spec"]["renewTime"].clone());
        Ok(Decoded { record: Self { meta, duration, renewed, separate }, resource_version })
    }
}

/// For each controller, whether no other replica runs it. That is unknown until the Leases have been listed.
pub(crate) fn watch(
    context: &Context,
    namespace: &str,
    controllers: &[Controller],
) -> Vec<(Controller, watch::Receiver<Option<bool>>)> {
    let mut leases =
        context.subscribe_to::<Lease>(Query::new("coordination.k8s.io", "v1", "leases").namespace(namespace));
    let senders: Vec<_> = controllers.iter().map(|controller| (*controller, watch::Sender::new(None))).collect();
    let receivers = senders.iter().map(|(controller, sender)| (*controller, sender.subscribe())).collect();
    tokio::spawn(async move {
        // As in an election, a Lease expires by our own clock, counted from when we saw it change.
        let (mut held, mut is_synced) = (HashMap::<Name, (Instant, String)>::new(), false);
        loop {
            let event = match held.values().map(|(until, _)| *until).min() {
                Some(until) => timeout_at(until, leases.recv()).await.ok(),
                None => Some(leases.recv().await),
            };
            match event {
                Some(Event::Added(lease) | Event::Updated { new: lease, .. })
                    if lease.meta.name.starts_with("sternpost-") =>
                {
                    let until = Instant::now() + lease.duration.unwrap_or_default();
                    held.insert(lease.meta.name.clone(), (until, lease.separate.clone()));
                }
                Some(Event::Synced) => is_synced = true,
                // The holder of a Lease that is deleted does not know at once, so that one expires too.
                Some(_) => continue,
                None => {}
            }
            held.retain(|_, (until, _)| *until > Instant::now());
            for (controller, sender) in senders.iter().filter(|_| is_synced) {
                let covers = |lease: &String| {
                    held.get(&**lease).is_some_and(|(_, separate)| separate.split(',').all(|it| it != controller.name))
                };
                let lease =
                    controller.lease().into_iter().chain([election::own_lease_name(controller.name)]).find(covers);
                let (was_alone, is_alone) = (*sender.borrow(), Some(lease.is_none()));
                sender.send_if_modified(|told| std::mem::replace(told, is_alone) != is_alone);
                match lease {
                    Some(lease) if was_alone != is_alone => {
                        tracing::warn!(%controller, "standing aside while the Lease {lease} is held")
                    }
                    None if was_alone == Some(false) => {
                        tracing::info!(%controller, "resuming: no other replica runs it")
                    }
                    _ => {}
                }
            }
        }
    });
    receivers
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::sleep;

    use super::*;
    use crate::controllers::named;

    #[tokio::test(start_paused = true)]
    async fn a_controller_is_left_to_the_holder_of_its_lease_until_that_expires() {
        const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
        let cluster = simulator::Cluster::new(jiff::Timestamp::UNIX_EPOCH);
        let controllers = ["ttl", "ttl-after-finished", "deployment"].map(|name| named(name).unwrap());
        let told = watch(&Context::new(cluster.client()), "kube-system", &controllers);
        let alone = || Vec::from_iter(told.iter().map(|(_, is_alone)| *is_alone.borrow()));
        assert_eq!(alone(), [None; 3]);

        let annotations = json!({election::SEPARATE_CONTROLLERS: "ttl-after-finished-controller"});
        let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 15});
        cluster
            .create(LEASES, json!({"metadata": {"name": "sternpost-ttl", "annotations": annotations}, "spec": spec}))
            .unwrap();
        sleep(Duration::from_secs(10)).await;
        cluster.patch(&format!("{LEASES}/sternpost-ttl"), json!({"spec": {"renewTime": "later"}})).unwrap();
        sleep(Duration::from_secs(14)).await;
        assert_eq!(alone(), [false, true, true].map(Some));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(alone(), [Some(true); 3]);
    }
}
