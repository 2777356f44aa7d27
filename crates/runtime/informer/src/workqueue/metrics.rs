//! client-go's workqueue metrics.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
};

use client::lock;
use metrics::{Counter, Counters, FloatGauges, Gauge, Gauges, Histogram, Histograms, ScrapeHook};
use tokio::time::Instant;

struct Families {
    depth: Gauges<1>,
    adds: Counters<1>,
    retries: Counters<1>,
    waits: Histograms<1>,
    work: Histograms<1>,
    unfinished: FloatGauges<1>,
    longest: FloatGauges<1>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let seconds = |name, help| metrics::histograms(name, help, ["name"], metrics::exponential_buckets(1e-8, 10.0, 10));
    let age = |name, help| metrics::float_gauges(name, help, ["name"]);
    Families {
        depth: metrics::gauges("workqueue_depth", "Keys that wait for a worker", ["name"]),
        adds: metrics::counters("workqueue_adds_total", "Keys queued", ["name"]),
        retries: metrics::counters("workqueue_retries_total", "Keys queued with a delay", ["name"]),
        waits: seconds("workqueue_queue_duration_seconds", "How long keys waited for a worker"),
        work: seconds("workqueue_work_duration_seconds", "How long workers held keys"),
        unfinished: age("workqueue_unfinished_work_seconds", "The time spent on all keys that are held now"),
        longest: age("workqueue_longest_running_processor_seconds", "The most time spent on a key that is held now"),
    }
});

pub(crate) struct QueueMetrics {
    depth: Gauge,
    adds: Counter,
    retries: Counter,
    waits: Histogram,
    work: Histogram,
    /// How many of the held keys were taken at each instant. Their ages are worked out when scraped.
    held: Arc<Mutex<BTreeMap<Instant, u32>>>,
    _ages: ScrapeHook,
}

impl QueueMetrics {
    pub(crate) fn new(name: &str) -> Self {
        let held = Arc::new(Mutex::new(BTreeMap::<Instant, u32>::new()));
        let (seen, unfinished, longest) =
            (held.clone(), FAMILIES.unfinished.with([name]), FAMILIES.longest.with([name]));
        let ages = move || {
            let held = lock(&seen);
            unfinished.set(held.iter().fold(0.0, |sum, (at, keys)| sum + (at.elapsed() * *keys).as_secs_f64()));
            longest.set(held.first_key_value().map_or(0.0, |(at, _)| at.elapsed().as_secs_f64()));
        };
        Self {
            depth: FAMILIES.depth.with([name]),
            adds: FAMILIES.adds.with([name]),
            retries: FAMILIES.retries.with([name]),
            waits: FAMILIES.waits.with([name]),
            work: FAMILIES.work.with([name]),
            held,
            _ages: ScrapeHook::new(ages),
        }
    }

    pub(crate) fn added(&self) {
        self.adds.inc();
        self.depth.inc();
    }

    pub(crate) fn delayed(&self) {
        self.retries.inc();
    }

    pub(crate) fn taken(&self, added_at: Instant, now: Instant) {
        self.waits.observe((now - added_at).as_secs_f64());
        self.depth.dec();
        *lock(&self.held).entry(now).or_default() += 1;
    }

    pub(crate) fn released(&self, taken_at: Instant) {
        self.work.observe(taken_at.elapsed().as_secs_f64());
        let mut held = lock(&self.held);
        if let Some(others @ 1..) = held.remove(&taken_at).map(|keys| keys - 1) {
            held.insert(taken_at, others);
        }
    }
}
