//! Deciding beside another scheduler. Nothing is reserved, so the world stays a mirror of the cluster.

use std::sync::Arc;

use model::Pod;

use super::Engine;
use crate::attempt::{Failure, Preemption};
use crate::cluster::NodeId;
use crate::{Config, Note, Trigger};

impl Engine {
    /// An engine that notes where it would bind a pod or preempt for it, and does neither. Its only actions are
    /// reports and device searches. Extenders are left out, since even their filters may write.
    pub fn rehearsing(config: Config, seed: u64) -> Self {
        Self { is_rehearsal: true, ..Self::new(Config { extenders: Vec::new(), ..config }, seed) }
    }

    pub(super) fn rehearse_binding(&mut self, pod: &Arc<Pod>, id: NodeId) {
        let node = self.world.cluster.node(id).map(|node| node.name.clone());
        self.notes.extend(node.map(|node| Note::WouldBind { pod: pod.clone(), node }));
        self.rehearse_again(pod);
    }

    pub(super) fn rehearse_failure(&mut self, pod: &Arc<Pod>, failure: Failure) {
        let Preemption::Chosen(candidate) = failure.preemption else {
            return self.reject(pod, failure.blockers, failure.summary.into());
        };
        self.notes.push(Note::WouldPreempt { pod: pod.clone(), candidate });
        self.rehearse_again(pod);
    }

    /// No event tells that other pods have taken the room meanwhile.
    fn rehearse_again(&mut self, pod: &Pod) {
        self.queue.count_failure(&self.config, &pod.meta.uid, true);
        self.queue.requeue(&pod.meta.uid, Trigger::FAILED);
    }
}
