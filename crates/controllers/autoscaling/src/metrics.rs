//! The controller's own metrics, which are those of `pkg/controller/podautoscaler/monitor/metrics.go`.

use std::{cmp::Ordering, sync::LazyLock};

use jiff::SignedDuration;
use metrics::{Counters, Histograms, counters, exponential_buckets, histograms};

static SYNCS: LazyLock<(Counters<2>, Histograms<2>)> = LazyLock::new(|| {
    let (labels, buckets) = (["action", "error"], exponential_buckets(0.001, 2.0, 15));
    (
        counters("horizontal_pod_autoscaler_controller_reconciliations_total", "Syncs of autoscalers", labels),
        histograms(
            "horizontal_pod_autoscaler_controller_reconciliation_duration_seconds",
            "How long an autoscaler's sync took",
            labels,
            buckets,
        ),
    )
});

static PROPOSALS: LazyLock<(Counters<3>, Histograms<3>)> = LazyLock::new(|| {
    let (labels, buckets) = (["action", "error", "metric_type"], exponential_buckets(0.001, 2.0, 15));
    (
        counters("horizontal_pod_autoscaler_controller_metric_computation_total", "Metrics evaluated", labels),
        histograms(
            "horizontal_pod_autoscaler_controller_metric_computation_duration_seconds",
            "How long one metric took to read and evaluate",
            labels,
            buckets,
        ),
    )
});

pub fn register_metrics() {
    LazyLock::force(&SYNCS);
    LazyLock::force(&PROPOSALS);
}

/// `change` compares the new replicas with the old.
pub(crate) fn synced(change: Ordering, failed: bool, took: SignedDuration) {
    record(&SYNCS, [action(change), if failed { "internal" } else { "none" }], took);
}

/// `change` is `None` if the metric failed. The server allows only a few `kind`s.
pub(crate) fn proposed(kind: &str, change: Option<Ordering>, took: SignedDuration) {
    record(&PROPOSALS, [change.map_or("none", action), change.map_or("internal", |_| "none"), kind], took);
}

fn action(change: Ordering) -> &'static str {
    match change {
        Ordering::Greater => "scale_up",
        Ordering::Less => "scale_down",
        Ordering::Equal => "none",
    }
}

fn record<const N: usize>((count, duration): &(Counters<N>, Histograms<N>), labels: [&str; N], took: SignedDuration) {
    count.with(labels).inc();
    duration.with(labels).observe(took.as_secs_f64().max(0.0));
}
