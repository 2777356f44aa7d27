//! A simulated cluster with kubelets that renew their Leases.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use clap::{Args, Command, FromArgMatches};
use client::{WriteGate, lock};
use controller::Context;
use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub(crate) const UNRELIABLE: Faults = Faults {
    watch_lag: Duration::from_secs(3),
    latency: Duration::from_millis(100),
    failed_writes: 0.1,
    lost_replies: 0.1,
};
/// Watches stay open, and deliver nothing.
pub(crate) const STALLED: Faults = Faults {
    watch_lag: Duration::from_secs(10_000_000),
    latency: Duration::ZERO,
    failed_writes: 0.0,
    lost_replies: 0.0,
};

pub(crate) async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub(crate) fn options<O: Args + FromArgMatches>(flags: &str) -> O {
    let command = O::augment_args(Command::new("test").no_binary_name(true));
    O::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace()).unwrap()).unwrap()
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// The controller's shadow has seen the cluster agree with it, and nothing else.
pub(crate) fn assert_shadow_agreed(controller: &str) {
    let (metrics, label) = (metrics::encode(), format!(r#"controller="{controller}""#));
    let is_counted = |line: &&str| line.contains("shadow") && line.contains(&label) && !line.ends_with(" 0");
    let series: Vec<_> = metrics.lines().filter(is_counted).collect();
    assert!(series.iter().any(|line| line.contains(r#""agreed""#)), "{series:?}");
    assert!(!series.iter().any(|line| line.contains("disagreed") || line.contains("overdue")), "{series:?}");
}

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) cluster: Cluster,
    alive: Arc<Mutex<BTreeSet<String>>>,
    /// Requests whose target has this in it meet that fate.
    cut: Arc<Mutex<Option<(&'static str, Interception)>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let cluster = Cluster::new(jiff::Timestamp::from_second(1_000_000).unwrap());
        Self { cluster, alive: Arc::default(), cut: Arc::default(), requests: Arc::default() }
    }

    pub(crate) fn context(&self) -> Context {
        self.faulty_context(Faults { latency: Duration::from_millis(20), ..Faults::default() }, 0)
    }

    pub(crate) fn faulty_context(&self, faults: Faults, seed: u64) -> Context {
        let (cut, requests) = (self.cut.clone(), self.requests.clone());
        Context::new(self.cluster.intercepted_client(faults, seed, move |request| {
            let line = format!("{} {}", request.method(), request.uri());
            let fate = lock(&cut).filter(|(part, _)| line.contains(part)).map_or(Interception::Pass, |(_, fate)| fate);
            if !line.contains("watch=") && !line.contains("/events") {
                lock(&requests).push(line);
            }
            fate
        }))
    }

    pub(crate) fn shadow(&self) -> Context {
        Context::new(self.cluster.client()).for_controller(&WriteGate::shadow())
    }

    pub(crate) fn cut(&self, cut: Option<(&'static str, Interception)>) {
        *lock(&self.cut) = cut;
    }

    /// Those since the last call, without watches and events.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.requests))
    }

    /// A ready node, in the zone that its first letter names.
    pub(crate) fn add_node(&self, name: &str) {
        let metadata = json!({"name": name, "labels": {"topology.kubernetes.io/zone": name[..1]}});
        self.cluster.create(NODES, json!({"metadata": metadata, "spec": {}})).unwrap();
        self.report(name, "Ready", "True");
    }

    /// Nodes with a pod of the same name. Each renews its Lease every 10 s, at a moment of its own.
    pub(crate) fn add_kubelets(&self, names: &str) {
        for (index, name) in names.split(' ').map(String::from).enumerate() {
            self.add_node(&name);
            self.add_pod(&name, &name, json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}]));
            self.cluster.create(LEASES, json!({"metadata": {"name": name}})).unwrap();
            lock(&self.alive).insert(name.clone());
            let rig = self.clone();
            tokio::spawn(async move {
                pass(index as u64 % 10).await;
                loop {
                    if lock(&rig.alive).contains(&name) {
                        let renewal = json!({"spec": {"renewTime": rig.cluster.now()}});
                        rig.cluster.patch(&format!("{LEASES}/{name}"), renewal).unwrap();
                    }
                    pass(10).await;
                }
            });
        }
    }

    pub(crate) fn silence(&self, names: &str) {
        names.split(' ').for_each(|name| _ = lock(&self.alive).remove(name));
    }

    pub(crate) fn revive(&self, name: &str) {
        lock(&self.alive).insert(name.into());
        self.report(name, "Ready", "True");
    }

    pub(crate) fn report(&self, node: &str, kind: &str, status: &str) {
        let condition = json!({"type": kind, "status": status, "lastHeartbeatTime": self.cluster.now()});
        self.cluster.patch(&format!("{NODES}/{node}/status"), json!({"status": {"conditions": [condition]}})).unwrap();
    }

    pub(crate) fn patch_node(&self, name: &str, patch: Value) {
        self.cluster.patch(&format!("{NODES}/{name}"), patch).unwrap();
    }

    pub(crate) fn node(&self, name: &str) -> Value {
        self.cluster.get(&format!("{NODES}/{name}")).unwrap()
    }

    pub(crate) fn delete_node(&self, name: &str) {
        self.cluster.delete(&format!("{NODES}/{name}"), json!({})).unwrap();
    }

    pub(crate) fn add_pod(&self, name: &str, node: &str, tolerations: Value) {
        let spec = json!({"nodeName": node, "tolerations": tolerations});
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        self.cluster.create(PODS, json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap();
    }

    /// `path` is the pod's name, and perhaps a subresource.
    pub(crate) fn patch_pod(&self, path: &str, patch: Value) {
        self.cluster.patch(&format!("{PODS}/{path}"), patch).unwrap();
    }

    pub(crate) fn pod(&self, name: &str) -> Value {
        self.cluster.get(&format!("{PODS}/{name}")).unwrap()
    }

    /// The names of the objects that match, with spaces between them.
    pub(crate) fn names(&self, collection: &str, matches: impl Fn(&Value) -> bool) -> String {
        let objects = self.cluster.list(collection);
        Vec::from_iter(objects.iter().filter(|it| matches(it)).filter_map(|it| it["metadata"]["name"].as_str()))
            .join(" ")
    }

    pub(crate) fn evicted(&self) -> String {
        self.names(PODS, |pod| !pod["metadata"]["deletionTimestamp"].is_null())
    }

    pub(crate) fn events(&self, reason: &str) -> Vec<String> {
        let events = self.cluster.list("/api/v1/events");
        events.iter().filter(|it| it["reason"] == reason).map(|it| it["message"].as_str().unwrap().into()).collect()
    }
}
