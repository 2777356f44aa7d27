//! Runs one StorageVersionMigration, and keeps its conditions and saved progress up to date.

use std::time::Duration;

use client::{Client, Patch, Path};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::conditions::{self, ApiVersion, State};
use super::meters::Meter;
use super::records::{Document, Request};
use crate::engine::{Engine, Run, find};
use crate::plan::{Migration, Progress, retry_delay};

/// Status has no room for progress in any API version, and `spec.continueToken` exists only in one.
const PROGRESS: &str = "sternpost/migration-progress";
const REPORT_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn run(engine: Engine, collection: Path, version: ApiVersion, request: Request) {
    let (name, resource) = (request.meta.name.clone(), request.target.to_string());
    let mut reporter =
        Reporter { client: engine.client.clone(), collection, version, request, document: None, failures: 0 };
    let saved = loop {
        match reporter.read().await {
            Ok(Some(document)) => break annotation(&document).map(str::to_owned),
            Ok(None) => return,
            Err(error) => reporter.pause_after(&error).await,
        }
    };
    let saved = saved.and_then(|text| {
        let loaded = Progress::load(&text, &reporter.request.meta.uid.to_string());
        loaded.inspect_err(|cause| tracing::warn!(migration = %name, "ignoring saved progress: {cause}")).ok()
    });
    tracing::info!(migration = %name, %resource, resumed = saved.is_some(), "migrating");

    let age = jiff::Timestamp::now().duration_since(reporter.request.created).try_into().unwrap_or_default();
    let run = engine.start(reporter.request.target.clone(), saved, age);
    let request = reporter.request.clone();
    let (reports, latest) = watch::channel(Report::of(&run.migration, &request));
    // A run that waited for a slow report would keep its share of the rewrites from every other migration.
    tokio::join!(work(run, &request, reports), reporter.record(latest));
}

async fn work(mut run: Run, request: &Request, reports: watch::Sender<Report>) {
    let mut meter = Meter::start(run.migration.tally());
    let verdict = loop {
        run.work_for(REPORT_EVERY).await;
        meter.progress(run.migration.tally());
        reports.send_replace(Report::of(&run.migration, request));
        if let Some(verdict) = run.migration.verdict() {
            break verdict;
        }
    };
    meter.finish(verdict.is_ok());
    let (migration, resource) = (&request.meta.name, &request.target);
    match verdict {
        Ok(()) => tracing::info!(%migration, %resource, "migration succeeded: {}", run.migration.tally()),
        Err(failure) => tracing::error!(%migration, %resource, "migration failed: {failure}"),
    }
}

/// What the migration object should say.
#[derive(Clone)]
struct Report {
    state: State,
    progress: Option<String>,
    listed: Option<u64>,
}

impl Report {
    fn of(migration: &Migration, request: &Request) -> Self {
        let state = match migration.verdict() {
            None => State::Running(migration.summary()),
            Some(Ok(())) => State::Succeeded(migration.tally()),
            Some(Err(failure)) => State::Failed(failure.clone()),
        };
        let resumable = migration.progress().filter(|_| migration.verdict().is_none());
        let progress = resumable.map(|progress| progress.save(&request.meta.uid.to_string()));
        Self { state, progress, listed: migration.progress().and_then(Progress::listed) }
    }
}

struct Reporter {
    client: Client,
    collection: Path,
    version: ApiVersion,
    request: Request,
    /// The object as our last write left it. After a failure it is read again.
    document: Option<Document>,
    failures: u32,
}

impl Reporter {
    /// Writes the latest report, again and again, until the final one is written.
    async fn record(&mut self, mut latest: watch::Receiver<Report>) {
        loop {
            let report = latest.borrow_and_update().clone();
            match self.write(&report).await {
                Ok(()) if latest.changed().await.is_err() => return,
                Ok(()) => {}
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    /// `None` once the migration is gone or finished, when the watch is about to stop this task.
    async fn read(&self) -> client::Result<Option<Document>> {
        let found = find(&self.client, &self.collection, &self.request.meta.name).await?;
        Ok(found.filter(|Document { metadata, status, .. }| {
            metadata.uid == Some(self.request.meta.uid.to_string()) && !conditions::is_finished(&status.conditions)
        }))
    }

    /// Conditions go last, because a final one ends this task.
    async fn write(&mut self, report: &Report) -> client::Result<()> {
        let known = match self.document.take() {
            None => self.read().await?,
            known => known,
        };
        let Some(mut document) = known else { return Ok(()) };
        let path = self.collection.clone().name(&self.request.meta.name);
        if annotation(&document) != report.progress.as_deref() {
            document =
                self.patch(&path, &document, json!({"metadata": {"annotations": {PROGRESS: report.progress}}})).await?;
        }
        let now = format!("{:.0}", jiff::Timestamp::now());
        let conditions = conditions::updated(&document.status.conditions, &report.state, self.version, &now);
        let listed = report.listed.filter(|_| document.status.resource_version.is_empty());
        if conditions != document.status.conditions || listed.is_some() {
            let mut patch = json!({"status": {"conditions": conditions}});
            if let Some(listed) = listed {
                patch["status"]["resourceVersion"] = listed.to_string().into();
            }
            document = self.patch(&path.subresource("status"), &document, patch).await?;
        }
        (self.document, self.failures) = (Some(document), 0);
        Ok(())
    }

    async fn patch(&self, path: &Path, base: &Document, mut patch: Value) -> client::Result<Document> {
        patch["metadata"]["resourceVersion"] = json!(base.metadata.resource_version);
        self.client.patch(path, Patch::Merge, &patch).json().await
    }

    /// Logs ever more rarely while failures last.
    async fn pause_after(&mut self, error: &client::Error) {
        self.failures = self.failures.saturating_add(1);
        if self.failures.is_power_of_two() && !error.is_conflict() && !error.is_not_found() {
            tracing::warn!(migration = %self.request.meta.name, "cannot record the migration's state: {error}");
        }
        tokio::time::sleep(retry_delay(self.failures)).await;
    }
}

fn annotation(document: &Document) -> Option<&str> {
    document.metadata.annotations.as_ref()?.get(PROGRESS).map(String::as_str)
}
