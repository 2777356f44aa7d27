//! The whole controller on the simulated cluster.

mod oracle;
mod property;
mod scenarios;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use client::{WriteGate, lock};
use controller::Context;
use model::{Meta, OwnerRef};
use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};
use tokio::task::JoinHandle;

use crate::{Options, Viewer};

const GROUP: &str = "example.test";
const API_VERSION: &str = "example.test/v1";
/// Plural, kind and whether it is namespaced. A CRD defines each.
const KINDS: [(&str, &str, bool); 3] = [("maps", "Map", true), ("widgets", "Widget", true), ("hosts", "Host", false)];
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const LEDGER: &str = "/api/v1/namespaces/kube-system/configmaps/sternpost-orphaned";
const WORKERS: usize = 4;

type Request = http::Request<Bytes>;
type Rule = Box<dyn FnMut(&mut Request) -> Interception + Send>;

struct Rig {
    cluster: Cluster,
    /// Decides on each request of every collector.
    rule: Arc<Mutex<Rule>>,
    faults: Faults,
    unread_wait: Duration,
}

/// A collector, which ends when this is dropped.
struct Process {
    task: JoinHandle<anyhow::Result<()>>,
    viewer: Viewer,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Rig {
    fn new() -> Self {
        let cluster = Cluster::new(jiff::Timestamp::UNIX_EPOCH);
        cluster.add_to_discovery("v1", "configmaps", "ConfigMap", true);
        for (plural, kind, namespaced) in KINDS {
            cluster.create(CRDS, json!({"metadata": {"name": format!("{plural}.{GROUP}")}})).unwrap();
            cluster.add_to_discovery(API_VERSION, plural, kind, namespaced);
        }
        let rule: Rule = Box::new(|_| Interception::Pass);
        Self { cluster, rule: Arc::new(rule.into()), faults: Faults::default(), unread_wait: Duration::from_secs(30) }
    }

    fn intercept(&self, rule: impl FnMut(&mut Request) -> Interception + Send + 'static) {
        *lock(&self.rule) = Box::new(rule);
    }

    fn start(&self, gate: &WriteGate, seed: u64) -> Process {
        let (rule, viewer) = (self.rule.clone(), Viewer::default());
        let client = self.cluster.intercepted_client(self.faults, seed, move |request| lock(&rule)(request));
        let options = Options {
            concurrent_gc_syncs: WORKERS.try_into().unwrap(),
            gc_orphan_wait: self.unread_wait,
            enable_garbage_collector: true,
            viewer: viewer.clone(),
        };
        Process { task: tokio::spawn(crate::start(&Context::new(client).for_controller(gate), &options)), viewer }
    }
}

fn path(kind: usize, object: &Meta) -> String {
    let namespace = if KINDS[kind].2 { format!("namespaces/{}/", object.namespace) } else { String::new() };
    format!("/apis/{API_VERSION}/{namespace}{}/{}", KINDS[kind].0, object.name)
}

fn reference_to(kind: usize, object: &Meta) -> OwnerRef {
    let (api_version, kind, name, uid) =
        (API_VERSION.into(), KINDS[kind].1.into(), object.name.clone(), object.uid.clone());
    OwnerRef { api_version, kind, name, uid, controller: false, block_owner_deletion: true }
}

fn to_json(object: &Meta) -> Value {
    let owners = object.owners.iter().map(|it| {
        let OwnerRef { api_version, kind, name, uid, block_owner_deletion: blocks, .. } = it;
        json!({"apiVersion": **api_version, "kind": **kind, "name": name, "uid": uid, "blockOwnerDeletion": blocks})
    });
    let finalizers: Vec<_> = object.finalizers.iter().map(|name| name.as_str()).collect();
    json!({"metadata": {
        "namespace": *object.namespace, "name": object.name, "uid": object.uid,
        "ownerReferences": owners.collect::<Value>(), "finalizers": finalizers,
    }})
}

/// Whether this reads or writes one of the [`KINDS`]' objects, and not a collection.
fn names_object(request: &Request) -> bool {
    request.uri().path().rsplit('/').nth(1).is_some_and(|plural| KINDS.iter().any(|kind| kind.0 == plural))
}
