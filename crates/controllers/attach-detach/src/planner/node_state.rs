//! What is known of one node.

use super::time::{Clock, REPORT_TIMEOUT};
use model::{AttachedVolume, Node};
use std::sync::Arc;
use tokio::time::Instant;

/// How many writes that the watch has not shown are remembered. Repeats of one list count once.
const REMEMBERED_WRITES: usize = 16;

pub(super) struct NodeState {
    /// Outlives the Node, since a deleted node's volumes may still be mounted. It is then not ready.
    pub(super) last_seen: Arc<Node>,
    pub(super) deleted_at: Option<Instant>,
    ready_since: Option<Instant>,
    was_ready_for_long: bool,
    /// The lists that were sent and that the watch may yet show, oldest first. Any other is not ours.
    sent: Vec<Vec<AttachedVolume>>,
    /// Someone else has changed the list, and who it was has yet to be read.
    pub(super) is_overwritten: bool,
}

pub(super) fn is_out_of_service(node: &Node) -> bool {
    node.has_taint("node.kubernetes.io/out-of-service")
}

/// Whether nothing can be running on a node, by the word of whoever tainted or deleted it.
pub(super) fn is_dead(node: Option<&Node>) -> bool {
    node.is_none_or(is_out_of_service)
}

/// The order of `volumesAttached` means nothing.
pub(super) fn same_volumes(a: &[AttachedVolume], b: &[AttachedVolume]) -> bool {
    a == b || (a.len() == b.len() && a.iter().all(|it| b.contains(it)) && b.iter().all(|it| a.contains(it)))
}

impl NodeState {
    pub(super) fn new(node: Arc<Node>, now: Instant) -> Self {
        let (ready_since, sent) = (node.ready.then_some(now), Vec::new());
        Self { last_seen: node, deleted_at: None, ready_since, was_ready_for_long: false, sent, is_overwritten: false }
    }

    pub(super) fn node(&self) -> Option<&Arc<Node>> {
        Some(&self.last_seen).filter(|_| self.deleted_at.is_none())
    }

    /// A kubelet registers with an empty `volumesInUse`, and fills it in only once it has found its mounts.
    pub(super) fn has_had_time_to_report(&self, clock: &mut Clock) -> bool {
        self.was_ready_for_long || self.ready_since.is_some_and(|since| clock.reached(since + REPORT_TIMEOUT))
    }

    /// Takes a new version of the same Node, and says whether someone else has changed its `volumesAttached`.
    pub(super) fn update(&mut self, node: Arc<Node>, now: Instant) -> bool {
        self.was_ready_for_long = self.has_had_time_to_report(&mut Clock::new(now));
        self.ready_since = node.ready.then(|| self.ready_since.unwrap_or(now));
        let before = std::mem::replace(&mut self.last_seen, node);
        let attached = &self.last_seen.volumes_attached;
        if same_volumes(&before.volumes_attached, attached) {
            return false;
        }
        let ours = self.sent.iter().position(|sent| same_volumes(sent, attached));
        self.sent = self.sent.split_off(ours.map_or(0, |position| position + 1));
        ours.is_none()
    }

    pub(super) fn delete(&mut self, now: Instant) {
        self.update(Arc::new(Node { ready: false, ..Node::clone(&self.last_seen) }), now);
        self.deleted_at = Some(now);
    }

    pub(super) fn note_sent(&mut self, attached: &[AttachedVolume]) {
        self.sent.push(attached.to_vec());
        self.sent.dedup();
        self.sent.drain(..self.sent.len().saturating_sub(REMEMBERED_WRITES));
    }
}
