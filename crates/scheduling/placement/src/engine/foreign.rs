//! Our pods, bound by someone else: a former leader, or the scheduler that we shadow.

use std::sync::Arc;
use std::time::Duration;

use model::{Pod, Requests, Shared};

use super::Engine;
use crate::{ObjectChange, Rating};

impl Engine {
    /// The pod, if this change binds one of ours where we have not put it. Ask before applying the change.
    pub fn bound_by_another(&self, ObjectChange { old, new }: &ObjectChange<Pod>) -> Option<Arc<Pod>> {
        // A pod that has finished holds no room and is no longer assumed, though our own binding may still land.
        let pod = new.as_ref().filter(|_| old.as_ref().is_some_and(|old| old.node_name.is_none() && !old.finished))?;
        let is_foreign = pod.node_name.is_some() && self.assumed_node(&pod.meta.uid) != pod.node_name;
        (is_foreign && self.config.profile_of(pod).is_some()).then(|| pod.clone())
    }

    /// How the node that a pod occupies compares with the best. Devices are left out: the allocation may not have
    /// been seen yet, and a search could hold up the thread.
    pub fn rate_its_node(&mut self, pod: &Pod) -> Option<Rating> {
        let node = pod.node_name.clone().or_else(|| self.assumed_node(&pod.meta.uid))?;
        let requests = Requests { extended: Vec::new(), ..Requests::clone(&pod.requests) }.into();
        self.rate(&Pod { claims: Shared::default(), requests, ..pod.clone() }, &node, &|| Duration::ZERO)
    }

    /// Takes back the places that a bound pod has spoilt, on any node, from pods whose bindings have not been sent.
    /// The least important go first. Returns whether the bound pod then fits.
    pub fn make_way_for(&mut self, bound: &Pod) -> bool {
        if bound.finished || self.fits_its_node(bound) {
            return true;
        }
        let unsent = self.assumed.keys().filter(|uid| self.is_binding_unsent(uid));
        let mut pods: Vec<_> = unsent.filter_map(|uid| Some(self.queue.get(uid)?.pod.clone())).collect();
        pods.sort_by_key(|pod| (pod.priority, pod.meta.uid.clone()));
        for pod in pods {
            if !self.fits_its_node(&pod) && self.without(bound, |engine| engine.fits_its_node(&pod)) {
                let message = format!("another writer bound {} and left no place for this pod", bound.meta);
                self.abandon(&pod.meta.uid, message);
            }
        }
        self.fits_its_node(bound)
    }

    /// Nominations do not count: a preemptor that has lost its room chooses again once its victims are gone.
    fn fits_its_node(&mut self, pod: &Pod) -> bool {
        let nominations = std::mem::take(&mut self.world.nominations);
        let rating = self.rate_its_node(pod);
        self.world.nominations = nominations;
        rating.is_some_and(|rating| rating.score.is_some())
    }
}
