//! Starts the Job that is due. Of several times that were missed, only the latest runs.

use std::sync::LazyLock;

use controller::{ErrorKind, Event, Result, SyncContext, Write};
use jiff::{Timestamp, tz::TimeZone};
use metrics::Histogram;
use model::{Decoded, Job, Meta, Parts, Time};

use super::{
    CronJobs, history,
    record::{CronJob, JobRef, Status},
    schedule::{Schedule, find_zone},
};

/// With more missed times than this, the CronJob gets a warning.
const MANY_MISSED: usize = 100;

static SKEW: LazyLock<Histogram> = LazyLock::new(|| {
    let name = "cronjob_controller_job_creation_skew_duration_seconds";
    metrics::histogram(name, "Time from a scheduled run to its Job", metrics::exponential_buckets(1.0, 2.0, 10))
});

pub fn register_metrics() {
    LazyLock::force(&SKEW);
}

/// The error is the event that says why the CronJob cannot run.
pub(super) fn schedule_of(cron: &CronJob) -> Result<Schedule, Event> {
    let (text, warning) = (&cron.spec.schedule, |reason, message| Event::warning(cron.subject(), reason, message));
    let zone = find_zone(cron.spec.time_zone.as_deref().unwrap_or("Local"))
        .map_err(|error| warning("UnknownTimeZone", format!("invalid timeZone: {error}")))?;
    Schedule::parse(text, zone)
        .map_err(|error| warning("UnparseableSchedule", format!("unparseable schedule {text:?}: {error}")))
}

/// `running` are the Jobs in the active list.
pub(super) async fn start(
    cx: &SyncContext<CronJobs>,
    cron: &CronJob,
    schedule: &Schedule,
    due: i64,
    running: &[Meta],
    status: &mut Status,
) -> Result<()> {
    let (last, now) = (cron.last_run(status), cx.now().as_second());
    let too_late = cron.spec.starting_deadline_seconds.map_or(i64::MIN, |seconds| now.saturating_sub(seconds));
    if due <= too_late {
        if cx.state(|state| state.is_first_report(cron, due)) {
            let time = Timestamp::from_second(due).unwrap_or_default();
            let message = format!("Missed scheduled time to start a job: {time}");
            cx.event(Event::warning(cron.subject(), "MissSchedule", message));
        }
        return Ok(());
    }
    let missed = std::iter::successors(schedule.next(last.max(too_late)), |time| schedule.next(*time));
    if missed.take_while(|time| *time <= now).nth(MANY_MISSED).is_some() {
        let message = "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew";
        cx.event(Event::warning(cron.subject(), "TooManyMissedTimes", message));
    }

    let name = cron.job_name(due);
    if cx.state(|state| state.jobs.get(&cron.meta.namespace, &name)).is_some() {
        if cx.state(|state| state.is_first_report(cron, due)) {
            let message = format!("Error creating job: {name} exists and does not belong to this CronJob");
            cx.event(Event::warning(cron.subject(), "FailedCreate", message));
        }
        return Ok(());
    }
    match cron.spec.concurrency_policy.as_str() {
        "Forbid" if !running.is_empty() => {
            let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
            cx.event(Event::normal(cron.subject(), "JobAlreadyActive", message));
            return Ok(());
        }
        "Replace" => {
            for job in running {
                history::delete(cx, cron, job).await?;
                status.active.retain(|active| !active.is(job));
            }
        }
        _ => {}
    }
    create(cx, cron, due, status).await
}

async fn create(cx: &SyncContext<CronJobs>, cron: &CronJob, due: i64, status: &mut Status) -> Result<()> {
    let zone = cron.spec.time_zone.as_deref().and_then(|name| find_zone(name).ok()).unwrap_or(TimeZone::UTC);
    let (name, job) = (cron.job_name(due), cron.new_job(due, &zone));
    let write = Write::create::<Job>(&cron.meta, job, format!("create the Job {name}"));
    match cx.write_and_read::<Job>(write, Parts::NONE).await {
        Ok(Decoded { record, resource_version }) => {
            cx.state(|state| state.note_run(cron, &record.meta));
            SKEW.observe(cx.now().as_second().saturating_sub(due) as f64);
            cx.event(Event::normal(cron.subject(), "SuccessfulCreate", format!("Created job {name}")));
            status.active.push(JobRef::new(&record.meta, &resource_version));
            status.last_schedule_time = Some(Time { seconds: due });
            Ok(())
        }
        Err(error) if error.is_namespace_terminating() => Ok(()),
        // The watch will show whose Job it is.
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotLeading) => Err(error),
        Err(error) => {
            cx.event(Event::warning(
                cron.subject(),
                "FailedCreate",
                format!("Error creating job: {}", error.message()),
            ));
            Err(error)
        }
    }
}
