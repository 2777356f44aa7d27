//! A CronJob's Jobs: which have run, which are active, and which are too old to keep.

use std::{collections::HashSet, sync::Arc};

use controller::{Event, Propagation, Result, SyncContext, Target, Write};
use futures::future::join_all;
use model::{Job, Meta, Parts, Time};

use super::{
    CronJobs,
    record::{CronJob, JobRef, Status},
    schedule::Schedule,
};

/// The most old Jobs that one sync deletes.
const BURST: usize = 500;

/// Enters the runs whose Job was created but whose status write was lost. `unrecorded` is the minute of one more.
pub(super) fn recover(
    cron: &CronJob,
    schedule: &Schedule,
    jobs: &[Arc<Job>],
    unrecorded: Option<i64>,
    status: &mut Status,
    now: i64,
) {
    let last = cron.last_run(status);
    let time_within = |minute: i64| {
        let start = minute.checked_mul(60)?;
        schedule.latest(last, start.saturating_add(59).min(now)).filter(|time| *time >= start)
    };
    let mut latest = unrecorded.and_then(time_within);
    for job in jobs {
        let Some(time) = cron.minute_of(&job.meta).and_then(time_within) else { continue };
        latest = latest.max(Some(time));
        if job.finish.is_none() && !status.active.iter().any(|active| active.is(&job.meta)) {
            status.active.push(JobRef::new(&job.meta, "").into());
        }
    }
    if let Some(seconds) = latest {
        status.last_schedule_time = Some(Time { seconds });
    }
}

/// Drops the Jobs that have finished or are gone from the active list, and returns the others.
pub(super) async fn settle(
    cx: &SyncContext<CronJobs>,
    cron: &CronJob,
    jobs: &[Arc<Job>],
    status: &mut Status,
) -> Result<Vec<Meta>> {
    let (namespace, mut running) = (&cron.meta.namespace, Vec::new());
    for active in std::mem::take(&mut status.active) {
        let name = &active.name;
        let job = match cx.state(|state| state.jobs.get(namespace, name)).filter(|job| active.is(&job.meta)) {
            Some(job) => Some(job),
            // The watch of Jobs may be behind that of CronJobs.
            None => cx.get_named::<Job>(namespace, name, Parts::NONE).await?.map(|live| Arc::new(live.record)),
        };
        match job.filter(|job| active.is(&job.meta)).map(|job| (job.finish, job)) {
            None => cx.event(Event::normal(cron.subject(), "MissingJob", format!("Active job went missing: {name}"))),
            Some((Some(finish), job)) => {
                let condition = if finish.is_complete { "Complete" } else { "Failed" };
                let message = format!("Saw completed job: {name}, condition: {condition}");
                cx.event(Event::normal(cron.subject(), "SawCompletedJob", message));
                note_success(&job, status);
            }
            Some((None, job)) => {
                running.push(job.meta.clone());
                status.active.push(active);
            }
        }
    }
    let expected: HashSet<_> = running.iter().map(|job| &job.uid).collect();
    for job in jobs {
        note_success(job, status);
        if job.finish.is_none() && !expected.contains(&job.meta.uid) {
            let message = format!("Saw a job that the controller did not create or forgot: {}", job.meta.name);
            cx.event(Event::warning(cron.subject(), "UnexpectedJob", message));
        }
    }
    Ok(running)
}

fn note_success(job: &Job, status: &mut Status) {
    let completed = job.finish.filter(|finish| finish.is_complete).and_then(|finish| finish.completion_time);
    let last = status.last_successful_time.as_ref().map(|time| time.seconds);
    status.last_successful_time = last.max(completed).map(|seconds| Time { seconds });
}

/// Deletes the finished Jobs beyond the history limits, those that started first.
pub(super) async fn prune(cx: &SyncContext<CronJobs>, cron: &CronJob, jobs: &[Arc<Job>]) -> Result<()> {
    let limits = [(true, cron.spec.successful_jobs_history_limit), (false, cron.spec.failed_jobs_history_limit)];
    let mut old = Vec::new();
    for (is_complete, limit) in limits {
        let Some(limit) = limit.and_then(|limit| usize::try_from(limit).ok()) else { continue };
        let is_kept =
            |job: &&Arc<Job>| !job.meta.deleting && job.finish.is_some_and(|it| it.is_complete == is_complete);
        let mut kept: Vec<_> = jobs.iter().filter(is_kept).map(|job| &**job).collect();
        kept.sort_by_key(|&job| (job.finish.and_then(|finish| finish.start_time).unwrap_or(i64::MAX), &job.meta.name));
        kept.truncate(kept.len().saturating_sub(limit).min(BURST));
        old.extend(kept);
    }
    join_all(old.into_iter().map(|job| delete(cx, cron, &job.meta))).await.into_iter().collect()
}

pub(super) async fn delete(cx: &SyncContext<CronJobs>, cron: &CronJob, job: &Meta) -> Result<()> {
    let delete = Write::delete(Target::of::<Job>(job), "delete the Job");
    match cx.write(delete.propagation(Propagation::Background)).await {
        Ok(_) => cx.event(Event::normal(cron.subject(), "SuccessfulDelete", format!("Deleted job {}", job.name))),
        // A conflict on the UID means that this Job is gone too.
        Err(error) if error.is_not_found() || error.is_conflict() => {}
        Err(error) => {
            cx.event(Event::warning(
                cron.subject(),
                "FailedDelete",
                format!("Error deleting job: {}", error.message()),
            ));
            return Err(error);
        }
    }
    Ok(())
}
