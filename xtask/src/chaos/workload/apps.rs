//! A Deployment and a StatefulSet that keep changing, and Jobs that keep coming.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, is_deleting, items, object, text};

use super::fixtures::weightless_pod;
use super::{Workload, namespaced};
use crate::chaos::check::MAX_REPLICAS;
use crate::chaos::world::{DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS, VERSION, World, has_ended, is_owned_by_a};

const DEPLOYMENT: &str = "api";
const STATEFUL_SET: &str = "db";
/// Few, so that many a rollout returns to an earlier revision.
const VERSIONS: [&str; 4] = ["1", "2", "3", "4"];

/// Only its controllers remove its pods, so every loss of availability is theirs. A gate makes each slow to start.
pub(super) fn deployment() -> Value {
    let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}});
    workload("Deployment", DEPLOYMENT, json!({"schedulingGates": [{"name": "example.test/slow"}]}))
        .spec(json!({"strategy": strategy, "revisionHistoryLimit": 1}))
}

pub(super) fn stateful_set() -> Value {
    workload("StatefulSet", STATEFUL_SET, json!({"terminationGracePeriodSeconds": 30}))
}

fn workload(kind: &str, name: &str, pod_spec: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": weightless_pod(name).spec(pod_spec)["spec"]});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": template});
    namespaced(object("apps/v1", kind, name)).spec(spec)
}

impl Workload<'_> {
    pub(super) async fn disturb_apps(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let rollout = json!({"spec": {"template": json!({}).annotation(VERSION, rng.choice(VERSIONS)?)}});
        let set = world.get(STATEFUL_SETS, STATEFUL_SET)?;
        match rng.u8(..12) {
            0 | 1 => self.edit(world.get(DEPLOYMENTS, DEPLOYMENT)?, rollout).await,
            2 => self.edit(set, rollout).await,
            3 => self.edit(set, json!({"spec": {"replicas": rng.usize(1..=MAX_REPLICAS)}})).await,
            4 | 5 => {
                let pods = world.all(PODS).filter(|pod| is_owned_by_a(pod, "StatefulSet"));
                self.delete(rng.choice(Vec::from_iter(pods))?, json!({})).await;
                None
            }
            _ => self.disturb_job(world, rng).await,
        }
    }

    /// Starts a Job, or ends one of its pods early.
    async fn disturb_job(&self, world: &World, rng: &mut Rng) -> Option<Value> {
        let name = format!("batch-{}", rng.usize(..2));
        let Some(job) = world.get(JOBS, &name) else {
            let template = json!({"spec": weightless_pod(&name)["spec"]});
            let spec = json!({"completions": 4, "parallelism": 2, "ttlSecondsAfterFinished": 1, "template": template});
            return self.create(namespaced(objects::job(&name)).spec(spec)).await;
        };
        let pods = Vec::from_iter(world.dependents(PODS, job));
        // Each failure doubles the wait for the next pod, which starts at ten seconds.
        let has_failed = job["status"]["failed"].is_number()
            || job["status"]["uncountedTerminatedPods"]["failed"].is_array()
            || pods.iter().any(|pod| is_deleting(pod) || pod["status"]["phase"] == "Failed");
        let pod = rng.choice(pods).filter(|pod| !has_failed && !has_ended(pod))?;
        match rng.u8(..6) {
            0 => self.force_delete(pod).await,
            1 => return self.edit(pod, json!({"status": {"phase": "Failed"}})).await,
            _ => {}
        }
        None
    }

    /// Within two seconds of its creation, a gated pod may start and a Job's pod succeeds.
    pub(super) async fn advance_pods(&self, world: &World) {
        let before = Timestamp::now() - SignedDuration::from_millis(1500);
        let is_due = |pod: &&Value| text(&pod["metadata"]["creationTimestamp"]).parse().is_ok_and(|it| before > it);
        for pod in world.all(PODS).filter(is_due) {
            if !items(&pod["spec"]["schedulingGates"]).is_empty() {
                self.edit(pod, json!({"spec": {"schedulingGates": null}})).await;
            } else if is_owned_by_a(pod, "Job") && pod["status"]["phase"] == "Running" {
                self.edit(pod, json!({"status": {"phase": "Succeeded"}})).await;
            }
        }
    }
}
