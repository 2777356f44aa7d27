//! Which pods a Job that has no outcome yet creates or deletes.

use std::{cmp::Reverse, collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use model::Pod;

use super::{
    BURST, backoff,
    failure_policy::{Action, action_for},
    progress::{Progress, index_of},
};

#[derive(Debug)]
pub(super) enum Scaling {
    None,
    Delete(Vec<Arc<Pod>>),
    /// One entry for each pod. They are `None` unless the Job is indexed.
    Create(Vec<Option<Attempt>>),
    /// Pods are missing, but a failure was too recent.
    Wait(Duration),
}

/// One pod's try at an index.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Attempt {
    pub(super) index: i32,
    pub(super) failures: i32,
    pub(super) ignored_failures: i32,
}

/// `backoff` is what remains of the whole Job's.
pub(super) fn plan(progress: &Progress, backoff: Duration, now: Timestamp) -> Scaling {
    let (spec, active) = (progress.spec, progress.active.len());
    let size = |number: i32| usize::try_from(number).unwrap_or_default();
    let wanted = match spec.completions {
        _ if spec.suspend => 0,
        Some(completions) => size(completions.saturating_sub(progress.succeeded).min(spec.parallelism())),
        None if progress.succeeded > 0 => active,
        None => size(spec.parallelism()),
    };
    let surplus = surplus(progress, wanted);
    if !surplus.is_empty() {
        return Scaling::Delete(surplus);
    }
    let stopping = if spec.replaces_only_failed_pods() { &progress.terminating[..] } else { &[] };
    let missing = wanted.saturating_sub(active + stopping.len());
    if missing == 0 {
        return Scaling::None;
    }
    if spec.backoff_limit_per_index.is_none() && !backoff.is_zero() {
        return Scaling::Wait(backoff);
    }
    if !spec.is_indexed() {
        return Scaling::Create(vec![None; missing.min(BURST)]);
    }

    let taken = progress.active.iter().chain(stopping).filter_map(|pod| index_of(spec, pod));
    let taken = progress.indexes.all().with(taken);
    let (mut attempts, mut waits) = (Vec::new(), Vec::new());
    for index in taken.missing(spec.completions.unwrap_or_default()).take(missing) {
        let failed = progress.awaiting_replacement.get(&index).copied();
        match failed.map(|pod| backoff::remaining_for_index(pod, now)).filter(|wait| !wait.is_zero()) {
            Some(wait) => waits.push(wait),
            None if attempts.len() == BURST => break,
            None => attempts.push(Some(attempt_after(progress, index, failed))),
        }
    }
    match attempts.is_empty() {
        true => waits.into_iter().min().map_or(Scaling::None, Scaling::Wait),
        false => Scaling::Create(attempts),
    }
}

fn attempt_after(progress: &Progress, index: i32, failed: Option<&Pod>) -> Attempt {
    let Some(pod) = failed else { return Attempt { index, ..Attempt::default() } };
    let is_ignored = action_for(progress.spec, pod) == Action::Ignore;
    Attempt {
        index,
        failures: pod.job().index_failures.saturating_add((!is_ignored).into()),
        ignored_failures: pod.job().ignored_index_failures.saturating_add(is_ignored.into()),
    }
}

/// The pods beyond `wanted`, and those without an index of their own.
fn surplus(progress: &Progress, wanted: usize) -> Vec<Arc<Pod>> {
    let spec = progress.spec;
    if !spec.is_indexed() && progress.active.len() <= wanted {
        return Vec::new();
    }
    let mut pods = progress.active.clone();
    pods.sort_by_cached_key(|pod| Reverse(worth(progress, pod)));
    let mut indexes = HashSet::new();
    let (mut kept, mut surplus): (Vec<_>, Vec<_>) = (pods.into_iter())
        .partition(|pod| !spec.is_indexed() || index_of(spec, pod).is_some_and(|index| indexes.insert(index)));
    surplus.extend(kept.drain(wanted.min(kept.len())..).rev());
    surplus.into_iter().take(BURST).cloned().collect()
}

/// A pod whose success would not count goes first. The rest is `ActivePods` in `pkg/controller/controller_utils.go`.
fn worth(progress: &Progress, pod: &Pod) -> impl Ord + use<> {
    let is_done = index_of(progress.spec, pod).is_some_and(|index| progress.indexes.completed.contains(index));
    let life = pod.lifecycle();
    let ready_for = life.ready_since.map(|since| (since != 0, Reverse(since)));
    let counts = pod.is_tracked_by_job() && !is_done;
    (
        counts,
        pod.node_name.is_some(),
        life.phase,
        ready_for,
        Reverse((life.restarts, life.created)),
        pod.meta.uid.clone(),
    )
}
