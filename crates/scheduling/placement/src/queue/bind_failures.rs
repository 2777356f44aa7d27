//! Workloads whose pods are given a node and then cannot be bound.
//!
//! Each such pod holds room until its binding fails. Its siblings would take turns at that room for ever, so after a
//! failure they all wait a moment, in which the pods that were refused the room can take it.

use std::time::Duration;

use hashbrown::HashMap;
use model::{Pod, Text, Uid};

/// A single failure is usually chance, and no reason to let less important pods go first.
const FAILURES_BEFORE_PAUSE: u32 = 2;
const PAUSE_SECONDS: u64 = 2;
/// A paused workload cannot show that it has recovered, so others' failures pause it only this long after its own. That
/// outlasts the turns of a few workloads whose webhooks time out.
const FAILING_FOR: Duration = Duration::from_secs(120);
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// A namespace, and a controller in it.
type Workload = (Text, Option<Uid>);

#[derive(Default)]
pub(super) struct BindFailures {
    /// How many bindings have failed since one succeeded, and when the last did.
    workloads: HashMap<Workload, (u32, Duration)>,
    /// One pause serves all failing workloads, or two of them could take turns.
    paused_until: Duration,
}

fn workload(pod: &Pod) -> Workload {
    (pod.meta.namespace.clone(), pod.meta.controller().map(|owner| owner.uid.clone()))
}

impl BindFailures {
    pub(super) fn failed(&mut self, pod: &Pod, now: Duration) {
        let (failures, failed_at) = self.workloads.entry(workload(pod)).or_default();
        (*failures, *failed_at) = (failures.saturating_add(1), now);
        if *failures >= FAILURES_BEFORE_PAUSE {
            self.paused_until = Duration::from_secs(now.as_secs().saturating_add(PAUSE_SECONDS));
        }
    }

    pub(super) fn succeeded(&mut self, pod: &Pod) {
        if !self.workloads.is_empty() {
            self.workloads.remove(&workload(pod));
        }
    }

    pub(super) fn paused_until(&self, pod: &Pod, now: Duration) -> Option<Duration> {
        let is_failing = |(failures, failed_at): &(u32, Duration)| {
            *failures >= FAILURES_BEFORE_PAUSE && now.saturating_sub(*failed_at) < FAILING_FOR
        };
        (now < self.paused_until && self.workloads.get(&workload(pod)).is_some_and(is_failing))
            .then_some(self.paused_until)
    }

    pub(super) fn forget_old(&mut self, now: Duration) {
        self.workloads.retain(|_, (_, failed_at)| now.saturating_sub(*failed_at) < FORGET_AFTER);
    }
}
