//! The nodes and pods that the workloads are made of, and the ways to pace and await them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use serde_json::{Value, json};
use testbed::objects::{self, Edit};
use testbed::{Api, paths};

use super::LONGEST_RUN;
use super::subject::Running;

pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const ZONES: usize = 3;
const SERVICES: usize = 200;
/// Each request in flight takes a connection, and a server that lags would drown in handshakes.
const MAX_IN_FLIGHT: usize = 16;
/// Pods that were there before go here, and those being measured in `default`.
const RESIDENTS: &str = "kube-public";

pub(super) fn node_name(index: usize) -> String {
    format!("n{index}")
}

/// A pod with the settings of an ordinary service, since what is not read still has to be received.
pub(super) fn pod(name: &str, millicores: usize, mib: usize) -> Value {
    let probe = json!({"httpGet": {"path": "/ready", "port": "http"}});
    let variables = (0..10).map(|index| json!({"name": format!("OPTION_{index}"), "value": "a typical setting"}));
    let container = objects::container("app", json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")}))
        .with(json!({
            "env": Value::from_iter(variables),
            "ports": [{"name": "http", "containerPort": 8080}],
            "readinessProbe": probe,
            "livenessProbe": probe,
            "volumeMounts": [{"name": "settings", "mountPath": "/settings"}],
        }));
    objects::pod(name)
        .spec(json!({"containers": [container], "volumes": [{"name": "settings", "configMap": {"name": "web"}}]}))
}

/// A node of four CPUs. It has the TTL for a cluster of `nodes` already, so that no subject has to write it.
pub(super) fn node(name: &str, index: usize, nodes: usize) -> Value {
    let ttl = match nodes {
        0..=100 => "0",
        101..=500 => "15",
        501..=1000 => "30",
        1001..=2000 => "60",
        _ => "300",
    };
    objects::node(name).label(ZONE, &format!("z{}", index % ZONES)).annotation("node.alpha.kubernetes.io/ttl", ttl)
}

pub(super) async fn add_nodes(api: &Api, nodes: usize) {
    api.create_all(paths::NODES, (0..nodes).map(|index| node(&node_name(index), index, nodes))).await;
}

/// Nodes that each run pods of the given sizes. Those have the labels and owners of 200 services.
pub(super) async fn populate(api: &Api, nodes: usize, residents: &[usize]) {
    add_nodes(api, nodes).await;
    let replica_set = |index| objects::deployment(&format!("service-{index}"), 0).with(json!({"kind": "ReplicaSet"}));
    let replica_sets = paths::namespaced("apps/v1", RESIDENTS, "replicasets");
    let owners = api.create_all(&replica_sets, (0..SERVICES).map(replica_set)).await;
    for (slot, millicores) in residents.iter().enumerate() {
        let resident = |index: usize| {
            let service = (index + slot) % SERVICES;
            (pod(&format!("r{slot}-{index}"), *millicores, 500).on_node(&node_name(index)))
                .label("app", objects::name(&owners[service]))
                .label("pod-template-hash", &format!("{service:010x}"))
                .owners([objects::controller(&owners[service])])
        };
        api.create_all(&paths::pods(RESIDENTS), (0..nodes).map(resident)).await;
    }
}

/// Starts `work` on a fixed schedule. Returns when each was due, so that a late start counts as latency.
pub(super) async fn at_a_steady_rate(count: usize, interval: Duration, work: impl AsyncFn(usize)) -> Vec<Instant> {
    let (started, work) = (Instant::now(), &work);
    let tick = |index: usize| async move {
        let due = started + interval * index as u32;
        tokio::time::sleep_until(due.into()).await;
        work(index).await;
        due
    };
    futures::stream::iter(0..count).map(tick).buffered(MAX_IN_FLIGHT).collect().await
}

pub(super) async fn until(running: &Running, what: &str, check: impl AsyncFn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !check().await {
        running.assert_running();
        ensure!(started.elapsed() < LONGEST_RUN, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// Waits until a list has `count` items and each is done. It asks once a second, so that asking stays cheap.
pub(super) async fn until_each(
    api: &Api,
    running: &Running,
    list: &str,
    count: usize,
    is_done: impl Fn(&Value) -> bool,
) -> Result<()> {
    until(running, &format!("{count} of {list} are done"), async || {
        let items = api.list(list).await;
        let is_done = items.len() == count && items.iter().all(&is_done);
        tokio::time::sleep(Duration::from_millis(if is_done { 0 } else { 900 })).await;
        is_done
    })
    .await
}

/// Waits until a list is empty. Asking for one item keeps the asking cheap beside what is measured.
pub(super) async fn until_none(api: &Api, running: &Running, list: &str) -> Result<()> {
    until(running, &format!("{list} is empty"), async || api.list(&format!("{list}&limit=1")).await.is_empty()).await
}

/// Waits until the collector has deleted an object whose owner is gone, which it does once it has read the cluster.
pub(super) async fn until_collecting(api: &Api, running: &Running) -> Result<()> {
    let maps = paths::config_maps("default");
    let owner = objects::owner(&api.create(&maps, objects::config_map("probe")).await);
    api.create(&maps, objects::config_map("proof").owners([owner])).await;
    api.delete(&format!("{maps}/probe")).await;
    until(running, "the collector works", async || !api.exists(&format!("{maps}/proof")).await).await
}

pub(super) async fn until_all_bound(api: &Api, running: &Running) -> Result<()> {
    until_none(api, running, &format!("{}?fieldSelector=spec.nodeName%3D", paths::pods("default"))).await
}
