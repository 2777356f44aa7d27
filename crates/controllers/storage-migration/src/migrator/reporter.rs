//! Keeps one StorageVersionMigration's conditions and saved progress up to date.

use std::convert::Infallible;
use std::time::Duration;

use client::{Client, Patch, Path};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::conditions::{self, ApiVersion, State};
use super::records::{Document, Request};
use crate::engine::find;
use crate::plan::retry_delay;

/// Status has no room for progress in any API version, and `spec.continueToken` exists only in one.
const PROGRESS: &str = "sternpost/migration-progress";
const REPORT_EVERY: Duration = Duration::from_secs(1);

/// What the migration object should say.
#[derive(Clone)]
pub(super) struct Report {
    pub(super) state: State,
    pub(super) progress: Option<String>,
    pub(super) listed: Option<u64>,
}

pub(super) struct Reporter {
    client: Client,
    collection: Path,
    version: ApiVersion,
    request: Request,
    /// The object as our last write left it. After a failure it is read again.
    document: Option<Document>,
    failures: u32,
}

impl Reporter {
    pub(super) fn new(client: Client, collection: Path, version: ApiVersion, request: Request) -> Self {
        Self { client, collection, version, request, document: None, failures: 0 }
    }

    /// The text of the saved progress, if any. `None` if the migration is gone or finished.
    pub(super) async fn saved(&mut self) -> Option<Option<String>> {
        loop {
            match self.read().await {
                Ok(document) => return Some(annotation(&document?).map(str::to_owned)),
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    /// Writes the latest report every second.
    pub(super) async fn follow(&mut self, latest: &watch::Receiver<Report>) -> Infallible {
        loop {
            let report = latest.borrow().clone();
            if self.try_write(&report).await {
                tokio::time::sleep(REPORT_EVERY).await;
            }
        }
    }

    /// Whether the report was written. It pauses after a failure.
    pub(super) async fn try_write(&mut self, report: &Report) -> bool {
        let Err(error) = self.write(report).await else { return true };
        self.pause_after(&error).await;
        false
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
