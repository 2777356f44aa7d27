//! Whether a Job has succeeded or failed. Where several rules apply, their order is Kubernetes'.

use std::time::Duration;

use jiff::Timestamp;
use model::{JobSpec, JobStatus, Phase};

use super::{
    failure_policy::Action,
    indexes::Indexes,
    progress::{PodResult, Progress},
};
use crate::time::until;

const REASONS: [&str; 7] = [
    "CompletionsReached",
    "SuccessPolicy",
    "PodFailurePolicy",
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "MaxFailedIndexesExceeded",
    "FailedIndexes",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub(super) is_success: bool,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Outcome {
    /// The condition that fixes the outcome, and the one that follows when the last pod has stopped.
    pub(super) fn conditions(is_success: bool) -> [&'static str; 2] {
        if is_success { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] }
    }

    pub(super) fn recorded(status: &JobStatus) -> Option<Self> {
        [true, false].into_iter().find_map(|is_success| {
            let condition = status.true_condition(Self::conditions(is_success)[0])?;
            Some(Self { is_success, reason: condition.reason.clone(), message: condition.message.clone() })
        })
    }

    /// For events and metrics. Anyone who may write the status can give the condition any other.
    pub(super) fn known_reason(&self) -> &'static str {
        REASONS.into_iter().find(|reason| *reason == self.reason).unwrap_or("Other")
    }

    pub(super) fn decide(progress: &Progress, status: &JobStatus, now: Timestamp) -> Option<Self> {
        let new = |is_success, (reason, message): (&str, String)| Self { is_success, reason: reason.into(), message };
        Self::recorded(status)
            .or_else(|| failure(progress, status, now).map(|why| new(false, why)))
            .or_else(|| success(progress).map(|why| new(true, why)))
    }
}

/// `None` while no deadline is running.
pub(super) fn time_to_deadline(spec: &JobSpec, status: &JobStatus, now: Timestamp) -> Option<Duration> {
    let started = status.start_time.as_ref().filter(|_| !spec.suspend)?;
    Some(until(started.seconds.saturating_add(spec.active_deadline_seconds?), now))
}

fn failure(progress: &Progress, status: &JobStatus, now: Timestamp) -> Option<(&'static str, String)> {
    let (spec, failed_indexes) = (progress.spec, progress.indexes.failed.count());
    let fatal = progress.unrecorded.iter().find_map(|(_, result)| match result {
        PodResult::Failed(Action::FailJob(message)) => Some(message.as_str()),
        _ => None,
    });
    let (reason, message) = if let Some(message) = fatal {
        ("PodFailurePolicy", message)
    } else if progress.failed > spec.backoff_limit() || has_restarted_too_often(progress) {
        ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
    } else if time_to_deadline(spec, status, now) == Some(Duration::ZERO) {
        ("DeadlineExceeded", "Job was active longer than specified deadline")
    } else if spec.max_failed_indexes.is_some_and(|max| failed_indexes > max) {
        ("MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes")
    } else if failed_indexes > 0 && Some(failed_indexes.saturating_add(progress.succeeded)) >= spec.completions {
        ("FailedIndexes", "Job has failed indexes")
    } else {
        return None;
    };
    Some((reason, message.into()))
}

fn has_restarted_too_often(progress: &Progress) -> bool {
    let pods = progress.active.iter().chain(&progress.terminating);
    let restarts = pods.filter(|pod| pod.lifecycle().phase != Phase::Unknown).map(|pod| i64::from(pod.job().restarts));
    progress.spec.restarts_on_failure() && restarts.sum::<i64>() >= progress.spec.backoff_limit().max(1).into()
}

fn success(progress: &Progress) -> Option<(&'static str, String)> {
    if let Some(position) = met_success_rule(progress.spec, &progress.indexes.completed) {
        return Some(("SuccessPolicy", format!("Matched rules at index {position}")));
    }
    let is_done = match progress.spec.completions {
        Some(completions) => progress.succeeded >= completions,
        // The pods share a queue of work, and one success says that it is empty.
        None => progress.succeeded > 0 && progress.active.is_empty(),
    };
    is_done.then(|| ("CompletionsReached", "Reached expected number of succeeded pods".into()))
}

/// As in `pkg/controller/job/success_policy.go`.
fn met_success_rule(spec: &JobSpec, completed: &Indexes) -> Option<usize> {
    spec.success_policy.as_ref()?.rules.iter().position(|rule| {
        let listed = rule.succeeded_indexes.as_ref().map(|text| Indexes::parse(text, spec.completions.unwrap_or(0)));
        let done = listed.as_ref().map_or(completed.count(), |listed| listed.count_shared(completed));
        let enough = [listed.as_ref().map(Indexes::count), rule.succeeded_count];
        done > 0 && enough.into_iter().flatten().any(|needed| done >= needed)
    })
}
