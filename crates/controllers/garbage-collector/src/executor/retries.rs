//! When to try an object again. The workqueue's own retries share one rate, so thousands of objects that a webhook
//! refuses would put off every other retry by minutes. Here each flow has that rate to itself.

use std::collections::HashMap;
use std::time::Duration;

use client::{Flow, TokenBucket};
use tokio::time::Instant;

use crate::ObjectId;

const FIRST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_secs(1000);
const INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 100;

#[derive(Default)]
pub(super) struct Retries {
    failures: HashMap<ObjectId, u32>,
    /// Each flow's rate, and a time by which its bucket is full again.
    rates: HashMap<Flow, (TokenBucket, Instant)>,
}

impl Retries {
    /// Counts a failure, and returns how long to wait.
    pub(super) fn failed(&mut self, id: &ObjectId, flow: Flow, now: Instant) -> Duration {
        let failures = self.failures.entry(id.clone()).or_default();
        let backoff = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_WAIT);
        *failures = failures.saturating_add(1);
        let (rate, full_by) = self.rates.entry(flow).or_insert_with(|| (TokenBucket::new(INTERVAL, BURST, now), now));
        let wait = rate.take(now);
        *full_by = now + wait + INTERVAL * BURST;
        backoff.max(wait)
    }

    pub(super) fn succeeded(&mut self, id: &ObjectId) {
        self.failures.remove(id);
    }

    pub(super) fn forget_idle_flows(&mut self, now: Instant) {
        self.rates.retain(|_, (_, full_by)| now < *full_by);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_flow_slows_only_its_own_retries() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let waits = (0..5100).map(|n| retries.failed(&n.to_string().as_str().into(), Flow::of("refused"), now));
        assert_eq!(waits.max(), Some(Duration::from_secs(500)));
        let mut fail_again = || retries.failed(&"other".into(), Flow::of("healthy"), now);
        assert_eq!([fail_again(), fail_again()], [FIRST_WAIT, 2 * FIRST_WAIT]);
        retries.succeeded(&"other".into());
        assert_eq!(retries.failed(&"other".into(), Flow::of("healthy"), now), FIRST_WAIT);
        retries.forget_idle_flows(now + Duration::from_secs(60));
        assert_eq!(retries.rates.len(), 1);
    }
}
