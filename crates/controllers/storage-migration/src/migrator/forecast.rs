//! A shadow foresees whether each migration can succeed, from how its resource is served, and sees how it ends.
//!
//! Whether the server would accept every object cannot be known without writing.

use controller::{Comparison, IntendedWrite, ObjectKey, Outcome, Requeue, Subject, SyncContext};

use super::Migrator;
use super::records::MigrationRecord;
use crate::plan::Observation;

pub(super) async fn foresee(cx: &SyncContext<Migrator>, resource: &ObjectKey) -> Requeue {
    let (engine, pending) = cx.update(|state, queue| {
        let mut pending = state.api.as_ref().map(|api| api.pending.get(resource)).unwrap_or_default();
        pending
            .retain(|it| queue.comparison().is_some_and(|known| known.expected(&Subject::of(&it.meta.uid)).is_none()));
        (state.engine.clone(), pending)
    });
    let Some(first) = pending.first() else { return Requeue::OnChange };
    let (succeeds, action) = match engine.observe(first.target.clone()).await {
        Ok(Observation::Stored(_)) => (true, format!("migrate {resource}")),
        Ok(Observation::Missing { .. }) => (false, format!("fail to migrate {resource}: it is not served")),
        Ok(Observation::Unfit(failure)) => (false, format!("fail to migrate {resource}: {failure}")),
        Ok(Observation::Disputed(_)) => return Requeue::SOON,
        Err(fault) => {
            tracing::warn!(%resource, "will retry: {}", fault.message);
            return Requeue::WithBackoff;
        }
    };
    cx.update(|state, queue| {
        let (Some(api), Some(comparison)) = (&state.api, queue.comparison()) else { return };
        for migration in pending.iter().filter_map(|earlier| api.served.store.get("", &earlier.meta.name)) {
            let write = || IntendedWrite::new(&action, &migration.meta);
            comparison.expect(Subject::of(&migration.meta.uid), ending(succeeds).into(), write);
            if !migration.is_pending() {
                compare(comparison, &migration);
            }
        }
    });
    Requeue::OnChange
}

/// The migration has finished, or is being deleted.
pub(super) fn compare(comparison: &mut Comparison, migration: &MigrationRecord) {
    let subject = Subject::of(&migration.meta.uid);
    let Some(ending) = migration.result().map(|(succeeded, _)| ending(succeeded)) else {
        return comparison.withdraw(&subject);
    };
    let was_foreseen = comparison.expected(&subject).is_some_and(|expected| expected == ending);
    comparison.settle(&subject, if was_foreseen { Outcome::Agreed } else { Outcome::Disagreed }, ending);
}

fn ending(succeeded: bool) -> &'static str {
    if succeeded { "succeeded" } else { "failed" }
}
