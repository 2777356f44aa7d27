//! Pauses between attempts to read a resource, and a log line for each new cause of failure.

use std::time::Duration;

use client::{Error, ErrorKind};
use kube_runtime::watcher::DefaultBackoff;
use metrics::LogLimiter;

use crate::query::Scope;

pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(800);

#[derive(Default)]
pub(crate) struct Backoff {
    pauses: DefaultBackoff,
    failures: u32,
    log: LogLimiter<ErrorKind>,
}

impl Backoff {
    /// Counts a failure, and returns how long to pause.
    pub(crate) fn pause(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        self.pauses.next().unwrap_or(FIRST_PAUSE)
    }

    /// Keeps the next pause under a few seconds.
    pub(crate) fn shorten(&mut self) {
        self.pauses = DefaultBackoff::default();
        self.failures = self.failures.min(1);
    }

    /// Failures since the last success.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn log(&mut self, resource: &Scope, error: &Error) {
        // A watch cache that is starting answers 429 once or twice, which is no news.
        let routine = error.kind() == ErrorKind::Throttled && self.failures < 2;
        if routine || !self.log.allows(error.kind()) {
            tracing::debug!(%resource, "cannot read a resource: {error}");
        } else {
            tracing::warn!(%resource, "cannot read a resource, and will keep trying: {error}");
        }
    }

    pub(crate) fn succeeded(&mut self, resource: &Scope) {
        if std::mem::take(self).log.clear() {
            tracing::info!(%resource, "the resource is readable again");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_until_they_are_shortened() {
        let mut backoff = Backoff::default();
        assert!((0..8).map(|_| backoff.pause()).last() >= Some(Duration::from_secs(30)));
        backoff.shorten();
        assert!(backoff.pause() <= 2 * FIRST_PAUSE);
    }
}
