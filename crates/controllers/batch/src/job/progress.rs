//! How far a Job is: what its status records, and what its pods add to that.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use model::{JobSpec, JobStatus, Pod, Uid};

use super::{
    failure_policy::{Action, action_for},
    indexes::Indexes,
};

/// What a pod that the status does not have yet would add to it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum PodResult {
    Running,
    Succeeded,
    Failed(Action),
    /// It has ended, but its index is not valid, or the status has that index as completed.
    Irrelevant,
}

pub(super) struct Progress<'a> {
    pub(super) spec: &'a JobSpec,
    pub(super) active: Vec<&'a Arc<Pod>>,
    pub(super) terminating: Vec<&'a Arc<Pod>>,
    /// The pods with the finalizer that are in `uncountedTerminatedPods`. What they do now changes nothing.
    pub(super) uncounted: Vec<&'a Arc<Pod>>,
    /// The other pods with the finalizer.
    pub(super) unrecorded: Vec<(&'a Arc<Pod>, PodResult)>,
    pub(super) succeeded: i32,
    pub(super) failed: i32,
    pub(super) recorded_indexes: FinishedIndexes,
    pub(super) indexes: FinishedIndexes,
    /// With `backoffLimitPerIndex`: the last failed pod of each index that waits for another attempt.
    pub(super) awaiting_replacement: HashMap<i32, &'a Pod>,
}

/// The server refuses a status that has an index in both.
#[derive(Default)]
pub(super) struct FinishedIndexes {
    pub(super) completed: Indexes,
    pub(super) failed: Indexes,
}

impl<'a> Progress<'a> {
    pub(super) fn new(spec: &'a JobSpec, status: &JobStatus, pods: &'a [Arc<Pod>]) -> Self {
        let completions = spec.completions.unwrap_or_default();
        let recorded_indexes = FinishedIndexes {
            completed: Indexes::parse(&status.completed_indexes, completions),
            failed: Indexes::parse(status.failed_indexes.as_deref().unwrap_or_default(), completions),
        };
        let listed = &status.uncounted_terminated_pods;
        let uids: HashSet<_> = listed.succeeded.iter().chain(&listed.failed).map(|uid| Uid::from(&**uid)).collect();
        let (terminating, active) = pods.iter().filter(|pod| !pod.finished).partition(|pod| pod.meta.deleting);
        let (uncounted, unrecorded): (Vec<_>, Vec<_>) =
            pods.iter().filter(|pod| pod.is_tracked_by_job()).partition(|pod| uids.contains(&pod.meta.uid));
        let unrecorded: Vec<_> =
            unrecorded.into_iter().map(|pod| (pod, result_of(spec, pod, &recorded_indexes.completed))).collect();

        let indexes = recorded_indexes.with(spec, &unrecorded);
        let succeeded = unrecorded.iter().filter(|(_, result)| *result == PodResult::Succeeded).count();
        let failed = unrecorded.iter().filter(|(_, result)| result.is_counted_failure()).count();
        let mut progress = Self {
            succeeded: match spec.is_indexed() {
                true => indexes.completed.count(),
                false => status.succeeded.saturating_add(count(listed.succeeded.len() + succeeded)),
            },
            failed: status.failed.saturating_add(count(listed.failed.len() + failed)),
            awaiting_replacement: HashMap::new(),
            spec,
            active,
            terminating,
            uncounted,
            unrecorded,
            recorded_indexes,
            indexes,
        };
        if spec.backoff_limit_per_index.is_some() {
            progress.awaiting_replacement = progress.last_failures();
        }
        progress
    }

    fn last_failures(&self) -> HashMap<i32, &'a Pod> {
        let failed = self.unrecorded.iter().filter(|(_, result)| matches!(result, PodResult::Failed(_)));
        let mut failed: Vec<&'a Pod> = failed.map(|&(pod, _)| &**pod).collect();
        failed.sort_by_key(|pod| (pod.job().earlier_attempts(), pod.job().ended));
        let settled = self.indexes.all().with(self.active.iter().filter_map(|pod| index_of(self.spec, pod)));
        let by_index = failed.into_iter().filter_map(|pod| Some((index_of(self.spec, pod)?, pod)));
        by_index.filter(|(index, _)| !settled.contains(*index)).collect()
    }
}

impl PodResult {
    pub(super) fn is_counted_failure(&self) -> bool {
        matches!(self, Self::Failed(action) if *action != Action::Ignore)
    }
}

impl FinishedIndexes {
    pub(super) fn all(&self) -> Indexes {
        self.completed.union(&self.failed)
    }

    /// An index keeps the result that it has. Of two new ones, success wins.
    pub(super) fn with(&self, spec: &JobSpec, results: &[(&Arc<Pod>, PodResult)]) -> Self {
        let succeeded = results.iter().filter(|(_, result)| *result == PodResult::Succeeded);
        let succeeded = succeeded.filter_map(|(pod, _)| index_of(spec, pod));
        let completed = self.completed.with(succeeded.filter(|index| !self.failed.contains(*index)));
        let exhausted = results.iter().filter(|(pod, result)| {
            spec.backoff_limit_per_index.is_some_and(|limit| {
                *result == PodResult::Failed(Action::FailIndex)
                    || (result.is_counted_failure() && pod.job().index_failures >= limit)
            })
        });
        let exhausted = exhausted.filter_map(|(pod, _)| index_of(spec, pod));
        Self { failed: self.failed.with(exhausted.filter(|index| !completed.contains(*index))), completed }
    }
}

fn result_of(spec: &JobSpec, pod: &Pod, completed: &Indexes) -> PodResult {
    if !has_ended(spec, pod) {
        PodResult::Running
    } else if !is_countable(spec, pod, completed) {
        PodResult::Irrelevant
    } else if pod.job().has_succeeded() {
        PodResult::Succeeded
    } else {
        PodResult::Failed(action_for(spec, pod))
    }
}

/// A pod that is being deleted has failed already, unless the Job waits to see how it ends.
pub(super) fn has_ended(spec: &JobSpec, pod: &Pod) -> bool {
    pod.finished || (pod.meta.deleting && !spec.replaces_only_failed_pods())
}

/// The pod of a completed index may be the one that completed it, even if it has since turned `Failed`.
pub(super) fn is_countable(spec: &JobSpec, pod: &Pod, completed: &Indexes) -> bool {
    !spec.is_indexed() || index_of(spec, pod).is_some_and(|index| !completed.contains(index))
}

/// `None` unless the Job is indexed and has this index.
pub(super) fn index_of(spec: &JobSpec, pod: &Pod) -> Option<i32> {
    pod.job().index.filter(|index| spec.is_indexed() && *index < spec.completions.unwrap_or_default())
}

pub(super) fn count(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
