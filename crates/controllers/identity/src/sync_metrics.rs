//! What the two publishers of the CA count.

use controller::{Requeue, Result};
use metrics::{Counters, Histograms, counters, exponential_buckets, histograms};
use tokio::time::Instant;

pub(crate) struct SyncMetrics {
    total: Counters<1>,
    duration: Histograms<1>,
}

impl SyncMetrics {
    pub(crate) fn new(total: &'static str, duration: &'static str) -> Self {
        Self {
            total: counters(total, "Syncs, by HTTP status", ["code"]),
            duration: histograms(duration, "Time that a sync took", ["code"], exponential_buckets(0.001, 2.0, 15)),
        }
    }

    pub(crate) async fn measure(&self, sync: impl Future<Output = Result<Requeue>>) -> Result<Requeue> {
        let (began, outcome) = (Instant::now(), sync.await);
        let code = outcome.as_ref().map_or_else(|error| error.code().unwrap_or(500), |_| 200).to_string();
        self.total.with([&code]).inc();
        self.duration.with([&code]).observe(began.elapsed().as_secs_f64());
        outcome
    }
}
