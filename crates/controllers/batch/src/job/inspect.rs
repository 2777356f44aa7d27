//! What the controller's rules make of one Job that has not finished, for `explain`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use model::{JobRun, Pod};

use super::{
    backoff::Backoff,
    outcome::{Outcome, time_to_deadline},
    progress::{Progress, has_ended},
    scaling::{self, Scaling},
};

pub struct Inspection {
    pub next_step: NextStep,
    pub active: usize,
    pub succeeded: i32,
    pub failed: i32,
    /// Until `activeDeadlineSeconds` end it.
    pub time_left: Option<Duration>,
}

pub enum NextStep {
    None,
    Create(usize),
    Delete(usize),
    BackOff(Duration),
    Succeed,
    Fail { reason: String, message: String },
}

/// The backoff is that of a controller which has just started, and knows only of the pods that are left.
pub fn inspect(JobRun { spec, status, .. }: &JobRun, pods: &[Arc<Pod>], now: Timestamp) -> Inspection {
    let (progress, mut backoff) = (Progress::new(spec, status, pods), Backoff::default());
    let ended = pods.iter().filter(|pod| (pod.is_tracked_by_job() || !pod.meta.deleting) && has_ended(spec, pod));
    backoff.observe(ended.map(|pod| &**pod), now);
    let outcome = Outcome::decide(&progress, status, now);
    let time_left = time_to_deadline(spec, status, now).filter(|_| outcome.is_none());
    let next_step = match outcome {
        Some(Outcome { is_success: true, .. }) => NextStep::Succeed,
        Some(Outcome { reason, message, .. }) => NextStep::Fail { reason, message },
        None => match scaling::plan(&progress, backoff.remaining(now), now) {
            Scaling::None => NextStep::None,
            Scaling::Create(attempts) => NextStep::Create(attempts.len()),
            Scaling::Delete(surplus) => NextStep::Delete(surplus.len()),
            Scaling::Wait(wait) => NextStep::BackOff(wait),
        },
    };
    let Progress { active, succeeded, failed, .. } = progress;
    Inspection { next_step, active: active.len(), succeeded, failed, time_left }
}
