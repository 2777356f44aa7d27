//! The collector's metrics.

use std::sync::LazyLock;

pub(crate) static SYNC_ERRORS: LazyLock<metrics::Counter> = LazyLock::new(|| {
    let help = "Failed attempts to discover the resources, or to list one for the first time";
    metrics::counter("garbagecollector_controller_resources_sync_error_total", help)
});
pub(crate) static WRITES: LazyLock<metrics::Counters<1>> = LazyLock::new(|| {
    metrics::counters("sternpost_garbage_collector_writes_total", "Objects that got a delete or a patch", ["verb"])
});

pub fn register_metrics() {
    let _ = (&*SYNC_ERRORS, &*WRITES);
}
