//! Counts each ended pod once, in three writes that anyone can resume from:
//!
//! 1. Its UID goes into `status.uncountedTerminatedPods`, or its index into `status.completedIndexes`.
//! 2. Its finalizer comes off, so that it is never taken for new again.
//! 3. Its UID leaves the list, and the counter goes up.
//!
//! One status write is the first step for some pods and the third for others.

use std::{collections::HashSet, sync::Arc};

use model::{JobStatus, Pod, Uid};

use super::{
    BURST,
    failure_policy::action_for,
    outcome::Outcome,
    progress::{PodResult, Progress, count, index_of, is_countable},
};

/// Brings the counts in `status` up to date. Returns the pods whose finalizer may come off once it has been written.
pub(super) fn record(
    progress: Progress,
    status: &mut JobStatus,
    outcome: Option<&Outcome>,
    is_job_deleted: bool,
) -> Vec<Arc<Pod>> {
    let Progress { spec, uncounted, mut unrecorded, recorded_indexes, awaiting_replacement, .. } = progress;
    let tracked: HashSet<_> = uncounted.iter().map(|pod| &pod.meta.uid).collect();
    let lists = &mut status.uncounted_terminated_pods;
    for (list, counter) in [(&mut lists.succeeded, &mut status.succeeded), (&mut lists.failed, &mut status.failed)] {
        let released = list.extract_if(.., |uid| !tracked.contains(&Uid::from(uid.as_str())));
        *counter = counter.saturating_add(count(released.count()));
    }

    if outcome.is_none() && !is_job_deleted {
        // A failed pod holds its index's count of failures until a successor has it.
        let holds_count = |pod: &Pod| {
            let last = index_of(spec, pod).and_then(|index| awaiting_replacement.get(&index));
            last.is_some_and(|last| last.meta.uid == pod.meta.uid)
        };
        unrecorded.retain(|(pod, result)| *result != PodResult::Running && !holds_count(pod));
    }
    // Successes come last, since a failure no longer counts once its index is on record as completed.
    unrecorded.sort_by_key(|(_, result)| *result == PodResult::Succeeded);
    unrecorded.truncate(BURST.saturating_sub(uncounted.len()));
    let indexes = recorded_indexes.with(spec, &unrecorded);

    let has_failed = outcome.is_some_and(|outcome| !outcome.is_success);
    for (pod, result) in &unrecorded {
        let is_cut_short = has_failed
            && *result == PodResult::Running
            && is_countable(spec, pod, &recorded_indexes.completed)
            && PodResult::Failed(action_for(spec, pod)).is_counted_failure();
        if is_cut_short || result.is_counted_failure() {
            lists.failed.push(pod.meta.uid.to_string());
        } else if *result == PodResult::Succeeded && !spec.is_indexed() {
            lists.succeeded.push(pod.meta.uid.to_string());
        }
    }
    if spec.is_indexed() {
        // The server lets the counter fall only while the Job can be scaled down.
        let floor = if spec.completions == Some(spec.parallelism()) { 0 } else { status.succeeded };
        status.succeeded = indexes.completed.count().max(floor);
        status.completed_indexes = indexes.completed.to_string();
        status.failed_indexes = spec.backoff_limit_per_index.map(|_| indexes.failed.to_string());
    }
    uncounted.into_iter().chain(unrecorded.into_iter().map(|(pod, _)| pod)).cloned().collect()
}
