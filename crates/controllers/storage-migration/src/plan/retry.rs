//! When a failed request is sent again, and when it no longer is.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::{Cause, Fault};

/// A request is abandoned once a healthy server has failed it this long, and this often.
const MAX_FAILING: Duration = Duration::from_secs(60);
const MIN_ATTEMPTS: u32 = 3;

pub(crate) const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();
/// [`BACKOFF`] has reached its longest pause by then.
const BACKOFF_STEPS: u32 = 8;

/// The pause before a request is repeated after `failures` failures in a row.
pub(crate) fn retry_delay(failures: u32) -> Duration {
    BACKOFF.build().take(failures.min(BACKOFF_STEPS) as usize).last().unwrap_or_default()
}

/// One request's failures in a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Failures {
    count: u32,
    /// When those since the last outage began, and their number.
    while_healthy: Option<(Instant, u32)>,
}

impl Failures {
    /// Returns when to try again, or `None` to give up.
    pub(super) fn record(&mut self, fault: &Fault, now: Instant) -> Option<Instant> {
        self.count = self.count.saturating_add(1);
        let (since, attempts) = self.while_healthy.unwrap_or((now, 0));
        self.while_healthy = (fault.cause == Cause::Request).then_some((since, attempts + 1));
        let is_lasting = |(since, attempts)| attempts >= MIN_ATTEMPTS && now - since >= MAX_FAILING;
        (!self.while_healthy.is_some_and(is_lasting)).then(|| now + retry_delay(self.count))
    }
}

/// A request of which only one is in flight at a time.
#[derive(Debug)]
pub(super) struct RequestTimer {
    /// `None` while in flight.
    pub(super) due: Option<Instant>,
    failures: Failures,
}

impl RequestTimer {
    pub(super) fn at(due: Instant) -> Self {
        Self { due: Some(due), failures: Failures::default() }
    }

    pub(super) fn claim(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }

    /// Whether the request will be tried again.
    pub(super) fn back_off(&mut self, fault: &Fault, now: Instant) -> bool {
        self.due = self.failures.record(fault, now);
        self.due.is_some()
    }
}
