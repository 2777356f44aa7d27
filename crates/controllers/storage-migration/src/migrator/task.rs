//! Carries out one StorageVersionMigration.

use std::slice;
use std::time::Duration;

use client::Path;
use tokio::sync::watch;

use super::conditions::{ApiVersion, State};
use super::meters::{self, Meter};
use super::records::Request;
use super::reporter::{Report, Reporter};
use crate::engine::{Engine, Run};
use crate::plan::{Progress, retry_delay};
use crate::servers::Survey;

/// A server's metrics are costly to make.
const SURVEY_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn run(engine: Engine, collection: Path, version: ApiVersion, request: Request) {
    let mut reporter = Reporter::new(engine.client.clone(), collection, version, request.clone());
    let Some(saved) = reporter.saved().await else { return };
    let (migration, resource) = (&request.meta.name, &request.target);
    tracing::info!(%migration, %resource, resumed = saved.is_some(), "migrating");

    let state = State::Running("checking the API servers".into());
    let (reports, latest) = watch::channel(Report { state, progress: saved, listed: None });
    let (mut task, mut attempt) = (Task { engine, request: &request, reports, meter: Meter::start() }, None);
    loop {
        // A slow report holds up no rewrite.
        let report = tokio::select! {
            biased;
            report = task.work(&mut attempt) => report,
            never = reporter.follow(&latest) => match never {},
        };
        // The watch may show the end, and so abort this task, before the reply to the last write has come.
        match tokio::spawn(conclude(reporter, report, request.clone())).await {
            // Success is not simply written again: what failed the write may have been an etcd restore.
            Ok(Some(unwritten)) => reporter = unwritten,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => return,
        }
    }
}

/// Writes, counts and logs the final report. Gives the reporter back if the write fails.
async fn conclude(mut reporter: Reporter, report: Report, request: Request) -> Option<Reporter> {
    if !reporter.try_write(&report).await {
        return Some(reporter);
    }
    let (migration, resource) = (&request.meta.name, &request.target);
    meters::count_finished(matches!(report.state, State::Succeeded(_)));
    match report.state {
        State::Failed(failure) => tracing::error!(%migration, %resource, "migration failed: {failure}"),
        State::Succeeded(message) | State::Running(message) => {
            tracing::info!(%migration, %resource, "migration succeeded: {message}");
        }
    }
    None
}

struct Task<'a> {
    engine: Engine,
    request: &'a Request,
    reports: watch::Sender<Report>,
    meter: Meter,
}

/// A run, and the API servers as they were when it began.
struct Attempt {
    run: Run,
    before: Survey,
}

impl Task<'_> {
    /// Works until there is a final report, with a proof that is fresh.
    async fn work(&mut self, attempt: &mut Option<Attempt>) -> Report {
        let (resource, uid) = (self.request.target.to_string(), self.request.meta.uid.to_string());
        loop {
            let Attempt { run, before } = match attempt {
                Some(attempt) => attempt,
                None => attempt.insert(self.begin().await),
            };
            let encryption = before.fingerprint();
            let (reports, meter) = (&self.reports, &mut self.meter);
            let mut show = |Run { migration, .. }: &Run| {
                meter.progress(migration.tally());
                reports.send_replace(Report {
                    state: State::Running(migration.summary()),
                    progress: migration.progress().map(|progress| progress.save(&uid, encryption.as_deref())),
                    listed: migration.progress().and_then(Progress::listed),
                });
            };
            run.work(|_| false, &mut show).await;
            let mut conclusion = None;
            if run.has_succeeded() {
                let after = survey(&self.engine, self.request, reports).await;
                if !after.continues(before, &resource) {
                    *attempt = None;
                    reports.send_modify(|report| report.progress = None);
                    continue;
                }
                if !run.recheck(&mut show).await {
                    continue;
                }
                conclusion = Some(after.conclusion(before, &resource, None));
            }
            let tally = run.migration.tally();
            let state = match (run.migration.verdict(), conclusion) {
                (Some(Err(failure)), _) => State::Failed(failure.clone()),
                (_, Some(conclusion)) => State::Succeeded(format!("{tally}; {conclusion}")),
                (_, None) => State::Succeeded(tally.to_string()),
            };
            self.meter.progress(tally);
            return Report { state, progress: None, listed: run.migration.progress().and_then(Progress::listed) };
        }
    }

    async fn begin(&mut self) -> Attempt {
        let Request { meta, target, created, .. } = self.request;
        let (before, resource) = (survey(&self.engine, self.request, &self.reports).await, target.to_string());
        let saved = self.reports.borrow().progress.as_ref().and_then(|text| {
            let loaded = Progress::load(text, &meta.uid.to_string(), before.fingerprint().as_deref());
            loaded.inspect_err(|cause| tracing::warn!(migration = %meta.name, "ignoring saved progress: {cause}")).ok()
        });
        let age = jiff::Timestamp::now().duration_since(*created).try_into().unwrap_or_default();
        let mut run = self.engine.start(target.clone(), saved, age);
        run.migration.outwait(before.drained_at(&resource, self.engine.settings.request_timeout));
        self.meter.count_from(run.migration.tally());
        Attempt { run, before }
    }
}

/// Waits until the servers that answer agree. A rewrite through one that lags would move objects back.
async fn survey(engine: &Engine, request: &Request, reports: &watch::Sender<Report>) -> Survey {
    let mut failures = 0_u32;
    loop {
        let (message, pause) = match Survey::take(engine, slice::from_ref(&request.target), &[]).await {
            Ok(survey) => match survey.disagreement(&request.target.to_string()) {
                None => return survey,
                Some(disagreement) => (format!("waiting, as {disagreement}"), SURVEY_EVERY),
            },
            Err(fault) => {
                failures = failures.saturating_add(1);
                (format!("checking the API servers; last error: {}", fault.message), retry_delay(failures))
            }
        };
        reports.send_modify(|report| report.state = State::Running(message));
        tokio::time::sleep(pause).await;
    }
}
