//! Starts the Job that is due. Of several times that were missed, only the latest runs.

use std::sync::LazyLock;

use controller::{ErrorKind, Event, Result, SyncContext, Write};
use jiff::{Timestamp, tz::TimeZone};
use metrics::Histogram;
use model::{Decoded, Job, Meta, Parts, Time};

use super::{
    CronJobs,
    attempt::{JobHistory, REPLAY_TIME, job_history},
    history,
    record::{CronJob, JobRef},
    report::Report,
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
    schedule_in(cron, "Local").map_err(|(reason, message)| Event::warning(cron.subject(), reason, message))
}

/// The zone counts unless the CronJob names one. The error is a reason and a message.
pub(super) fn schedule_in(cron: &CronJob, zone: &str) -> Result<Schedule, (&'static str, String)> {
    let (text, zone) = (&cron.spec.schedule, find_zone(cron.spec.time_zone.as_deref().unwrap_or(zone)));
    let zone = zone.map_err(|error| ("UnknownTimeZone", format!("invalid timeZone: {error}")))?;
    Schedule::parse(text, zone)
        .map_err(|error| ("UnparseableSchedule", format!("unparseable schedule {text:?}: {error}")))
}

/// `running` are the Jobs in the active list.
pub(super) async fn start(
    cx: &SyncContext<CronJobs>,
    cron: &CronJob,
    schedule: &Schedule,
    due: i64,
    running: &[Meta],
    report: &mut Report,
) -> Result<()> {
    let (last, now) = (cron.last_run(&report.status), cx.now().as_second());
    let too_late = cron.too_late(now);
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
    if cron.spec.concurrency_policy == "Forbid" && !running.is_empty() {
        let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
        cx.event(Event::normal(cron.subject(), "JobAlreadyActive", message));
        return Ok(());
    }
    // A shadow's sync ends at its first write, which must be one that Kubernetes makes too.
    if !cx.is_shadow() && !announce(cx, cron, due, report).await? {
        return Ok(());
    }
    if cron.spec.concurrency_policy == "Replace" {
        for job in running {
            history::delete(cx, cron, job).await.inspect_err(|_| report.withdraw())?;
            report.status.active.retain(|active| !active.is(job));
        }
    }
    create(cx, cron, due, report).await
}

/// False if the time has had its Job, or may have.
async fn announce(cx: &SyncContext<CronJobs>, cron: &CronJob, due: i64, report: &mut Report) -> Result<bool> {
    match job_history(cx, cron, due).await? {
        JobHistory::NeverCreated(attempt) => return report.announce(cx, attempt).await.map(|()| true),
        JobHistory::Unsettled => cx.update(|_, queue| queue.add_after(&cron.meta, REPLAY_TIME)),
        JobHistory::Deleted => report.status.last_schedule_time = Some(Time { seconds: due }),
    }
    Ok(false)
}

async fn create(cx: &SyncContext<CronJobs>, cron: &CronJob, due: i64, report: &mut Report) -> Result<()> {
    let zone = cron.spec.time_zone.as_deref().and_then(|name| find_zone(name).ok()).unwrap_or(TimeZone::UTC);
    let (name, job) = (cron.job_name(due), cron.new_job(due, &zone));
    let write = Write::create::<Job>(&cron.meta, job, format!("create the Job {name}"));
    let created = cx.write_and_read::<Job>(write, Parts::NONE).await;
    if created.as_ref().is_err_and(|error| !error.may_have_happened() && error.kind() != ErrorKind::AlreadyExists) {
        report.withdraw();
    }
    match created {
        Ok(Decoded { record, resource_version }) => {
            cx.state(|state| state.note_run(cron, &record.meta));
            SKEW.observe(cx.now().as_second().saturating_sub(due) as f64);
            cx.event(Event::normal(cron.subject(), "SuccessfulCreate", format!("Created job {name}")));
            report.status.active.push(JobRef::new(&record.meta, &resource_version).into());
            report.status.last_schedule_time = Some(Time { seconds: due });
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
