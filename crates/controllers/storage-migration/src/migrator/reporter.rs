//! Keeps one StorageVersionMigration's conditions and saved progress up to date.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use controller::{Result, Served, SyncContext, Target, Write};
use metrics::LogLimiter;
use model::{Meta, Parts};
use serde_json::json;
use tokio::sync::{Mutex, watch};

use super::Migrator;
use super::conditions::{self, State};
use super::records::{MigrationRecord, PROGRESS};
use crate::plan::BACKOFF;

const REPORT_EVERY: Duration = Duration::from_secs(1);

/// What the migration object should say.
#[derive(Clone)]
pub(super) struct Report {
    pub(super) state: State,
    pub(super) progress: Option<String>,
    pub(super) listed: Option<u64>,
}

pub(super) struct Reporter<'a> {
    cx: &'a SyncContext<Migrator>,
    served: &'a Served<MigrationRecord>,
    migration: &'a Meta,
    /// The object as our last request left it, or `None` after a failure. The lock makes writes take turns.
    known: Mutex<Option<Arc<MigrationRecord>>>,
}

impl<'a> Reporter<'a> {
    /// Also gives the migration as it is now. `None` if it is gone or finished.
    pub(super) async fn open(
        cx: &'a SyncContext<Migrator>,
        served: &'a Served<MigrationRecord>,
        migration: &'a Meta,
    ) -> Result<Option<(Self, Arc<MigrationRecord>)>> {
        let reporter = Self { cx, served, migration, known: Mutex::default() };
        let live = reporter.read().await?;
        Ok(live.map(|live| (Self { known: Mutex::new(Some(live.clone())), ..reporter }, live)))
    }

    /// It lists, because Kubernetes' role for the migrator may not get.
    async fn read(&self) -> Result<Option<Arc<MigrationRecord>>> {
        let found = self.cx.get(&self.served.collection()).find::<MigrationRecord>(&self.migration.name).await?;
        Ok(found.map(|it| Arc::new(it.record)).filter(|it| it.meta.uid == self.migration.uid && it.is_pending()))
    }

    /// Writes the latest report every second, until the migration is gone or finished.
    pub(super) async fn follow(&self, latest: &watch::Receiver<Report>) {
        let logged = LogLimiter::default();
        let write = || {
            let report = latest.borrow().clone();
            async move { self.write(&report).await }
        };
        let log = |error: &client::Error, _| {
            if !error.is_conflict() && !error.is_not_found() && logged.allows(error.kind()) {
                tracing::warn!(migration = %self.migration.name, "cannot record the migration's state: {error}");
            }
        };
        while let Ok(true) = write.retry(BACKOFF).notify(log).await {
            tokio::time::sleep(REPORT_EVERY).await;
        }
    }

    /// False if the migration is gone or finished, or the report has waited for a write that failed and may be outdated.
    /// Conditions go last, because a final one ends the sync.
    pub(super) async fn write(&self, report: &Report) -> Result<bool> {
        let has_waited = self.known.try_lock().is_err();
        let mut known = self.known.lock().await;
        let live = if known.is_some() || has_waited { known.take() } else { self.read().await? };
        let Some(mut live) = live else { return Ok(false) };
        let target = || Target::any(self.served.collection(), self.migration);
        if live.progress != report.progress {
            let patch = json!({"metadata": {"annotations": {PROGRESS: report.progress}}});
            live = self.send(Write::merge_patch(target(), patch, "save the migration's progress"), &live).await?;
        }
        let now = format!("{:.0}", self.cx.now());
        let conditions = conditions::updated(&live.conditions, &report.state, &self.served.version, &now);
        let listed = report.listed.filter(|_| !live.has_listed);
        if conditions != live.conditions || listed.is_some() {
            let mut status = json!({"conditions": conditions});
            if let Some(listed) = listed {
                status["resourceVersion"] = listed.to_string().into();
            }
            live = self.send(Write::patch_status(target(), status, "report the migration's state"), &live).await?;
        }
        *known = Some(live);
        Ok(true)
    }

    async fn send(&self, write: Write, base: &MigrationRecord) -> Result<Arc<MigrationRecord>> {
        Ok(Arc::new(self.cx.write_and_read(write.at_version(&base.resource_version), Parts::NONE).await?.record))
    }
}
