//! Writes that may have come from a former leader. The API does not say whose they were.

use std::fmt::Display;
use std::sync::LazyLock;

use client::WriteGate;

static SEEN: LazyLock<metrics::Counters<2>> = LazyLock::new(|| {
    let help = "Writes that a leader saw and neither made nor wanted";
    metrics::counters("sternpost_foreign_writes_total", help, ["controller", "kind"])
});

#[derive(Clone)]
pub struct ForeignWrites {
    controller: &'static str,
    gate: WriteGate,
}

impl ForeignWrites {
    /// Starts each kind's series at zero, since an alert on a counter's increase misses a series that begins at one.
    pub fn new(controller: &'static str, kinds: &[&str], gate: &WriteGate) -> Self {
        kinds.iter().for_each(|kind| drop(SEEN.with([controller, kind])));
        Self { controller, gate: gate.clone() }
    }

    /// Logs and counts the write, and returns true, unless our Lease may have ended. A leader that wakes from a pause
    /// reads its successor's writes before it learns that it was deposed.
    pub fn report(&self, kind: &str, object: impl Display, detail: impl Display) -> bool {
        let (controller, leads) = (self.controller, self.gate.is_open());
        if leads {
            SEEN.with([controller, kind]).inc();
            tracing::warn!(%controller, %kind, %object, detail = detail.to_string(), "a stale or foreign write landed");
        }
        leads
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use client::uptime;

    use super::*;

    #[test]
    fn only_a_leader_whose_lease_still_runs_reports() {
        let (hour, counted) = (Duration::from_secs(3600), || SEEN.with(["test", "binding"]).get());
        let gate = WriteGate::leased(hour, 1);
        let writes = ForeignWrites::new("test", &["binding"], &gate);
        assert_eq!((writes.report("binding", "as a standby", ""), counted()), (false, 0));
        gate.open_until(0, uptime() + hour);
        assert_eq!((writes.report("binding", "as the leader", ""), counted()), (true, 1));
        gate.open_until(0, uptime());
        assert_eq!((writes.report("binding", "after a pause", ""), counted()), (false, 1));
    }
}
