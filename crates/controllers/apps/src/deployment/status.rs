//! A Deployment's counts, conditions and revision. One sync writes them once.

use std::time::Duration;

use controller::{Requeue, Result, SyncContext, Write};
use features::Feature;
use jiff::Timestamp;
use model::{Deployment, DeploymentCondition, DeploymentStatus, Owner, Rollout, Time};

use super::{
    Deployments,
    annotations::{REVISION, REVISION_HISTORY},
    replica_sets::{ReplicaSets, Revision},
};

const PROGRESSING: &str = "Progressing";
const REPLICA_FAILURE: &str = "ReplicaFailure";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const COMPLETE: &str = "NewReplicaSetAvailable";

pub(super) struct Status<'a> {
    deployment: &'a Deployment,
    rollout: &'a Rollout,
    now: Timestamp,
    status: DeploymentStatus,
    /// Set if the annotation must change.
    revision: Option<String>,
}

impl<'a> Status<'a> {
    pub(super) fn new(deployment: &'a Deployment, rollout: &'a Rollout, now: Timestamp) -> Self {
        Self { deployment, rollout, now, status: DeploymentStatus::clone(&rollout.status), revision: None }
    }

    /// The deadline does not run while the Deployment is paused, and starts anew afterwards.
    pub(super) fn note_pause(&mut self) {
        match (self.rollout.paused, self.progress_reason()) {
            (_, Some(TIMED_OUT)) => {}
            (true, _) => self.set_progress("Unknown", PAUSED, "Deployment is paused".into()),
            (false, Some(PAUSED)) => self.set_progress("Unknown", "DeploymentResumed", "Deployment is resumed".into()),
            (false, _) => {}
        }
    }

    /// The annotation and the condition are written together, so a rollout is announced even if a write was lost.
    pub(super) fn note_revision(&mut self, sets: &ReplicaSets) {
        let Some(new) = sets.new_set() else { return };
        let (name, revision) = (new.meta.name.as_str(), new.annotations.get(REVISION));
        let is_news = revision.is_some() && revision != self.rollout.metadata.annotations().get(REVISION);
        self.revision = revision.filter(|_| is_news).cloned();
        let is_first_use = !new.annotations.contains_key(REVISION_HISTORY) && !self.rollout.paused;
        if is_news && is_first_use && new.replication.metadata.created >= self.rollout.metadata.created {
            self.set_progress("True", "NewReplicaSetCreated", format!("Created new replica set {name:?}"));
        } else if self.progress_reason().is_none() {
            self.set_progress("True", "FoundNewReplicaSet", format!("Found new replica set {name:?}"));
        }
    }

    pub(super) fn note_collision(&mut self) -> Requeue {
        self.status.collision_count = Some(self.status.collision_count.unwrap_or(0).saturating_add(1));
        Requeue::OnChange
    }

    pub(super) fn note_refusal(&mut self, message: String) {
        self.set_progress("False", "ReplicaSetCreateError", message);
    }

    pub(super) fn count(&mut self, sets: &ReplicaSets) {
        let sum = |of: fn(&Revision) -> i32| sets.all.iter().map(of).fold(0, i32::saturating_add);
        let available = sum(|set| set.replication.status.available_replicas);
        self.status = DeploymentStatus {
            observed_generation: self.rollout.metadata.generation,
            replicas: sum(|set| set.replication.status.replicas),
            updated_replicas: sets.new_set().map_or(0, |set| set.replication.status.replicas),
            ready_replicas: sum(|set| set.replication.status.ready_replicas),
            available_replicas: available,
            unavailable_replicas: sum(|set| set.replication.replicas).saturating_sub(available).max(0),
            terminating_replicas: terminating(sets),
            ..std::mem::take(&mut self.status)
        };
        let (status, reason, message) = match i64::from(available) >= sets.bounds.min_available {
            true => ("True", "MinimumReplicasAvailable", "Deployment has minimum availability."),
            false => ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability."),
        };
        self.set(self.condition("Available", status, reason, message.into()));
    }

    pub(super) fn is_complete(&self) -> bool {
        let DeploymentStatus { replicas, updated_replicas, available_replicas, .. } = self.status;
        [replicas, updated_replicas, available_replicas] == [self.deployment.replicas; 3]
    }

    /// Follows [`Self::count`]. Says when the deadline passes.
    pub(super) fn judge_progress(&mut self, sets: &ReplicaSets) -> Requeue {
        self.copy_replica_failure(sets);
        let Some(seconds) = self.rollout.progress_deadline_seconds else {
            self.status.conditions.retain(|condition| condition.kind != PROGRESSING);
            return Requeue::OnChange;
        };
        let (old, new) = (&*self.rollout.status, &self.status);
        // Pods that are lost after a rollout has ended do not begin another.
        if self.progress_reason() == Some(COMPLETE) && new.replicas == new.updated_replicas {
            return Requeue::OnChange;
        }
        let outdated = |status: &DeploymentStatus| status.replicas.saturating_sub(status.updated_replicas);
        let has_progressed = new.updated_replicas > old.updated_replicas
            || outdated(new) < outdated(old)
            || new.ready_replicas > old.ready_replicas
            || new.available_replicas > old.available_replicas;
        let subject = match sets.new_set() {
            Some(set) => format!("ReplicaSet {:?}", set.meta.name.as_str()),
            None => format!("Deployment {:?}", self.deployment.meta.name.as_str()),
        };
        if self.is_complete() {
            self.set_progress("True", COMPLETE, format!("{subject} has successfully progressed."));
        } else if has_progressed {
            self.replace(self.condition(
                PROGRESSING,
                "True",
                "ReplicaSetUpdated",
                format!("{subject} is progressing."),
            ));
        }
        let running = self.find(PROGRESSING).filter(|it| it.reason != COMPLETE && it.reason != TIMED_OUT);
        let Some(since) = running.map(|it| it.last_update_time.as_ref().map_or(0, |time| time.seconds)) else {
            return Requeue::OnChange;
        };
        // The condition's time has whole seconds, so the deadline has surely passed only a second later.
        match since.saturating_add(i64::from(seconds) + 1).saturating_sub(self.now.as_second()) {
            ..=0 => self.set_progress("False", TIMED_OUT, format!("{subject} has timed out progressing.")),
            left => return Requeue::After(Duration::from_secs(left.unsigned_abs())),
        }
        Requeue::OnChange
    }

    fn copy_replica_failure(&mut self, sets: &ReplicaSets) {
        let mut conditions =
            sets.new_set().into_iter().chain(sets.old_sets()).flat_map(|set| &set.replication.status.conditions);
        match conditions.find(|condition| condition.kind == REPLICA_FAILURE) {
            Some(failure) => self.set(DeploymentCondition {
                last_update_time: failure.last_transition_time.clone(),
                last_transition_time: failure.last_transition_time.clone(),
                ..self.condition(REPLICA_FAILURE, &failure.status, &failure.reason, failure.message.clone())
            }),
            None => self.status.conditions.retain(|condition| condition.kind != REPLICA_FAILURE),
        }
    }

    pub(super) async fn write(&self, cx: &SyncContext<Deployments>) -> Result<()> {
        if self.status == *self.rollout.status && self.revision.is_none() {
            return Ok(());
        }
        let annotated =
            self.revision.as_ref().map(|revision| self.rollout.metadata.with_annotation(REVISION, revision));
        let metadata = annotated.as_ref().unwrap_or(&self.rollout.metadata);
        let object =
            metadata.with_status([Deployment::API_VERSION, Deployment::KIND], &self.rollout.status.with(&self.status));
        let DeploymentStatus { updated_replicas, available_replicas, .. } = self.status;
        let action = format!("report {updated_replicas} updated and {available_replicas} available replicas");
        cx.write(Write::update_status(self.deployment, object, action)).await.map(drop)
    }

    fn find(&self, kind: &str) -> Option<&DeploymentCondition> {
        self.status.conditions.iter().map(|it| &**it).find(|condition| condition.kind == kind)
    }

    fn progress_reason(&self) -> Option<&str> {
        self.find(PROGRESSING).map(|condition| &*condition.reason)
    }

    fn condition(&self, kind: &str, status: &str, reason: &str, message: String) -> DeploymentCondition {
        let now = Some(Time { seconds: self.now.as_second() });
        let (kind, status, reason) = (kind.into(), status.into(), reason.into());
        DeploymentCondition { kind, status, reason, message, last_update_time: now.clone(), last_transition_time: now }
    }

    /// Without a deadline, progress is not reported.
    fn set_progress(&mut self, status: &str, reason: &str, message: String) {
        if self.rollout.progress_deadline_seconds.is_some() {
            self.set(self.condition(PROGRESSING, status, reason, message));
        }
    }

    /// A condition with the same status and reason stays as it is.
    fn set(&mut self, new: DeploymentCondition) {
        if self.find(&new.kind).is_none_or(|old| old.status != new.status || old.reason != new.reason) {
            self.replace(new);
        }
    }

    fn replace(&mut self, mut new: DeploymentCondition) {
        if let Some(old) = self.find(&new.kind).filter(|old| old.status == new.status) {
            new.last_transition_time = old.last_transition_time.clone();
        }
        self.status.conditions.retain(|old| old.kind != new.kind);
        self.status.conditions.push(new.into());
    }
}

/// `None` if a ReplicaSet has counted its pods, but not these.
fn terminating(sets: &ReplicaSets) -> Option<i32> {
    if !sets.cx.state(|state| state.features.has(Feature::DeploymentReplicaSetTerminatingReplicas)) {
        return None;
    }
    sets.all.iter().map(|set| &set.replication.status).try_fold(0, |sum: i32, status| {
        Some(sum.saturating_add(status.terminating_replicas.or((status.observed_generation == 0).then_some(0))?))
    })
}
