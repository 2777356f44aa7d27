//! Our pods, bound by someone else: a former leader, or the scheduler that we shadow.

use std::sync::Arc;
use std::time::Duration;

use model::{Pod, Shared, Text};

use super::Engine;
use crate::{Change, Rating};

impl Engine {
    /// The pod, if this change binds one of ours where we have not put it. Ask before applying the change.
    pub fn bound_by_another(&self, Change { old, new }: &Change<Pod>) -> Option<Arc<Pod>> {
        let pod = new.as_ref().filter(|_| old.as_ref().is_some_and(|old| old.node_name.is_none()))?;
        let is_foreign = pod.node_name.is_some() && self.assumed_node(&pod.meta.uid) != pod.node_name;
        (is_foreign && self.config.profile_of(pod).is_some()).then(|| pod.clone())
    }

    /// How the node that a pod occupies compares with the best. Devices are left out: the allocation may not have
    /// been seen yet, and a search could hold up the thread.
    pub fn rate_seat(&mut self, pod: &Pod) -> Option<Rating> {
        let node = pod.node_name.clone().or_else(|| self.assumed_node(&pod.meta.uid))?;
        self.rate(&Pod { claims: Shared::default(), ..pod.clone() }, &node, &|| Duration::ZERO)
    }

    /// Takes pods off a node that no longer has room for them, if their bindings have not been sent. The others are
    /// beyond recall.
    pub fn relieve(&mut self, node: &Text) {
        for uid in self.awaiting_volumes_on(node) {
            let Some(pod) = self.queue.get(&uid).map(|entry| entry.pod.clone()) else { continue };
            if self.rate_seat(&pod).is_some_and(|rating| rating.score.is_none()) {
                self.abandon(&uid, format!("another writer bound a pod that took this pod's place on {node}"));
            }
        }
    }
}
