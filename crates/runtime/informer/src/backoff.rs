//! Pauses between attempts to read a resource, and a log line for each new cause of failure.

use std::time::Duration;

use client::{Error, ErrorKind};
use tokio::time::Instant;

use crate::query::Scope;

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(800);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FORGIVEN_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
    failed_at: Option<Instant>,
    logged: Vec<ErrorKind>,
}

impl Backoff {
    /// Counts a failure, and returns how long to pause.
    pub(crate) fn pause(&mut self) -> Duration {
        if self.failed_at.replace(Instant::now()).is_some_and(|at| at.elapsed() >= FORGIVEN_AFTER) {
            self.failures = 0;
        }
        let pause = (FIRST_PAUSE * (1 << self.failures.min(6))).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        pause.mul_f64(1.0 + fastrand::f64())
    }

    /// Keeps the next pause under a few seconds.
    pub(crate) fn shorten(&mut self) {
        self.failures = self.failures.min(1);
    }

    /// Failures since the last success.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn log(&mut self, resource: &Scope, error: &Error) {
        // A watch cache that is starting answers 429 once or twice, which is no news.
        let routine = error.kind() == ErrorKind::Throttled && self.failures < 2;
        if routine || self.logged.contains(&error.kind()) {
            tracing::debug!(%resource, "cannot read a resource: {error}");
        } else {
            self.logged.push(error.kind());
            tracing::warn!(%resource, "cannot read a resource, and will keep trying: {error}");
        }
    }

    pub(crate) fn succeeded(&mut self, resource: &Scope) {
        if !std::mem::take(self).logged.is_empty() {
            tracing::info!(%resource, "the resource is readable again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_with_jitter_up_to_a_limit_and_start_over_after_two_minutes() {
        let mut backoff = Backoff::default();
        for least in [800, 1600, 3200, 6400, 12800, 25600, 30000, 30000] {
            assert!((least..=2 * least).contains(&backoff.pause().as_millis()));
        }
        backoff.shorten();
        assert!(backoff.pause() <= 4 * FIRST_PAUSE);
        tokio::time::advance(FORGIVEN_AFTER).await;
        assert!(backoff.pause() <= 2 * FIRST_PAUSE);
    }
}
