//! Carries out one StorageVersionMigration.

use tokio::sync::watch;

use super::conditions::State;
use super::metrics::MigrationMetrics;
use super::records::MigrationRecord;
use super::reporter::Report;
use super::server_check::ServerCheck;
use crate::engine::{Engine, Run};
use crate::plan::Progress;
use crate::servers::Survey;

pub(super) struct Task {
    engine: Engine,
    /// Never holds a final report, which may be written only while its proof is fresh.
    reports: watch::Sender<Report>,
    metrics: MigrationMetrics,
    servers: ServerCheck,
    attempt: Option<Attempt>,
}

/// A run, and the API servers as they were when it began.
struct Attempt {
    run: Run,
    before: Survey,
}

impl Task {
    pub(super) fn new(engine: &Engine, MigrationRecord { meta, target, progress, .. }: &MigrationRecord) -> Self {
        tracing::info!(migration = %meta.name, resource = %target, resumed = progress.is_some(), "migrating");
        let state = State::Running("checking the API servers".into());
        let reports = watch::Sender::new(Report { state, progress: progress.clone(), listed: None });
        let (metrics, servers) = (MigrationMetrics::start(), ServerCheck::default());
        Self { engine: engine.clone(), reports, metrics, servers, attempt: None }
    }

    pub(super) fn reports(&self) -> watch::Receiver<Report> {
        self.reports.subscribe()
    }

    /// Works until there is a final report, or one that says why the API servers have to be waited for.
    pub(super) async fn work(&mut self, record: &MigrationRecord) -> Report {
        self.finish(record).await.unwrap_or_else(|obstacle| {
            self.reports.send_modify(|report| report.state = State::Running(obstacle));
            self.reports.borrow().clone()
        })
    }

    async fn finish(&mut self, record: &MigrationRecord) -> Result<Report, String> {
        let (resource, uid) = (record.target.to_string(), record.meta.uid.to_string());
        loop {
            let attempt = match self.attempt.take() {
                Some(attempt) => attempt,
                None => self.begin(record).await?,
            };
            let Attempt { run, before } = self.attempt.insert(attempt);
            let encryption = before.fingerprint();
            let (reports, metrics) = (&self.reports, &mut self.metrics);
            let mut show = |Run { migration, .. }: &Run| {
                metrics.progress(migration.tally());
                reports.send_replace(Report {
                    state: State::Running(migration.summary()),
                    progress: migration.progress().map(|progress| progress.save(&uid, encryption.as_deref())),
                    listed: migration.progress().and_then(Progress::listed),
                });
            };
            run.work(|_| false, &mut show).await;
            let mut conclusion = None;
            if run.has_succeeded() {
                let after = self.servers.survey(&self.engine, record).await?;
                if !after.continues(before, &resource) {
                    self.attempt = None;
                    reports.send_modify(|report| report.progress = None);
                    continue;
                }
                if !run.recheck(&mut show).await {
                    continue;
                }
                conclusion = Some(after.conclusion(before, &resource, None));
            }
            let tally = run.migration.tally();
            let state = match (run.migration.result(), conclusion) {
                (Some(Err(failure)), _) => State::Failed(failure.clone()),
                (_, Some(conclusion)) => State::Succeeded(format!("{tally}; {conclusion}")),
                (_, None) => State::Succeeded(tally.to_string()),
            };
            self.metrics.progress(tally);
            return Ok(Report { state, progress: None, listed: run.migration.progress().and_then(Progress::listed) });
        }
    }

    async fn begin(&mut self, record: &MigrationRecord) -> Result<Attempt, String> {
        let MigrationRecord { meta, target, created, .. } = record;
        let before = self.servers.survey(&self.engine, record).await?;
        let saved = self.reports.borrow().progress.as_ref().and_then(|text| {
            let loaded = Progress::load(text, &meta.uid.to_string(), before.fingerprint().as_deref());
            loaded.inspect_err(|cause| tracing::warn!(migration = %meta.name, "ignoring saved progress: {cause}")).ok()
        });
        let age = self.engine.client.now().duration_since(*created).try_into().unwrap_or_default();
        let mut run = self.engine.start(target.clone(), saved, age);
        run.migration.outwait(before.drained_at(&target.to_string(), self.engine.settings.request_timeout));
        self.metrics.counted = run.migration.tally();
        Ok(Attempt { run, before })
    }
}
