//! Deadlines. The planner never reads a clock, and an idle one has no deadline at all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// How long to wait for a watch to show what a reply said. A relist can skip the change for good.
pub(super) const ECHO_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a driver may take before its silence counts as a failure.
pub(super) const DRIVER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a node that is not ready may hold a volume that no pod wants.
pub(super) const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(360);
/// How long a Node that has registered again must be ready before a volume that it does not report counts as unmounted.
pub(super) const REPORT_TIMEOUT: Duration = Duration::from_secs(120);

/// The time of one decision, and the earliest moment at which that decision could come out differently.
pub(super) struct Clock {
    pub(super) now: Instant,
    pub(super) wake: Option<Instant>,
}

impl Clock {
    pub(super) fn new(now: Instant) -> Self {
        Self { now, wake: None }
    }

    /// Whether `deadline` has come. If not, the decision is made again when it does.
    pub(super) fn reached(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
        }
        deadline <= self.now
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    delay: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub(super) fn fail(&mut self, now: Instant) {
        self.delay = (self.delay * 2).clamp(Duration::from_millis(500), Duration::from_secs(122));
        self.until = Some(now + self.delay);
    }

    pub(super) fn allows(&self, clock: &mut Clock) -> bool {
        self.until.is_none_or(|until| clock.reached(until))
    }
}

/// Keys to decide on, now or at a deadline.
pub(super) struct Agenda<K> {
    due: BTreeSet<K>,
    by_time: BTreeSet<(Instant, K)>,
    by_key: BTreeMap<K, Instant>,
}

impl<K: Ord + Clone> Agenda<K> {
    pub(super) fn new() -> Self {
        Self { due: BTreeSet::new(), by_time: BTreeSet::new(), by_key: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, key: &K) {
        self.due.insert(key.clone());
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Takes a key that is due, and cancels its deadline.
    pub(super) fn take(&mut self, now: Instant) -> Option<K> {
        let expired = || self.by_time.first().filter(|(at, _)| *at <= now).map(|(_, key)| key.clone());
        let key = self.due.pop_first().or_else(expired)?;
        if let Some(at) = self.by_key.remove(&key) {
            self.by_time.remove(&(at, key.clone()));
        }
        Some(key)
    }

    /// Gives a key that was just taken the deadline its decision came across.
    pub(super) fn revisit(&mut self, key: &K, clock: Clock) {
        if let Some(at) = clock.wake {
            self.by_time.insert((at, key.clone()));
            self.by_key.insert(key.clone(), at);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }
}
