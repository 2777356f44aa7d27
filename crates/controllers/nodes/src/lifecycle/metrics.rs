//! Named as in kube-controller-manager.

use std::sync::LazyLock;

use metrics::{Counters, FloatGauges, Gauges, counters, float_gauges, gauges};

pub(super) static EVICTIONS: LazyLock<Counters<1>> =
    LazyLock::new(|| counters("node_collector_evictions_total", "Nodes that were given a NoExecute taint", ["zone"]));
static SIZE: LazyLock<Gauges<1>> =
    LazyLock::new(|| gauges("node_collector_zone_size", "Nodes that count towards a zone's health", ["zone"]));
static UNHEALTHY: LazyLock<Gauges<1>> =
    LazyLock::new(|| gauges("node_collector_unhealthy_nodes_in_zone", "Nodes that are not ready", ["zone"]));
static HEALTH: LazyLock<FloatGauges<1>> =
    LazyLock::new(|| float_gauges("node_collector_zone_health", "The percentage of nodes that are ready", ["zone"]));

pub fn register_metrics() {
    let _ = (&*EVICTIONS, &*SIZE, &*UNHEALTHY, &*HEALTH);
}

pub(super) fn report_zone(zone: &str, ready: usize, unready: usize) {
    let size = ready + unready;
    // The series starts at zero, so that a rate shows the first eviction.
    EVICTIONS.with([zone]);
    SIZE.with([zone]).set(size as i64);
    UNHEALTHY.with([zone]).set(unready as i64);
    HEALTH.with([zone]).set(if size == 0 { 100.0 } else { 100.0 * ready as f64 / size as f64 });
}
