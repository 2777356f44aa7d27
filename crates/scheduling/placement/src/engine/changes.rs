//! Bringing the world and the queue up to date with what the watches deliver.

use std::sync::Arc;

use model::{
    DisruptionBudget, Namespace, Node, Pod, Record, ReplicaSet, ReplicationController, Selector, Service, Shared,
    StatefulSet, Text, Uid,
};

use super::Engine;
use crate::hints::Event;
use crate::queue::alike_but_for_labels;
use crate::workloads::Workload;
use crate::{Note, ObjectChange, Trigger};

/// A pod's record and the node that it occupies.
pub(super) type PodOnNode<'a> = (&'a Arc<Pod>, &'a Text);

impl Engine {
    pub fn pod_changed(&mut self, ObjectChange { old, new }: ObjectChange<Pod>) {
        let Some(latest) = new.as_ref().or(old.as_ref()).cloned() else { return };
        let (old, new) = (old.filter(|pod| !pod.finished), new.filter(|pod| !pod.finished));
        let uid = &latest.meta.uid;
        if new.as_ref().is_none_or(|pod| pod.meta.deleting) && self.world.doomed.remove(uid) {
            self.world.budgets.victim_deleted(&latest, self.now);
        }
        let was_on = old.and_then(|pod| pod.node_name.clone()).or_else(|| self.assumed_node(uid));
        if let Some(pod) = new.as_ref().filter(|pod| pod.node_name.is_none() && self.config.profile_of(pod).is_some()) {
            self.pending_pod_changed(pod);
            return self.move_pod(pod, was_on.as_ref(), was_on.as_ref().map(|node| (pod, node)));
        }
        let queued = self.queue.remove(uid);
        self.move_pod(&latest, was_on.as_ref(), new.as_ref().and_then(|pod| Some((pod, pod.node_name.as_ref()?))));
        if let Some(entry) = queued {
            self.consultations.cancel(uid);
            if self.end_assumption(&latest).is_some_and(|node| latest.node_name == Some(node)) {
                self.queue.binding_succeeded(&latest);
                self.notes.push(Note::Bound {
                    profile: latest.scheduler_name().clone(),
                    waited: self.now.saturating_sub(entry.attempted_at),
                    attempts: entry.failures.saturating_add(1),
                    since_first_attempt: self.now.saturating_sub(entry.first_attempted_at),
                });
            }
            self.nominate(&latest, None);
            // In a cluster where nothing else happens, the classes of deleted pods would pile up.
            if !self.known_failures.is_empty() {
                self.known_failures.remove(&self.class_of(&latest));
            }
        }
    }

    fn pending_pod_changed(&mut self, pod: &Arc<Pod>) {
        let uid = &pod.meta.uid;
        let mut nominated = self.world.nominations.node_of(uid).cloned();
        // Once we have tried a pod, we know its nomination better than a watch that lags behind our writes.
        if self.is_rehearsal || (!self.queue.has_failed(uid) && !self.assumed.contains_key(uid)) {
            nominated = pod.nominated_node().cloned();
        }
        match self.queue.get_mut(uid) {
            None => self.queue.add(pod.clone()),
            Some(entry) => {
                let only_labels = alike_but_for_labels(&entry.pod, pod);
                if only_labels && entry.pod.labels == pod.labels {
                    let old = std::mem::replace(&mut entry.pod, pod.clone());
                    self.restore_status(&old, pod);
                } else {
                    self.reconsider(pod, only_labels);
                }
            }
        }
        self.nominate(pod, nominated.filter(|_| !pod.meta.deleting));
    }

    fn reconsider(&mut self, pod: &Arc<Pod>, only_labels: bool) {
        self.known_failures.clear();
        // An extender may label the pod that it is asked about. Its answer stands, and the filters run again on it.
        let maybe_by_extender = only_labels && self.config.extenders_for(pod).next().is_some();
        if !maybe_by_extender {
            self.nominate(pod, None);
        } else if let Some((old, node)) = &self.drop_nomination(&pod.meta.uid) {
            // Those that this wakes wait out their backoff, or two nominated pods could wake each other without end.
            self.announce_as(Event::PodLeft { pod: old, node }, Trigger::EXTENDER_INPUT, Some(&pod.meta.uid));
        }
        let trigger = if maybe_by_extender { Trigger::EXTENDER_INPUT } else { Trigger::POD_UPDATED };
        self.queue.reconsider(pod.clone(), trigger);
        if !maybe_by_extender && self.consultations.cancel(&pod.meta.uid) {
            self.queue.activate(&pod.meta.uid, Trigger::POD_UPDATED);
        }
    }

    /// Takes a pod off one node, puts it on another, or both. The two may be the same.
    pub(super) fn move_pod(&mut self, pod: &Pod, from: Option<&Text>, to: Option<PodOnNode<'_>>) {
        if to.is_some_and(|(new, node)| from == Some(node) && self.world.cluster.refresh_pod(node, new)) {
            return;
        }
        let left = from.and_then(|node| Some((self.world.cluster.remove_pod(node, &pod.meta.uid)?, node)));
        left.iter().for_each(|(old, _)| self.anti_affinities.account(old, -1));
        let freed = left.as_ref().map(|(old, node)| self.world.volumes.pod_removed(old, node));
        let taken = to.map(|(new, node)| {
            self.world.cluster.add_pod(node, new.clone());
            self.anti_affinities.account(new, 1);
            self.world.volumes.pod_added(new, node)
        });
        if let Some((pod, node)) = &left {
            self.announce(Event::PodLeft { pod, node });
        }
        if let Some((pod, _)) = to {
            self.announce(Event::PodPlaced(pod));
        }
        freed.iter().chain(&taken).for_each(|hint| self.announce_volumes(hint));
    }

    pub fn node_changed(&mut self, ObjectChange { old, new }: ObjectChange<Node>) {
        let Some(name) = new.as_ref().or(old.as_ref()).map(|node| &node.name) else { return };
        // Findings are handed from pod to pod, and would keep every node that a lasting workload has ever seen.
        if new.is_none() {
            self.consultations.forget_findings();
        }
        if self.world.cluster.set_node(name, new.clone()) {
            self.announce(Event::Node { old: old.as_deref(), new: new.as_deref() });
            self.check_volumes_on(name);
        }
    }

    pub fn namespace_changed(&mut self, ObjectChange { old, new }: ObjectChange<Namespace>) {
        let Some(name) = new.as_ref().or(old.as_ref()).map(|namespace| namespace.meta.name.as_str()) else { return };
        self.world.cluster.set_namespace(name.into(), new.as_ref().map(|namespace| namespace.labels.clone()));
        self.announce(Event::Namespace);
    }

    pub fn service_changed(&mut self, change: ObjectChange<Service>) {
        self.workload_changed(Workload::Service, &change, |service| &service.selector);
    }

    pub fn replication_controller_changed(&mut self, change: ObjectChange<ReplicationController>) {
        self.workload_changed(Workload::ReplicationController, &change, |controller| &controller.selector);
    }

    pub fn replica_set_changed(&mut self, change: ObjectChange<ReplicaSet>) {
        self.workload_changed(Workload::ReplicaSet, &change, |set| &set.selector);
    }

    pub fn stateful_set_changed(&mut self, change: ObjectChange<StatefulSet>) {
        self.workload_changed(Workload::StatefulSet, &change, |set| &set.selector);
    }

    fn workload_changed<R: Record>(
        &mut self,
        kind: Workload,
        change: &ObjectChange<R>,
        selector: fn(&R) -> &Shared<Selector>,
    ) {
        let Some(latest) = change.new.as_ref().or(change.old.as_ref()) else { return };
        self.world.workloads.set(kind, latest.meta(), change.new.as_deref().map(selector).cloned());
        let (meta, sides) = (latest.meta(), [&change.old, &change.new]);
        self.queue.requeue_siblings(&meta.namespace, Event::Workload.trigger(), |pod| {
            pod.meta.controller().is_some_and(|owner| owner.name == meta.name)
                || sides.into_iter().flatten().any(|side| selector(side).matches(&pod.labels))
        });
        self.announce(Event::Workload);
    }

    /// A pod or node has changed in a way that only an extender might read. That is no news to `unconcerned`.
    pub fn extender_input_changed(&mut self, unconcerned: Option<&Uid>) {
        self.announce_as(Event::ExtenderInput, Event::ExtenderInput.trigger(), unconcerned);
    }

    pub fn budget_changed(&mut self, change: ObjectChange<DisruptionBudget>) {
        match (change.old, change.new) {
            (_, Some(budget)) => self.world.budgets.update(budget),
            (Some(budget), None) => self.world.budgets.remove(&budget.meta),
            (None, None) => {}
        }
    }

    pub fn storage_changed(&mut self, change: volumes::StorageChange) {
        let hint = self.world.volumes.apply(change);
        self.announce_volumes(&hint);
    }

    pub fn devices_changed(&mut self, change: devices::DeviceChange) {
        let wake = self.world.devices.apply(change);
        self.announce_devices(&wake);
    }

    /// The claim writes of an [`Action::Bind`](crate::Action::Bind) have ended, well or not.
    pub fn claims_written(&mut self, receipt: devices::Receipt) {
        let wake = self.world.devices.written(receipt);
        self.announce_devices(&wake);
    }
}
