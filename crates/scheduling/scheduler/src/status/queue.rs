//! Orders status updates: one at a time for each pod, and of those that wait, only the latest.
//! Namespaces share the updates in flight, so that one with a hung webhook delays no other.

use std::collections::HashMap;

use client::{FairQueue, Flow};
use model::Uid;

use super::Update;

/// Status updates mostly make way for bindings, but are never starved by them.
const MAX_WHILE_IDLE: usize = 48;
const MAX_WHILE_BINDING: usize = 4;

pub(crate) struct StatusQueue {
    pods: HashMap<Uid, Entry>,
    /// May name pods that have since been forgotten.
    turns: FairQueue<Uid>,
}

#[derive(Default)]
struct Entry {
    waiting: Option<Update>,
    /// An update has been handed out, and has been neither finished nor put back.
    taken: bool,
    failures: u32,
}

impl Update {
    fn flow(&self) -> Flow {
        Flow::of(&self.pod.meta.namespace)
    }

    fn following(self, earlier: Option<Self>) -> Self {
        Self { condition: self.condition.or(earlier.and_then(|earlier| earlier.condition)), ..self }
    }
}

impl Default for StatusQueue {
    fn default() -> Self {
        Self { pods: HashMap::new(), turns: FairQueue::new(MAX_WHILE_IDLE) }
    }
}

impl StatusQueue {
    pub(crate) fn give_way(&mut self, to_bindings: bool) {
        // Other namespaces are admitted up to a multiple of the limit, which must stay above what hangs already.
        let lowered = (self.turns.in_flight() / 3).clamp(MAX_WHILE_BINDING, MAX_WHILE_IDLE);
        self.turns.set_limit(if to_bindings { lowered } else { MAX_WHILE_IDLE }, true);
    }

    /// The request for an update that was taken has ended, well or not.
    pub(crate) fn request_ended(&mut self, update: &Update) {
        self.turns.done(update.flow());
    }

    pub(crate) fn push(&mut self, update: Update) {
        let uid = update.pod.meta.uid.clone();
        let entry = self.pods.entry(uid.clone()).or_default();
        if entry.waiting.is_none() && !entry.taken {
            self.turns.push(update.flow(), uid);
        }
        entry.waiting = Some(update.following(entry.waiting.take()));
    }

    /// The next update, and how often writing this pod's status has failed in a row.
    pub(crate) fn take(&mut self) -> Option<(Update, u32)> {
        while let Some((flow, uid)) = self.turns.pop() {
            if let Some(entry) = self.pods.get_mut(&uid).filter(|entry| !entry.taken)
                && let Some(update) = entry.waiting.take()
            {
                entry.taken = true;
                return Some((update, entry.failures));
            }
            self.turns.done(flow);
        }
        if self.pods.is_empty() && self.pods.capacity() > 1024 {
            self.pods = HashMap::new();
        }
        None
    }

    pub(crate) fn finish(&mut self, uid: &Uid) {
        if let Some(Entry { waiting: Some(next), .. }) = self.pods.remove(uid) {
            self.push(next);
        }
    }

    /// Queues a failed update again, under whatever has been pushed since.
    pub(crate) fn put_back(&mut self, failed: Update) {
        let (flow, uid) = (failed.flow(), failed.pod.meta.uid.clone());
        let Some(entry) = self.pods.get_mut(&uid) else { return };
        let waiting = match entry.waiting.take() {
            Some(later) => later.following(Some(failed)),
            None => failed,
        };
        *entry = Entry { waiting: Some(waiting), taken: false, failures: entry.failures.saturating_add(1) };
        self.turns.push(flow, uid);
    }

    /// Drops the update that has not been handed out, since the pod is about to be bound.
    pub(crate) fn withdraw(&mut self, uid: &Uid) {
        match self.pods.get_mut(uid) {
            Some(entry) if entry.taken => entry.waiting = None,
            _ => self.forget(uid),
        }
    }

    /// Drops everything about a pod that is bound or gone.
    pub(crate) fn forget(&mut self, uid: &Uid) {
        self.pods.remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::{Meta, Pod, ScheduledCondition};

    use super::*;

    fn update(uid: &str, message: Option<&str>, nominated_node: Option<&str>) -> Update {
        let condition = |message: &str| ScheduledCondition {
            reason: "Unschedulable".into(),
            message: message.into(),
            observed_generation: 1,
        };
        Update {
            pod: Arc::new(Pod { meta: Meta { uid: uid.into(), ..Meta::default() }, ..Pod::default() }),
            condition: message.map(condition),
            nominated_node: nominated_node.map(Into::into),
        }
    }

    #[test]
    fn a_pod_has_one_write_at_a_time_and_the_latest_wins() {
        let mut queue = StatusQueue::default();
        queue.push(update("a", Some("first"), None));
        assert_eq!(queue.take(), Some((update("a", Some("first"), None), 0)));
        for (uid, message) in [("a", "second"), ("b", "other"), ("a", "third")] {
            queue.push(update(uid, Some(message), None));
        }
        assert_eq!([queue.take(), queue.take()], [Some((update("b", Some("other"), None), 0)), None]);
        queue.finish(&"a".into());
        assert_eq!([queue.take(), queue.take()], [Some((update("a", Some("third"), None), 0)), None]);
    }

    #[test]
    fn a_failed_condition_survives_a_later_clearing_of_the_nomination() {
        let mut queue = StatusQueue::default();
        queue.push(update("a", Some("full"), Some("node")));
        let (failed, _) = queue.take().unwrap();
        queue.push(update("a", None, None));
        queue.put_back(failed);
        assert_eq!(queue.take(), Some((update("a", Some("full"), None), 1)));
    }

    #[test]
    fn a_withdrawal_does_not_let_a_second_write_overtake_the_first() {
        let mut queue = StatusQueue::default();
        queue.push(update("a", Some("first"), None));
        queue.take().unwrap();
        queue.withdraw(&"a".into());
        queue.push(update("a", Some("the binding failed"), None));
        assert_eq!(queue.take(), None);
    }

    #[test]
    fn a_namespace_whose_updates_hang_delays_no_other() {
        let mut queue = StatusQueue::default();
        (0..100).for_each(|n| queue.push(update(&format!("hung-{n}"), Some("full"), None)));
        assert_eq!(std::iter::from_fn(|| queue.take()).count(), MAX_WHILE_IDLE);
        for to_bindings in [false, true] {
            let mut healthy = update("healthy", Some("full"), None);
            Arc::make_mut(&mut healthy.pod).meta.namespace = "healthy".into();
            queue.push(healthy.clone());
            queue.give_way(to_bindings);
            assert_eq!([queue.take(), queue.take()], [Some((healthy.clone(), 0)), None]);
            queue.request_ended(&healthy);
            queue.finish(&healthy.pod.meta.uid);
        }
    }

    #[test]
    fn nothing_is_written_or_kept_for_a_forgotten_pod() {
        let mut queue = StatusQueue::default();
        ["a", "b"].into_iter().for_each(|uid| queue.push(update(uid, Some("full"), None)));
        let (failed, _) = queue.take().unwrap();
        ["a", "b"].into_iter().for_each(|uid| queue.forget(&uid.into()));
        queue.put_back(failed);
        assert!(queue.take().is_none() && queue.pods.is_empty());
    }
}
