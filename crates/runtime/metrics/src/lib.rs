//! What the process reports about itself: Prometheus metrics, and the checks behind `/livez` and `/readyz`.
//!
//! A crate declares each metric once, in a static that registers it on first use:
//!
//! ```
//! use std::sync::LazyLock;
//!
//! static ATTEMPTS: LazyLock<metrics::Counters<1>> =
//!     LazyLock::new(|| metrics::counters("attempts_total", "Attempts, by result", ["result"]));
//!
//! ATTEMPTS.with(["scheduled"]).inc();
//! assert!(metrics::encode().contains("attempts_total{result=\"scheduled\"} 1\n"));
//! ```
//!
//! [`Family::with`] costs a hash look-up and no allocation. A hot path keeps the handle it returns, whose updates are
//! one atomic operation, or one uncontended lock for a histogram. Scrapes and checks run on another thread.

mod family;
mod health;
mod log_limiter;
mod process;
mod registry;

use std::sync::{Mutex, MutexGuard, PoisonError, atomic::AtomicU64};

pub use family::Family;
pub use health::{Check, Heartbeat, Probe, Readiness, STALL_LIMIT, Verdict};
pub use log_limiter::LogLimiter;
pub use prometheus_client::{
    encoding::prometheus_text::CONTENT_TYPE,
    metrics::{counter::Counter, gauge::Gauge, histogram::Histogram},
};
use registry::register;
pub use registry::{Description, ScrapeHook, encode, registered_by};

pub type FloatGauge = Gauge<f64, AtomicU64>;
pub type Counters<const N: usize> = Family<Counter, N>;
pub type Gauges<const N: usize> = Family<Gauge, N>;
pub type FloatGauges<const N: usize> = Family<FloatGauge, N>;
pub type Histograms<const N: usize> = Family<Histogram, N>;

type Labels<const N: usize> = [&'static str; N];

/// A counter is exposed as `name`, which gains `_total` if it lacks it. `help` gains a full stop.
pub fn counter(name: &'static str, help: &'static str) -> Counter {
    register(name, help, &[], Counter::default())
}

pub fn gauge(name: &'static str, help: &'static str) -> Gauge {
    register(name, help, &[], Gauge::default())
}

pub fn histogram(name: &'static str, help: &'static str, buckets: impl Into<Vec<f64>>) -> Histogram {
    register(name, help, &[], Histogram::new(buckets.into()))
}

pub fn counters<const N: usize>(name: &'static str, help: &'static str, labels: Labels<N>) -> Counters<N> {
    register(name, help, &labels, Family::new(labels, Counter::default))
}

pub fn gauges<const N: usize>(name: &'static str, help: &'static str, labels: Labels<N>) -> Gauges<N> {
    register(name, help, &labels, Family::new(labels, Gauge::default))
}

pub fn float_gauges<const N: usize>(name: &'static str, help: &'static str, labels: Labels<N>) -> FloatGauges<N> {
    register(name, help, &labels, Family::new(labels, FloatGauge::default))
}

pub fn histograms<const N: usize>(
    name: &'static str,
    help: &'static str,
    labels: Labels<N>,
    buckets: impl Into<Vec<f64>>,
) -> Histograms<N> {
    let buckets = buckets.into();
    register(name, help, &labels, Family::new(labels, move || Histogram::new(buckets.iter().copied())))
}

/// Multiplies step by step, so that rounding gives the very `le` labels that Kubernetes has.
pub fn exponential_buckets(start: f64, factor: f64, count: usize) -> Vec<f64> {
    std::iter::successors(Some(start), |bound| Some(bound * factor)).take(count).collect()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_exposed(line: &str) {
        let text = encode();
        assert!(text.lines().any(|exposed| exposed == line), "no {line} in:\n{text}");
    }

    #[test]
    fn bounds_are_spelled_as_in_kubernetes() {
        histograms("wait_seconds", "Wait", ["name"], exponential_buckets(1e-8, 10.0, 10)).with(["q"]).observe(0.5);
        assert_exposed(r#"wait_seconds_bucket{name="q",le="9.999999999999999e-06"} 0"#);
        assert_exposed(r#"wait_seconds_bucket{name="q",le="1"} 1"#);
        assert_exposed(r#"wait_seconds_bucket{name="q",le="+Inf"} 1"#);
    }

    #[test]
    fn label_values_stay_text() {
        counters("odd_total", "Odd", ["value"]).with(["a\"} 9\nb\\"]).inc();
        assert_exposed(r#"odd_total{value="a\"} 9\nb\\"} 1"#);
    }

    #[test]
    fn equal_labels_name_one_series_until_it_is_removed() {
        let family = gauges("depth", "Depth", ["a", "b"]);
        family.with(["x", "yz"]).inc();
        family.with(["x", &String::from("yz")]).inc();
        family.with(["xy", "z"]).inc();
        assert_exposed(r#"depth{a="x",b="yz"} 2"#);
        family.remove(["x", "yz"]);
        assert!(!encode().contains(r#"depth{a="x","#));
        assert_exposed(r#"depth{a="xy",b="z"} 1"#);
    }
}
