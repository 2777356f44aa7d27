//! Keeps a time from running twice, even if its Job is deleted before the status has it.
//!
//! A status write announces each Job before it is created, and the one that records the run ends the attempt. Whoever
//! finds an attempt without its Job asks the server to replay that name's changes since the announcement. Those tell
//! a Job that was never created from one that is gone. If the server no longer has them, the Job's events tell whether
//! it ran. Kubernetes' own controller ignores the annotation.

use std::{fmt, time::Duration};

use controller::{ErrorKind, Path, Result, SyncContext};
use model::{Format, Job, Owner};

use super::{CronJobs, record::CronJob};

pub(super) const ANNOTATION: &str = "sternpost/creating-job";
/// A replay has no end mark. The server sends it at once, and is then listened to for this long.
pub(super) const REPLAY_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attempt {
    /// The scheduled time, in seconds since the Unix epoch.
    pub(super) due: i64,
    /// A resource version of Jobs, up to which that time had none.
    version: u64,
}

/// What has become of the Job for one time.
pub(super) enum JobHistory {
    /// With the attempt to announce.
    NeverCreated(Attempt),
    Deleted,
    /// It exists and the watch has yet to show it, or the replay was cut short.
    Unsettled,
}

impl Attempt {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (due, version) = text.split_once(',')?;
        Some(Self { due: due.parse().ok()?, version: version.parse().ok()? })
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.due, self.version)
    }
}

pub(super) async fn job_history(cx: &SyncContext<CronJobs>, cron: &CronJob, due: i64) -> Result<JobHistory> {
    let request = || {
        let jobs = cx.get(&Path::of::<Job>().namespace(&cron.meta.namespace));
        jobs.query("fieldSelector", format!("metadata.name={}", cron.job_name(due)))
    };
    let mut has_existed = false;
    if let Some(Attempt { version, .. }) = cron.attempt.filter(|attempt| attempt.due == due) {
        cx.release_worker();
        let replay = request().query("resourceVersion", version).query("timeoutSeconds", REPLAY_TIME.as_secs());
        let began = cx.now();
        match async { replay.watch(Format::Metadata).await?.next().await }.await {
            Ok(Some(_)) => has_existed = true,
            Ok(None) if cx.now().duration_since(began).unsigned_abs() >= REPLAY_TIME => {}
            Ok(None) => return Ok(JobHistory::Unsettled),
            Err(error) if error.kind() == ErrorKind::Expired => has_existed = has_events(cx, cron, due).await?,
            Err(error) => return Err(error),
        }
    }
    let mut jobs = request().items(Format::Metadata).await?;
    if jobs.next().await?.is_some() {
        return Ok(JobHistory::Unsettled);
    }
    let version = jobs.list_meta().resource_version.parse().unwrap_or_default();
    Ok(if has_existed { JobHistory::Deleted } else { JobHistory::NeverCreated(Attempt { due, version }) })
}

/// The Job controller records an event for each pod. Where nothing shows a run, the time is run, as in Kubernetes.
async fn has_events(cx: &SyncContext<CronJobs>, cron: &CronJob, due: i64) -> Result<bool> {
    let events = Path::new("", "v1", "events").namespace(&cron.meta.namespace);
    let of_job = format!("involvedObject.kind={},involvedObject.name={}", Job::KIND, cron.job_name(due));
    let request = cx.state(|state| state.process_client.get(&events)).query("fieldSelector", of_job);
    match request.items(Format::Metadata).await {
        Err(error) if error.kind() == ErrorKind::Forbidden => {
            tracing::warn!("cannot tell whether {} has run already: {error}", cron.job_name(due));
            Ok(false)
        }
        events => Ok(events?.next().await?.is_some()),
    }
}
