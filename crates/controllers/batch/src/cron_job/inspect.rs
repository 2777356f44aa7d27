//! What the controller's rules make of one CronJob, for `explain`.

use std::sync::Arc;

use jiff::Timestamp;
use model::Job;

use super::{
    history,
    record::{CronJob, Status},
    run::schedule_in,
};

/// Times are in seconds since the Unix epoch.
pub struct Inspection {
    /// The latest time that has had no Job.
    pub due: Option<(i64, Due)>,
    pub next: i64,
}

#[derive(PartialEq)]
pub enum Due {
    Missed,
    NameTaken(String),
    AwaitsJobs,
    Starts,
}

/// The error says what is wrong with the schedule. The controller's own zone is taken to be UTC, as in its image.
pub fn inspect(
    cron: &CronJob,
    jobs: &[Arc<Job>],
    name_is_taken: impl Fn(&str) -> bool,
    now: Timestamp,
) -> Result<Inspection, String> {
    let (schedule, now) = (schedule_in(cron, "UTC").map_err(|(_, message)| message)?, now.as_second());
    let mut status = Status::clone(&cron.status);
    history::recover(cron, &schedule, jobs, None, &mut status, now);
    let last = cron.last_run(&status);
    let due = schedule.latest(last, now);
    let next = schedule.next(due.unwrap_or(last)).ok_or("the schedule's time never comes")?;
    let is_running = |job: &Arc<Job>| job.finish.is_none() && status.active.iter().any(|active| active.is(&job.meta));
    let judge = |due: i64| match cron.job_name(due) {
        _ if due <= cron.too_late(now) => Due::Missed,
        name if name_is_taken(&name) => Due::NameTaken(name),
        _ if cron.spec.concurrency_policy == "Forbid" && jobs.iter().any(is_running) => Due::AwaitsJobs,
        _ => Due::Starts,
    };
    Ok(Inspection { due: due.map(|due| (due, judge(due))), next })
}
