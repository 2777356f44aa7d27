//! The status writes of one sync.

use std::sync::Arc;

use controller::{Result, SyncContext, Write};
use model::Parts;

use super::{
    CronJobs,
    attempt::Attempt,
    record::{CronJob, Status},
};

pub(super) struct Report {
    /// As the watch or our last write left it.
    stored: Arc<CronJob>,
    pub(super) status: Status,
    attempt: Option<Attempt>,
}

impl Report {
    pub(super) fn new(stored: Arc<CronJob>) -> Self {
        Self { status: Status::clone(&stored.status), attempt: stored.attempt, stored }
    }

    /// Fails if the CronJob has changed, so no Job is made from a stale one.
    pub(super) async fn announce(&mut self, cx: &SyncContext<CronJobs>, attempt: Attempt) -> Result<()> {
        let object = self.stored.with_status(&self.status, Some(attempt));
        let write = Write::update_status(&*self.stored, object, "announce a Job");
        self.stored = Arc::new(cx.write_and_read::<CronJob>(write, Parts::NONE).await?.record);
        self.attempt = Some(attempt);
        Ok(())
    }

    /// The Job was certainly not created, so its retry need not wait for a replay.
    pub(super) fn withdraw(&mut self) {
        self.attempt = None;
    }

    pub(super) async fn write(&self, cx: &SyncContext<CronJobs>) -> Result<()> {
        let Self { stored, status, attempt } = self;
        if *status == *stored.status && *attempt == stored.attempt {
            return Ok(());
        }
        let object = stored.with_status(status, attempt.filter(|attempt| attempt.due > stored.last_run(status)));
        let action = format!("report {} active Jobs", status.active.len());
        cx.write(Write::update_status(&**stored, object, action)).await.map(drop)
    }
}
