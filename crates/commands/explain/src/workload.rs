//! `explain` for a workload: why it is not rolled out or finished. Each controller's own `inspect` says what it waits for.

mod cron_job;
mod daemon_set;
mod deployment;
mod job;
mod replicas;
mod stateful_set;

use std::sync::Arc;

use anyhow::{Result, bail};
use garbage_collector::ResourceType;
use model::{Parts, Pod};
use serde_json::{Value, json};

use crate::cluster::{Purpose, Snapshot, Stored};
use crate::diagnosis::{Cause, Diagnosis, Question, decode_pods, dependents};
use crate::output::{Answer, Page, Warnings, count, duration, some_of};

/// What the controller of each workload reads, besides its pods.
const DEPENDENTS: [(&str, Option<&str>); 7] = [
    ("deployments", Some("replicasets")),
    ("replicasets", None),
    ("replicationcontrollers", None),
    ("statefulsets", Some("persistentvolumeclaims")),
    ("daemonsets", Some("controllerrevisions")),
    ("jobs", None),
    ("cronjobs", Some("jobs")),
];

/// How far a workload has come.
pub(crate) struct Progress {
    /// Words that follow its name, if it has nothing left to do.
    done: Option<&'static str>,
    /// Its numbers, as a sentence.
    summary: String,
}

impl Progress {
    fn new(is_done: bool, summary: String) -> Self {
        Self { done: is_done.then_some("is rolled out"), summary }
    }
}

pub(crate) fn is_workload(plural: &str) -> bool {
    DEPENDENTS.iter().any(|(workload, _)| *workload == plural)
}

pub(crate) async fn explain(
    resource: &ResourceType,
    question: &Question<'_>,
    warnings: &mut Warnings,
) -> Result<Answer> {
    let ResourceType { group, kind, plural, .. } = resource;
    let dependents =
        DEPENDENTS.iter().filter(|(workload, _)| plural == workload).filter_map(|(_, dependent)| *dependent);
    let plurals = Vec::from_iter([plural.as_str(), "pods", "events"].into_iter().chain(dependents));
    let mut snapshot = Snapshot::read(question.source, Purpose::Namespace(&plurals), warnings).await?;
    snapshot.unread.require(&[plural, "pods"], format_args!("what the {kind} waits for"))?;
    let all = snapshot.objects.of(group, kind);
    let workload = question.source.find(&kind.to_lowercase(), question.name, all, Stored::meta)?.clone();
    let mut diagnosis = Diagnosis::new(&snapshot);
    let Progress { done, summary } = diagnose(&workload, &snapshot, &mut diagnosis)?;
    diagnosis.conclude(&mut snapshot, question, warnings).await?;

    let (name, is_stuck, mut page) = (workload.meta(), diagnosis.is_blocked(), Page::default());
    let (state, words) = match done {
        _ if is_stuck => ("Stuck", "is stuck"),
        Some(words) => ("Done", words),
        None => ("Progressing", "is in progress"),
    };
    page.verdict(!is_stuck, format_args!("{kind} {name} {words}."));
    page.line(0, &summary);
    diagnosis.write(&mut page, [if done.is_some() { "Notes" } else { "Where it stands" }, "What stops it"]);
    let json = || json!({"kind": kind, "name": name.to_string(), "state": state, "message": summary, "causes": diagnosis.to_json()});
    Ok(Answer::new(question.format, !is_stuck, page, json))
}

pub(crate) fn diagnose(workload: &Stored, snapshot: &Snapshot, diagnosis: &mut Diagnosis) -> Result<Progress> {
    let mut it = Workload { stored: workload, json: snapshot.objects.json(workload), snapshot, diagnosis };
    if workload.meta().deleting {
        let (kind, name) = (workload.resource().kind.to_lowercase(), &workload.meta().name);
        it.note(format!("It is being deleted. `explain delete {kind}/{name}` says what that waits for."))
            .blocks_if(true);
        return Ok(Progress::new(false, "Its controller makes no more pods for it.".into()));
    }
    let observed = it.json["status"]["observedGeneration"].as_i64().unwrap_or(0);
    let is_seen =
        workload.resource().group == "batch" || it.json["metadata"]["generation"].as_i64().unwrap_or(0) <= observed;
    if !is_seen {
        it.note("Its controller has yet to report on the latest spec. If that lasts, check that the controller runs.");
    }
    let progress = match workload.resource().kind.as_str() {
        "Deployment" => it.deployment(),
        "ReplicaSet" | "ReplicationController" => it.replicas(),
        "StatefulSet" => it.stateful_set(),
        "DaemonSet" => it.daemon_set(),
        "Job" => it.job(),
        "CronJob" => it.cron_job(),
        other => bail!("a {other} is not a workload"),
    }?;
    Ok(Progress { done: progress.done.filter(|_| is_seen), ..progress })
}

/// One workload, while its causes are gathered.
struct Workload<'a> {
    stored: &'a Stored,
    json: Value,
    snapshot: &'a Snapshot,
    diagnosis: &'a mut Diagnosis,
}

impl Workload<'_> {
    fn note(&mut self, message: impl Into<String>) -> &mut Cause {
        self.diagnosis.note(self.stored, message)
    }

    fn pods(&mut self, parts: Parts) -> Result<Vec<Arc<Pod>>> {
        self.diagnosis.rests_on("pods", "it counts as having none");
        decode_pods(self.snapshot, dependents(self.snapshot, self.stored.meta(), "", "Pod"), parts)
    }

    /// Its controller would create `what` now. A refusal from before `newest`, the time of its last success, is outdated.
    fn note_creation(&mut self, what: &str, newest: Option<i64>) -> &mut Cause {
        let mut events = self.diagnosis.events.of(&self.stored.meta().uid).iter();
        match events.find(|event| event.reason == "FailedCreate" && Some(event.time) >= newest) {
            Some(event) => self.note(format!("It cannot create {what}. {}", event.message)).blocks_if(true),
            None => {
                self.diagnosis.rests_on("events", "a refusal by the API server would not show");
                self.note(format!("Its controller has yet to create {what}."))
            }
        }
    }

    /// Those that are ready wait only for time. The others are looked into.
    fn await_availability<'p>(&mut self, pods: impl IntoIterator<Item = &'p Arc<Pod>>, min_ready_seconds: i32) {
        let is_available =
            |pod: &Pod| pod.is_active() && pod.lifecycle().is_available(min_ready_seconds, self.snapshot.now);
        let (ready, unready): (Vec<_>, Vec<_>) = (pods.into_iter().filter(|pod| !is_available(pod)))
            .partition(|pod| pod.is_active() && pod.lifecycle().ready_since.is_some());
        if !ready.is_empty() {
            let (names, wait) = (some_of(ready.iter().map(|pod| &pod.meta.name)), duration(min_ready_seconds.into()));
            let message = format!("{} must stay ready for {wait} to count: {names}.", count(ready.len(), "pod"));
            self.note(message).setting("spec.minReadySeconds");
        }
        self.diagnosis.suspect(unready, true);
    }
}

fn newest(pods: &[Arc<Pod>]) -> Option<i64> {
    pods.iter().map(|pod| pod.lifecycle().created).max()
}

/// A number or a percentage, as the user wrote it.
fn written(amount: &Value) -> String {
    amount.as_str().map_or_else(|| amount.as_i64().unwrap_or(0).to_string(), String::from)
}
