//! Which pods each Service selects, and which Services a pod's change concerns. Neither takes a scan.

use std::{sync::Arc, time::Duration};

use controller::{ObjectKey, Queue, Store};
use hashbrown::HashMap;
use jiff::Timestamp;
use model::{Pod, Service};
use ownership::{ByLabels, BySelector};

use crate::records::{Backend, Ports, Routing};

/// A controller passes the changes of both kinds on to this.
pub(crate) struct Selection {
    pub(crate) services: Store<Service>,
    selectors: BySelector,
    pods: ByLabels<Pod>,
    batch_period: Duration,
    /// The time of each Service's earliest change that has not been synced, in seconds since the Unix epoch.
    triggers: HashMap<ObjectKey, i64>,
}

impl Selection {
    pub(crate) fn new(services: Store<Service>, pods: &Store<Pod>, batch_period: Duration) -> Self {
        let pods = ByLabels::all(pods);
        Self { services, selectors: BySelector::default(), pods, batch_period, triggers: HashMap::new() }
    }

    pub(crate) fn service_changed(
        &mut self,
        queue: &mut Queue<ObjectKey>,
        old: Option<&Arc<Service>>,
        new: Option<&Arc<Service>>,
    ) {
        let Some(service) = new.or(old) else { return };
        let routing = new.and_then(|new| Routing::of(new));
        self.selectors.set(&service.meta, routing.map(|_| &service.selector));
        if let Some(routing) = routing.filter(|_| old.is_none() && queue.is_active()) {
            self.note_trigger((&service.meta).into(), routing.created);
        }
        if new.is_some() { queue.add(&service.meta) } else { queue.forget(&service.meta) }
    }

    pub(crate) fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let [old, new] = [old, new].map(|pod| pod.and_then(|pod| Some((pod, Backend::of(pod)?))));
        let [before, after] = [old, new].map(|it| it.map(|(pod, backend)| (backend, pod.meta.deleting)));
        let is_relabelled = old.map(|(pod, _)| &pod.labels) != new.map(|(pod, _)| &pod.labels);
        if !queue.is_active() || (before == after && !is_relabelled) {
            return;
        }
        if let Some((pod, _)) = old.filter(|_| is_relabelled) {
            self.services_of(pod).into_iter().for_each(|key| self.enqueue(queue, key));
        }
        let Some((pod, backend)) = new else { return };
        for key in self.services_of(pod) {
            if backend.since > old.map_or(0, |(_, old)| old.since) {
                self.note_trigger(key.clone(), backend.since.into());
            }
            self.enqueue(queue, key);
        }
    }

    pub(crate) fn services_of(&self, pod: &Pod) -> Vec<ObjectKey> {
        self.selectors.selecting(&pod.meta.namespace, &pod.labels)
    }

    /// The pods that the Service selects and that have a [`Backend`], each with the Service's ports on it.
    pub(crate) fn backends(&self, service: &Service, routing: &Routing) -> Vec<(Arc<Pod>, Ports)> {
        let mut resolved = HashMap::new();
        let with_ports = |pod: Arc<Pod>| {
            let named = Backend::of(&pod)?.named_ports();
            let ports = resolved.entry(named.clone()).or_insert_with(|| routing.ports_on(named)).clone();
            Some((pod, ports))
        };
        let selected = self.pods.selected_by(&service.meta.namespace, &service.selector);
        selected.into_iter().filter_map(with_ports).collect()
    }

    pub(crate) fn take_trigger(&mut self, key: &ObjectKey) -> Option<Timestamp> {
        Timestamp::from_second(self.triggers.remove(key).filter(|seconds| *seconds > 0)?).ok()
    }

    fn note_trigger(&mut self, key: ObjectKey, seconds: i64) {
        let earliest = self.triggers.entry(key).or_insert(seconds);
        *earliest = seconds.min(*earliest);
    }

    fn enqueue(&self, queue: &mut Queue<ObjectKey>, key: ObjectKey) {
        if self.batch_period.is_zero() { queue.add(key) } else { queue.add_after(key, self.batch_period) }
    }
}
