//! The controller on the simulated cluster: its rules, one history each, and a seeded property test.

mod attach;
mod attempts;
mod bench;
mod detach;
mod network;
mod other_writers;
mod property;
mod recovery;
mod registration;
mod replace;
mod resolve;
mod stock_twin;
mod world;

use crate::Options;
use crate::identity::VolumeOnNode;
use bench::Bench;
use client::{Client, WriteGate};
use controller::Context;
use network::{Fate, Network};
use serde_json::{Value, json};
use simulator::Cluster;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

const NODES: &str = "/api/v1/nodes";
const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const ISCSI: &str = "kubernetes.io/iscsi/10.0.0.1:3260:iqn.2001-04.test:disk:2";
const NOTHING: [&str; 0] = [];
const DETACH_FROM_A: [&str; 3] = ["read a", "list 0 on a if unchanged", "delete on a"];
const REFUSED: Fate = Fate::Refused(403, "Forbidden");
const LOST: Fate = Fate::Lost(None);

thread_local! {
    /// Whether the controller remembers no pod, volume or deleted node. Each test has a thread of its own.
    pub(crate) static IS_EMPTY: Cell<bool> = const { Cell::new(true) };
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

struct LogWriter;

impl std::io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.push_str(&String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// What follows `marker` in each line that has been logged since the last call.
fn logged(marker: &str) -> Vec<String> {
    LOG.take().lines().filter_map(|line| Some(line.split_once(marker)?.1.to_owned())).collect()
}

fn new_cluster() -> Cluster {
    let targets = ["attach_detach::metrics", "shadow", "controller::stock_twin"].map(|target| (target, Level::DEBUG));
    let log = tracing_subscriber::fmt::layer().without_time().with_writer(|| LogWriter);
    _ = tracing_subscriber::registry().with(Targets::from_iter(targets)).with(log).try_init();
    Cluster::new("2030-01-01T00:00:00Z".parse().unwrap())
}

fn start(network: &Network, gate: &WriteGate, options: &Options) -> JoinHandle<anyhow::Result<()>> {
    let client = Client::in_memory(Arc::new(network.clone())).with_gate(gate.clone());
    tokio::spawn(crate::start(&Context::new(client).for_controller(gate), options, "kube-system"))
}

fn unique(handle: &str) -> String {
    format!("kubernetes.io/csi/d.test^{handle}")
}

fn attachment_name(volume: &str, node: &str) -> String {
    VolumeOnNode::of_volume(volume, &node.into()).attachment_name().to_string()
}

fn csi(handle: &str) -> Value {
    json!({"csi": {"driver": "d.test", "volumeHandle": handle}})
}

fn iscsi() -> Value {
    json!({"iscsi": {"targetPortal": "10.0.0.1:3260", "iqn": "iqn.2001-04.test:disk", "lun": 2}})
}

fn ready(is_ready: bool) -> Value {
    json!({"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]})
}

fn out_of_service(is_so: bool) -> Value {
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "PreferNoSchedule"});
    json!({"spec": {"taints": is_so.then_some([taint])}})
}

fn managed(is_so: bool) -> Value {
    json!({"metadata": {"annotations": {model::Node::ATTACH_ANNOTATION: is_so.then_some("true")}}})
}

fn register(cluster: &Cluster, name: &str) {
    let mut node = managed(true);
    (node["metadata"]["name"], node["status"]) = (name.into(), ready(true));
    cluster.create(NODES, node).unwrap();
}

/// `path` is a name, or `namespace/name`. Returns the collection and the name.
fn locate<'a>(plural: &str, path: &'a str) -> (String, &'a str) {
    let (namespace, name) = path.split_once('/').unwrap_or(("default", path));
    (format!("/api/v1/namespaces/{namespace}/{plural}"), name)
}

fn claim_of(name: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": name}})
}

fn add_pod(cluster: &Cluster, path: &str, node: &str, mut volume: Value) -> Value {
    let (pods, name) = locate("pods", path);
    volume["name"] = "data".into();
    cluster.create(&pods, json!({"metadata": {"name": name}, "spec": {"nodeName": node, "volumes": [volume]}})).unwrap()
}

fn delete_pod(cluster: &Cluster, path: &str) {
    let (pods, name) = locate("pods", path);
    cluster.delete(&format!("{pods}/{name}"), json!({"gracePeriodSeconds": 0})).unwrap();
}

/// Makes a claim and a volume, bound to each other and both called as in `path`.
fn bind(cluster: &Cluster, path: &str, mode: &str, mut source: Value) {
    let (claims, name) = locate("persistentvolumeclaims", path);
    let claim = json!({"metadata": {"name": name}, "spec": {"volumeName": name}, "status": {"phase": "Bound"}});
    let claim = cluster.create(&claims, claim).unwrap()["metadata"].take();
    source["accessModes"] = json!([mode]);
    source["claimRef"] = json!({"namespace": claim["namespace"], "name": name, "uid": claim["uid"]});
    cluster.create(VOLUMES, json!({"metadata": {"name": name}, "spec": source})).unwrap();
}
