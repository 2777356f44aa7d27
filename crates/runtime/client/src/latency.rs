//! How long this thread's requests have lately taken, by which its runtime paces itself.

use std::{cell::Cell, time::Duration};

use tokio::time::Instant;

/// One hung webhook says little of the server.
const LONGEST_SAMPLE: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_REQUEST: Cell<Option<Instant>> = const { Cell::new(None) };
    static MEAN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The moving mean of the time to a reply. `None` if this thread has begun and ended no request `within` that long.
pub fn recent_latency(within: Duration) -> Option<Duration> {
    LAST_REQUEST.get().filter(|at| at.elapsed() < within).map(|_| MEAN.get())
}

pub(crate) fn began(now: Instant) {
    LAST_REQUEST.set(Some(now));
}

pub(crate) fn ended(took: Duration) {
    began(Instant::now());
    MEAN.set((MEAN.get() * 7 + took.min(LONGEST_SAMPLE)) / 8);
}
