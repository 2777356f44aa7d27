//! A Job's conditions, and the times that go with them.

use features::{Feature, Features};
use jiff::Timestamp;
use model::{JobCondition, JobSpec, JobStatus, Time};

use super::outcome::Outcome;

const SUSPENDED: &str = "Suspended";

pub(super) fn is_suspended(status: &JobStatus) -> bool {
    status.true_condition(SUSPENDED).is_some()
}

/// Starts the deadline, and starts it again when the Job is resumed.
pub(super) fn start(status: &mut JobStatus, spec: &JobSpec, now: Timestamp) {
    let is_resumed = !spec.suspend && is_suspended(status) && Outcome::recorded(status).is_none();
    if is_resumed {
        set(status, [SUSPENDED, "False", "JobResumed", "Job resumed"], now);
    }
    if is_resumed || (!spec.suspend && status.start_time.is_none()) {
        status.start_time = Some(Time { seconds: now.as_second() });
    }
}

pub(super) fn suspend(status: &mut JobStatus, features: Features, now: Timestamp) {
    if !is_suspended(status) && features.has(Feature::MutableSchedulingDirectivesForSuspendedJobs) {
        status.start_time = None;
    }
    set(status, [SUSPENDED, "True", "JobSuspended", "Job suspended"], now);
}

pub(super) fn conclude(status: &mut JobStatus, outcome: &Outcome, is_finished: bool, now: Timestamp) {
    let [interim, terminal] = Outcome::conditions(outcome.is_success);
    set(status, [interim, "True", &outcome.reason, &outcome.message], now);
    if is_finished {
        set(status, [terminal, "True", &outcome.reason, &outcome.message], now);
        // The server refuses a finished Job without a start, or one that ends before it starts on another's clock.
        let started = status.start_time.get_or_insert(Time { seconds: now.as_second() }).seconds;
        status.completion_time = outcome.is_success.then(|| Time { seconds: now.as_second().max(started) });
    }
}

fn set(job: &mut JobStatus, [kind, status, reason, message]: [&str; 4], now: Timestamp) {
    let time = Some(Time { seconds: now.as_second() });
    let condition = JobCondition {
        kind: kind.into(),
        status: status.into(),
        last_probe_time: time.clone(),
        last_transition_time: time,
        reason: reason.into(),
        message: message.into(),
    };
    match job.conditions.iter_mut().find(|old| old.kind == kind) {
        Some(old) if old.status == status => {}
        Some(old) => *old = condition.into(),
        None => job.conditions.push(condition.into()),
    }
}
