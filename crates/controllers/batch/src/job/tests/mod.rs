//! The controller on the simulated cluster.

mod faults;
mod indexed;
mod rules;

use controller::Context;
use features::Features;
use model::{Job, JobPod};
use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::task::JoinHandle;

use super::JobOptions;
use crate::fixtures::*;

const WORK: &str = "/apis/batch/v1/namespaces/default/jobs/work";

fn start(context: &Context) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(
        JobOptions { concurrent_job_syncs: 5.try_into().unwrap() }.start(context, Features::of(features::NEWEST)),
    )
}

/// Its pods have a node, so they stay for a while when they are deleted.
fn job(spec: Value) -> Value {
    let pod = json!({"nodeName": "n", "containers": [{"name": "main", "fromTheFuture": 1}]});
    let template = json!({"metadata": {"labels": {"app": "work"}}, "spec": pod});
    let defaults = json!({"selector": {"matchLabels": {"app": "work"}}, "template": template});
    json!({"metadata": {"name": "work"}, "spec": with(defaults, spec)})
}

/// A cluster in which the controller has begun this Job.
async fn running(spec: Value) -> Cluster {
    let cluster = cluster();
    cluster.create(JOBS, job(spec)).unwrap();
    start(&context(&cluster, Faults::default(), 0));
    wait(3).await;
    cluster
}

fn path(pod: &Value) -> String {
    format!("{PODS}/{}", name(pod))
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn is_tracked(pod: &Value) -> bool {
    items(&pod["metadata"]["finalizers"]).any(|finalizer| finalizer == Job::TRACKING_FINALIZER)
}

fn index(pod: &Value) -> Option<i32> {
    pod["metadata"]["annotations"][JobPod::INDEX].as_str()?.parse().ok()
}

fn active(cluster: &Cluster) -> Vec<Value> {
    cluster.list(PODS).into_iter().filter(|pod| !has_ended(pod) && !is_deleted(pod)).collect()
}

fn exit(cluster: &Cluster, pod: &Value, code: i32) {
    let container = json!({"name": "main", "state": {"terminated": {"exitCode": code, "finishedAt": cluster.now()}}});
    let status = json!({"phase": if code == 0 { "Succeeded" } else { "Failed" }, "containerStatuses": [container]});
    cluster.patch(&format!("{}/status", path(pod)), json!({"status": status})).unwrap();
}

/// As when a create that had timed out lands after all.
fn add_twin(cluster: &Cluster, pod: &Value) {
    let metadata = with(pod["metadata"].clone(), json!({"name": null}));
    cluster.create(PODS, json!({"metadata": metadata, "spec": pod["spec"]})).unwrap();
}

/// Does a kubelet's part for the pods that are being deleted.
fn stop_deleted(cluster: &Cluster) {
    for pod in cluster.list(PODS).iter().filter(|pod| is_deleted(pod)) {
        if !has_ended(pod) {
            exit(cluster, pod, 143);
        }
        let _ = cluster.delete(&path(pod), json!({"gracePeriodSeconds": 0}));
    }
}

fn status(cluster: &Cluster) -> Value {
    cluster.get(WORK).unwrap()["status"].take()
}

/// Active, terminating, succeeded and failed.
fn counts(cluster: &Cluster) -> [i64; 4] {
    ["active", "terminating", "succeeded", "failed"].map(|field| status(cluster)[field].as_i64().unwrap_or(0))
}

/// The type and reason of those that are true.
fn conditions(status: &Value) -> Vec<String> {
    let conditions = items(&status["conditions"]).filter(|condition| condition["status"] == "True");
    conditions.map(|it| format!("{}: {}", it["type"].as_str().unwrap(), it["reason"].as_str().unwrap())).collect()
}

fn assert_finished(cluster: &Cluster, kind: &str, reason: &str) {
    let interim = if kind == "Complete" { "SuccessCriteriaMet" } else { "FailureTarget" };
    assert_eq!(conditions(&status(cluster)), [format!("{interim}: {reason}"), format!("{kind}: {reason}")]);
    assert!(!cluster.list(PODS).iter().any(is_tracked) && active(cluster).is_empty());
    assert_statuses_are_valid(cluster);
}

/// What the real server demands of each status, in `pkg/apis/batch/validation/validation.go`.
fn assert_statuses_are_valid(cluster: &Cluster) {
    for change in cluster.history().iter().filter(|change| change.resource == "jobs.batch") {
        let (Some(old), Some(new)) = (&change.old, &change.new) else { continue };
        let may_restart = new["spec"]["suspend"] == true;
        let (is_elastic, old, new) = (new["spec"]["completionMode"] == "Indexed", &old["status"], &new["status"]);
        let number = |status: &Value, field: &str| status[field].as_i64().unwrap_or(0);
        let has = |status: &Value, kind: &str| conditions(status).iter().any(|it| it.starts_with(kind));
        let uncounted = &new["uncountedTerminatedPods"];
        let uids: Vec<_> = items(&uncounted["succeeded"]).chain(items(&uncounted["failed"])).collect();
        let indexes = |field: &str| super::indexes::Indexes::parse(new[field].as_str().unwrap_or(""), i32::MAX);
        let is_idle = number(new, "active") + number(new, "terminating") == 0 && uids.is_empty();
        let rules = [
            number(new, "ready") <= number(new, "active"),
            number(new, "failed") >= number(old, "failed"),
            number(new, "succeeded") >= number(old, "succeeded") || is_elastic,
            uids.iter().collect::<std::collections::HashSet<_>>().len() == uids.len(),
            indexes("completedIndexes").count_shared(&indexes("failedIndexes")) == 0,
            ["FailureTarget", "SuccessCriteriaMet"].iter().all(|kind| has(new, kind) || !has(old, kind)),
            !(has(new, "FailureTarget") && has(new, "SuccessCriteriaMet")),
            has(new, "Complete") != new["completionTime"].is_null(),
            !(has(new, "Complete") || has(new, "Failed")) || (is_idle && !new["startTime"].is_null()),
            old["startTime"].is_null() || old["startTime"] == new["startTime"] || may_restart || has(old, "Suspended"),
        ];
        assert_eq!(rules.iter().position(|holds| !holds), None, "from {old} to {new}");
    }
}
