//! What other writers do to the cluster, held against what a controller would do.
//!
//! Under `--shadow` the other writer is the real controller, and each of ours keeps a [`Comparison`]. A leader expects
//! no other writer, and calls [`foreign_write`] when it sees one.

mod comparison;
mod score;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::LazyLock;

pub use comparison::{Comparison, Deed, PATIENCE, Sighting};
pub use score::{Outcome, log_summary};

static FOREIGN_WRITES: LazyLock<metrics::Counters<2>> = LazyLock::new(|| {
    let help = "Writes that a leader saw and neither made nor wanted";
    metrics::counters("sternpost_foreign_writes_total", help, ["controller", "kind"])
});

/// Starts these series at zero, since an alert on a counter's increase misses a series that begins at one.
pub fn watch_for_foreign_writes(controller: &str, kinds: &[&str]) {
    kinds.iter().for_each(|kind| drop(FOREIGN_WRITES.with([controller, kind])));
}

/// Reports a write that may have come from a former leader. The API does not say whose it was.
pub fn foreign_write(controller: &str, kind: &str, object: impl Display, detail: impl Display) {
    FOREIGN_WRITES.with([controller, kind]).inc();
    tracing::warn!(%controller, %kind, %object, detail = detail.to_string(), "a stale or foreign write landed");
}
