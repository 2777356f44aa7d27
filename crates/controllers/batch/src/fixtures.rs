//! What the tests of both controllers share.

use std::time::Duration;

use client::WriteGate;
use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults};

pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";
pub(crate) const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

pub(crate) const FAULTS: Faults = Faults {
    watch_lag: Duration::from_secs(3),
    latency: Duration::from_millis(300),
    failed_writes: 0.15,
    lost_replies: 0.15,
};

/// It is a Tuesday.
pub(crate) fn cluster() -> Cluster {
    Cluster::new("2030-01-01T00:00:00Z".parse().unwrap())
}

pub(crate) fn context(cluster: &Cluster, faults: Faults, seed: u64) -> Context {
    Context::new(cluster.faulty_client(faults, seed))
}

pub(crate) fn shadow_context(cluster: &Cluster) -> Context {
    Context::new(cluster.client()).for_controller(&WriteGate::shadow())
}

/// The shadow has agreed with something, and has nothing that it disagrees with or still expects.
pub(crate) fn assert_shadow_agrees(controller: &str) {
    let metrics = metrics::encode();
    let is_zero = |label: &str| metrics.contains(&format!("{{controller=\"{controller}\",{label}}} 0\n"));
    assert!(
        [r#"result="disagreed""#, r#"state="overdue""#, r#"state="waiting""#].into_iter().all(is_zero),
        "{metrics}"
    );
    assert!(!is_zero(r#"result="agreed""#), "{metrics}");
}

pub(crate) async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// With the fields of `more` in place of its own.
pub(crate) fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// The objects of a resource as they were created, in that order.
pub(crate) fn created(cluster: &Cluster, resource: &str) -> Vec<Value> {
    let creations = cluster.history().into_iter().filter(|change| change.resource == resource && change.old.is_none());
    creations.map(|change| json!(change.new)).collect()
}

/// How often an event with this reason has been recorded.
pub(crate) fn events(cluster: &Cluster, reason: &str) -> u64 {
    let events = cluster.list("/api/v1/namespaces/default/events");
    events.iter().filter(|event| event["reason"] == reason).map(|event| event["count"].as_u64().unwrap()).sum()
}
