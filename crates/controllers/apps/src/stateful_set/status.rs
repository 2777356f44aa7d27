//! A StatefulSet's status.

use controller::{Requeue, Result, Write};
use features::{Feature, Features};
use jiff::Timestamp;
use model::{Owner, Phase, StatefulSet, StatefulSetStatus, StatefulStrategy, StatefulWorkload};

use super::{Members, SetSync, revision_of};
use crate::history::Revisions;

/// Names this generation's revisions. A current revision that no longer exists gives way to the newest.
pub(super) fn observe(status: &mut StatefulSetStatus, spec: &StatefulWorkload, revisions: &Revisions) {
    status.observed_generation = spec.metadata.generation;
    status.collision_count = revisions.collision_count;
    status.update_revision.clone_from(&revisions.name);
    if revisions.older.iter().all(|revision| revision.meta.name != status.current_revision) {
        status.current_revision.clone_from(&revisions.name);
    }
}

/// Also says when the next pod becomes available, since that sends no event.
pub(super) fn count(
    status: &mut StatefulSetStatus,
    spec: &StatefulWorkload,
    members: &Members,
    now: Timestamp,
) -> Requeue {
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let running = members.values().filter(|pod| !pod.finished).map(|pod| pod.lifecycle());
    let ready = running.filter(|pod| pod.phase == Phase::Running && pod.ready_since.is_some());
    let at = |revision: &str| members.values().filter(|pod| !pod.meta.deleting && revision_of(pod) == revision).count();
    status.replicas = count(members.len());
    status.ready_replicas = count(ready.clone().count());
    status.available_replicas =
        count(ready.clone().filter(|pod| pod.is_available(spec.min_ready_seconds, now)).count());
    status.current_replicas = count(at(&status.current_revision));
    status.updated_replicas = count(at(&status.update_revision));
    let next = ready.filter_map(|pod| pod.available_from(spec.min_ready_seconds)).filter(|at| *at > now).min();
    next.map_or(Requeue::OnChange, |at| Requeue::After(at.duration_since(now).unsigned_abs()))
}

pub(super) fn count_new_pod(status: &mut StatefulSetStatus, revision: &str) {
    status.replicas += 1;
    status.current_replicas += i32::from(revision == status.current_revision);
    status.updated_replicas += i32::from(revision == status.update_revision);
}

pub(super) fn complete_rollout(status: &mut StatefulSetStatus, spec: &StatefulWorkload, features: Features) {
    let counts = [status.replicas, status.ready_replicas, status.updated_replicas];
    let advances = spec.strategy != StatefulStrategy::OnDelete || features.has(Feature::OnDeleteAdvancesRevision);
    if advances && counts.map(usize::try_from) == [Ok(spec.ordinals.len()); 3] {
        status.current_replicas = status.updated_replicas;
        status.current_revision.clone_from(&status.update_revision);
    }
}

impl SetSync<'_> {
    pub(super) async fn write_status(&self, status: StatefulSetStatus) -> Result<()> {
        if status == self.spec.status {
            return Ok(());
        }
        let StatefulSetStatus { replicas, available_replicas, updated_replicas, .. } = status;
        let action =
            format!("report {replicas} replicas, {available_replicas} available and {updated_replicas} updated");
        let object = self.spec.metadata.with_json_status([StatefulSet::API_VERSION, StatefulSet::KIND], &status);
        self.cx.write(Write::update_status(&**self.set, object, action)).await.map(drop)
    }
}
