//! Timeouts. The planner never reads a clock.

use std::time::Duration;
use tokio::time::Instant;

/// How long to wait for a watch to show what a read found.
pub(super) const WATCH_DELAY: Duration = Duration::from_secs(10);
/// How long a driver may take before its silence counts as a failure.
pub(super) const DRIVER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a node that is not ready may hold a volume that no pod wants.
pub(super) const UNMOUNT_TIMEOUT: Duration = Duration::from_secs(360);
/// How long a Node that has registered again must be ready before a volume that it does not report counts as unmounted.
pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(120);

/// The time of one decision, and the earliest moment at which that decision could come out differently.
pub(crate) struct Clock {
    pub(super) now: Instant,
    wake: Option<Instant>,
}

impl Clock {
    pub(crate) fn new(now: Instant) -> Self {
        Self { now, wake: None }
    }

    /// Whether `deadline` has come. If not, the decision is made again when it does.
    pub(super) fn reached(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
        }
        deadline <= self.now
    }

    /// The time until the first deadline that had not come.
    pub(crate) fn wait(&self) -> Option<Duration> {
        self.wake.map(|wake| wake - self.now)
    }
}
