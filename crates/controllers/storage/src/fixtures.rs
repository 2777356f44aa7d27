//! What the tests on the simulated cluster share.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use client::{WriteGate, lock};
use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};
use tokio::task::JoinHandle;

use crate::binder::BinderOptions;

pub(crate) const VOLUMES: &str = "/api/v1/persistentvolumes";
pub(crate) const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";

pub(crate) const FAULTS: Faults = Faults {
    watch_lag: Duration::from_secs(5),
    latency: Duration::from_millis(200),
    failed_writes: 0.1,
    lost_replies: 0.1,
};

pub(crate) trait Work: Future<Output = anyhow::Result<()>> + Send + 'static {}
impl<F: Future<Output = anyhow::Result<()>> + Send + 'static> Work for F {}

pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    /// The path below `/api/v1` whose requests are refused. That of a resource stalls its watch.
    stalled: Arc<Mutex<Option<&'static str>>>,
    /// Those of the controllers, as `METHOD PATH`, without watches and events.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self { cluster: Cluster::new(jiff::Timestamp::UNIX_EPOCH), stalled: Arc::default(), requests: Arc::default() }
    }

    pub(crate) fn context(&self, faults: Faults, seed: u64) -> Context {
        let (stalled, requests) = (self.stalled.clone(), self.requests.clone());
        Context::new(self.cluster.intercepted_client(faults, seed, move |request| {
            let (path, is_watch) =
                (request.uri().path(), request.uri().query().is_some_and(|it| it.contains("watch=")));
            if !is_watch && !path.contains("/events") && !path.contains("/leases") {
                lock(&requests).push(format!("{} {path}", request.method()));
            }
            let is_stalled = lock(&stalled).is_some_and(|resource| path == format!("/api/v1/{resource}"));
            if is_stalled { Interception::Refuse(503, "ServiceUnavailable") } else { Interception::Pass }
        }))
    }

    pub(crate) fn run<W: Work>(&self, start: impl Fn(&Context) -> W) -> JoinHandle<anyhow::Result<()>> {
        tokio::spawn(start(&self.context(Faults::default(), 0)))
    }

    /// The shadow sees each change before the leader can answer it.
    pub(crate) async fn run_with_shadow<W: Work>(&self, start: impl Fn(&Context) -> W) {
        tokio::spawn(start(&Context::new(self.cluster.client()).for_controller(&WriteGate::shadow())));
        tokio::spawn(start(&self.context(Faults { latency: Duration::from_millis(50), ..Faults::default() }, 1)));
        settle().await;
    }

    pub(crate) fn stall(&self, resource: Option<&'static str>) {
        *lock(&self.stalled) = resource;
    }

    /// Those since the last call.
    pub(crate) fn requests(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.requests))
    }

    pub(crate) fn add(&self, collection: &str, object: Value) -> Value {
        self.cluster.create(collection, object).unwrap()
    }

    /// Null if it is gone.
    pub(crate) fn get(&self, collection: &str, name: &str) -> Value {
        self.cluster.get(&format!("{collection}/{name}")).unwrap_or_default()
    }

    pub(crate) fn phase(&self, collection: &str, name: &str) -> Value {
        self.get(collection, name)["status"]["phase"].take()
    }

    pub(crate) fn patch(&self, collection: &str, name: &str, patch: Value) {
        self.cluster.patch(&format!("{collection}/{name}"), patch).unwrap();
    }

    pub(crate) fn delete(&self, collection: &str, name: &str) {
        self.cluster.delete(&format!("{collection}/{name}"), json!({})).unwrap();
    }

    pub(crate) fn force_delete(&self, collection: &str, name: &str) {
        self.cluster.delete(&format!("{collection}/{name}"), json!({"gracePeriodSeconds": 0})).unwrap();
    }

    /// Of the events about objects of this name, sorted.
    pub(crate) fn reasons(&self, name: &str) -> Vec<String> {
        let events = self.cluster.list("/api/v1/events");
        let about = events.iter().filter(|event| event["involvedObject"]["name"] == name);
        let mut reasons: Vec<_> = about.map(|event| event["reason"].as_str().unwrap().to_owned()).collect();
        reasons.sort();
        reasons.dedup();
        reasons
    }
}

pub(crate) fn binder(context: &Context) -> impl Work + use<> {
    BinderOptions { enable_dynamic_provisioning: true }.start(context)
}

pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_secs(120)).await;
}

/// The controller's shadow sees the cluster agree with it, and nothing else.
pub(crate) async fn assert_shadow_agrees(controller: &str) {
    tokio::time::sleep(Duration::from_secs(600)).await;
    let (metrics, label) = (metrics::encode(), format!(r#"controller="{controller}""#));
    let series = metrics.lines().filter(|it| it.contains("shadow") && it.contains(&label) && !it.ends_with(" 0"));
    let series: Vec<_> = series.collect();
    assert!(series.iter().any(|line| line.contains(r#""agreed""#)), "{series:?}");
    assert!(!series.iter().any(|line| line.contains("disagreed") || line.contains("overdue")), "{series:?}");
}

/// Merges maps. A null removes.
pub(crate) fn with(mut object: Value, changes: Value) -> Value {
    let (Some(fields), Some(changed)) = (object.as_object_mut(), changes.as_object()) else { return changes };
    for (name, change) in changed {
        let old = fields.remove(name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name.clone(), with(old, change.clone()));
        }
    }
    object
}

pub(crate) fn volume(name: &str, gibibytes: u32) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": format!("{gibibytes}Gi")},
        "csi": {"driver": "csi.example.test", "volumeHandle": name},
    }})
}

pub(crate) fn claim(name: &str, gibibytes: u32) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": format!("{gibibytes}Gi")}},
    }})
}

pub(crate) fn ephemeral_pod(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"use": "scratch"}}, "spec": {"novel": 1}});
    let volumes = json!([{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]);
    json!({"metadata": {"name": name}, "spec": {"nodeName": "a", "volumes": volumes}})
}
