//! The controller on the simulated cluster. A metrics API there is a resource like any other.

mod faults;
mod metrics;
mod pacing;
mod zero;

use std::time::Duration;

use clap::{Args, Command, FromArgMatches};
use client::{Client, Method};
use controller::Context;
use features::Features;
use jiff::SignedDuration;
use serde_json::{Value, json};
use simulator::Cluster;
use tokio::{task::JoinHandle, time::sleep};

use crate::Options;

const AUTOSCALERS: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const PODS: &str = "/api/v1/namespaces/default/pods";
const POD_METRICS: &str = "/apis/metrics.k8s.io/v1beta1/namespaces/default/pods";
const QUEUE: &str = "/apis/external.metrics.k8s.io/v1beta1/namespaces/default/queue";
const PERIOD: Duration = Duration::from_secs(15);
const MOMENT: Duration = Duration::from_secs(1);
const NO_WINDOW: &str = "--horizontal-pod-autoscaler-downscale-stabilization=0s";

type Running = JoinHandle<anyhow::Result<()>>;

fn options(flags: &[&str]) -> Result<Options, clap::Error> {
    let command = Options::augment_args(Command::new("test").no_binary_name(true));
    Options::from_arg_matches(&command.try_get_matches_from(flags)?)
}

fn start(client: Client, flags: &[&str]) -> Running {
    start_with(Features::default(), client, flags)
}

fn start_with(features: Features, client: Client, flags: &[&str]) -> Running {
    tokio::spawn(options(flags).unwrap().start(&Context::new(client), features))
}

fn cpu(percent: i32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

/// Ten of the queue for each replica.
fn queue() -> Value {
    json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "10"}}})
}

struct Rig(Cluster);

impl Rig {
    fn new() -> Self {
        let cluster = Cluster::new("2030-01-01T00:00:00Z".parse().unwrap());
        cluster.add_to_discovery("apps/v1", "deployments", "Deployment", true);
        Self(cluster)
    }

    /// A Deployment without pods, and its autoscaler. `spec` is merged into that of the autoscaler.
    fn autoscale(&self, app: &str, replicas: i32, spec: Value) {
        let deployment = json!({"replicas": replicas, "selector": {"matchLabels": {"app": app}}});
        let status = json!({"replicas": replicas});
        self.0.create(DEPLOYMENTS, json!({"metadata": {"name": app}, "spec": deployment, "status": status})).unwrap();
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": app});
        let bounds = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 100});
        self.0.create(AUTOSCALERS, json!({"metadata": {"name": app}, "spec": bounds})).unwrap();
        self.respecify(app, spec);
    }

    fn respecify(&self, app: &str, spec: Value) {
        self.0.patch(&format!("{AUTOSCALERS}/{app}"), json!({"spec": spec})).unwrap();
    }

    fn ago(&self, seconds: i64) -> String {
        (self.0.now() - SignedDuration::from_secs(seconds)).to_string()
    }

    /// A pod of `web` that requests 100m, and has long been ready unless `changes` say otherwise.
    fn add_pod(&self, name: &str, usage: Option<&str>, changes: Value) {
        let metadata = json!({"name": name, "labels": {"app": "web"}});
        let spec = json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}]});
        let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": self.ago(3600)}]);
        let status = json!({"phase": "Running", "startTime": self.ago(3600), "conditions": conditions});
        self.0.create(PODS, json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        for subresource in ["", "/status"] {
            self.0.patch(&format!("{PODS}/{name}{subresource}"), changes.clone()).unwrap();
        }
        if let Some(usage) = usage {
            let containers = json!([{"name": "app", "usage": {"cpu": usage, "memory": "2Mi"}}]);
            let sample =
                json!({"metadata": metadata, "timestamp": self.ago(0), "window": "30s", "containers": containers});
            self.0.create(POD_METRICS, sample).unwrap();
        }
    }

    fn set_queue(&self, value: impl Into<Value>) {
        let series = json!({"metadata": {"name": "only", "namespace": "default"}, "value": value.into()});
        let _ = self.0.create(QUEUE, series.clone());
        self.0.request(Method::PUT, &format!("{QUEUE}/only"), series).unwrap();
    }

    fn replicas(&self, app: &str) -> i64 {
        self.0.get(&format!("{DEPLOYMENTS}/{app}")).unwrap()["spec"]["replicas"].as_i64().unwrap()
    }

    fn status(&self, app: &str) -> Value {
        self.0.get(&format!("{AUTOSCALERS}/{app}")).unwrap()["status"].take()
    }

    /// As `True Reason`.
    fn condition(&self, app: &str, kind: &str) -> String {
        let status = self.status(app);
        let condition = status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == kind);
        condition.map_or_else(String::new, |it| {
            format!("{} {}", it["status"].as_str().unwrap(), it["reason"].as_str().unwrap())
        })
    }

    fn has_event(&self, reason: &str) -> bool {
        self.0.list("/api/v1/events").iter().any(|event| event["reason"] == reason)
    }

    /// Runs a controller for one sync, and returns the replicas of `web`.
    async fn sync_once(&self, flags: &[&str]) -> i64 {
        let running = start(self.0.client(), flags);
        sleep(5 * MOMENT).await;
        running.abort();
        self.replicas("web")
    }
}
