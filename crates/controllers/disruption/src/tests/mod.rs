//! The controller on the simulated cluster.

mod counts;
mod evictions;

use std::time::Duration;

use client::{Client, Method};
use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};
use tokio::{task::JoinHandle, time::sleep};

const APPS: &str = "/apis/apps/v1/namespaces/default";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const PODS: &str = "/api/v1/namespaces/default/pods";
const WIDGETS: &str = "/apis/example.test/v1/namespaces/default/widgets";
const MOMENT: Duration = Duration::from_secs(1);

fn start(client: Client) -> JoinHandle<anyhow::Result<()>> {
    tokio::spawn(crate::start(&Context::new(client)))
}

#[derive(Clone)]
struct Rig(Cluster);

impl Rig {
    fn new() -> Self {
        Self(Cluster::new("2030-01-01T00:00:00Z".parse().unwrap()))
    }

    fn protect(&self, app: &str, mut spec: Value) {
        spec["selector"] = json!({"matchLabels": {"app": app}});
        self.0.create(BUDGETS, json!({"metadata": {"name": app}, "spec": spec})).unwrap();
    }

    /// Adds an owner of the pods of `web`, and returns its path and the `ownerReferences` that name it.
    fn add_owner(&self, kind: &str, name: &str, replicas: i32, owners: Value) -> (String, Value) {
        let (api_version, collection, selector) = match kind {
            "ReplicationController" => ("v1", PODS.replace("pods", "replicationcontrollers"), json!({"app": "web"})),
            "Widget" => ("example.test/v1", WIDGETS.into(), Value::Null),
            _ => ("apps/v1", format!("{APPS}/{}s", kind.to_lowercase()), json!({"matchLabels": {"app": "web"}})),
        };
        let spec = json!({"replicas": replicas, "selector": selector, "template": {"metadata": {}, "spec": {}}});
        let owner =
            self.0.create(&collection, json!({"metadata": {"name": name, "ownerReferences": owners}, "spec": spec}));
        let uid = &owner.unwrap()["metadata"]["uid"];
        (
            format!("{collection}/{name}"),
            json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]),
        )
    }

    fn add_pod(&self, app: &str, name: &str, owners: &Value) {
        let metadata = json!({"name": name, "labels": {"app": app}, "ownerReferences": owners});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        self.0.create(PODS, json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": status})).unwrap();
    }

    fn set_condition(&self, pod: &str, condition: Value) {
        self.0.patch(&format!("{PODS}/{pod}/status"), json!({"status": {"conditions": [condition]}})).unwrap();
    }

    fn status(&self, app: &str) -> Value {
        self.0.get(&format!("{BUDGETS}/{app}")).unwrap()["status"].take()
    }

    /// The expected, desired and healthy pods, and the allowed disruptions, a moment from now.
    async fn counts(&self, app: &str) -> [i64; 4] {
        sleep(MOMENT).await;
        let status = self.status(app);
        ["expectedPods", "desiredHealthy", "currentHealthy", "disruptionsAllowed"]
            .map(|it| status[it].as_i64().unwrap_or(-1))
    }

    /// What the API server does for an eviction before it deletes the pod.
    fn allow_eviction(&self, pod: &str) -> bool {
        let allowed = self.status("web")["disruptionsAllowed"].as_i64().unwrap_or(0);
        let status = json!({"status": {"disruptionsAllowed": allowed - 1, "disruptedPods": {pod: self.0.now()}}});
        allowed > 0 && self.0.patch(&format!("{BUDGETS}/web/status"), status).is_ok()
    }

    fn remove_pod(&self, pod: &str) {
        self.0.delete(&format!("{PODS}/{pod}"), json!({"gracePeriodSeconds": 0})).unwrap();
    }

    fn has_event(&self, reason: &str) -> bool {
        self.0.list("/api/v1/events").iter().any(|event| event["reason"] == reason)
    }
}
