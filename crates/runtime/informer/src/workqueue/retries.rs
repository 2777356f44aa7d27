//! When a key that failed is tried again.

use std::{hash::Hash, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use client::{Flow, TokenBucket};
use hashbrown::HashMap;
use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 100;

pub(super) struct Retries<K> {
    backoff: ExponentialBuilder,
    failing: HashMap<K, ExponentialBackoff>,
    /// With one rate for all, thousands of keys that a webhook refuses would put off every other retry by minutes.
    rates: HashMap<Flow, TokenBucket>,
}

impl<K: Hash + Eq + Clone> Retries<K> {
    pub(super) fn new([first, longest]: [Duration; 2]) -> Self {
        let backoff = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times();
        Self { backoff, failing: HashMap::new(), rates: HashMap::new() }
    }

    /// Counts a failure, and returns how long to wait.
    pub(super) fn failed(&mut self, key: &K, flow: Flow) -> Duration {
        let now = Instant::now();
        if self.rates.len() == self.rates.capacity() {
            self.rates.retain(|_, rate| !rate.is_full(now));
            self.rates.reserve(self.rates.len());
        }
        let rate = self.rates.entry(flow).or_insert_with(|| TokenBucket::new(INTERVAL, BURST, now));
        let backoff = self.failing.entry(key.clone()).or_insert_with(|| self.backoff.build());
        backoff.next().unwrap_or_default().max(rate.take(now))
    }

    pub(super) fn is_failing(&self, key: &K) -> bool {
        self.failing.contains_key(key)
    }

    pub(super) fn forget(&mut self, key: &K) {
        if self.failing.remove(key).is_some() && self.failing.is_empty() {
            self.failing.shrink_to_fit();
        }
    }
}
