//! The migrator's metrics.

use std::sync::LazyLock;

use metrics::{Counters, Gauge};

use crate::plan::Tally;

static RUNNING: LazyLock<Gauge> =
    LazyLock::new(|| metrics::gauge("sternpost_storage_migrations_running", "Migrations under way"));
static FINISHED: LazyLock<Counters<1>> = LazyLock::new(|| {
    metrics::counters(
        "sternpost_storage_migrations_total",
        "Migrations that succeeded or failed while this replica led",
        ["result"],
    )
});
static OBJECTS: LazyLock<Counters<1>> = LazyLock::new(|| {
    metrics::counters(
        "sternpost_storage_migration_objects_total",
        "Objects that were rewritten, unchanged, deleted meanwhile or refused",
        ["result"],
    )
});

const RESULTS: [&str; 2] = ["failed", "succeeded"];

pub fn register_metrics() {
    let _ = (&*RUNNING, &*OBJECTS);
    RESULTS.iter().for_each(|result| drop(FINISHED.with([result])));
}

pub(super) fn count_finished(succeeded: bool) {
    FINISHED.with([RESULTS[usize::from(succeeded)]]).inc();
}

/// One migration, which counts as running until this is dropped.
pub(super) struct MigrationMetrics {
    /// Includes the work of earlier leaders.
    pub(super) counted: Tally,
}

impl MigrationMetrics {
    pub(super) fn start() -> Self {
        RUNNING.inc();
        Self { counted: Tally::default() }
    }

    pub(super) fn progress(&mut self, tally: Tally) {
        let counts = |tally: &Tally| [tally.rewritten, tally.unchanged, tally.deleted, tally.refused];
        let steps = counts(&tally).into_iter().zip(counts(&self.counted));
        for (result, (now, before)) in ["rewritten", "unchanged", "deleted", "refused"].into_iter().zip(steps) {
            OBJECTS.with([result]).inc_by(now.saturating_sub(before));
        }
        self.counted = tally;
    }
}

impl Drop for MigrationMetrics {
    fn drop(&mut self) {
        RUNNING.dec();
    }
}
