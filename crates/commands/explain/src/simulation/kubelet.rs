//! Plays the kubelets: a pod is ready as soon as it has its disks, and stops as soon as it is deleted.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use client::lock;
use model::{Pod, Text, Uid};
use serde_json::{Value, json};

use super::defaults::running;
use super::index::claims_of;
use super::key::{Key, LEASES, PODS, VOLUMES};
use super::{NODE_GRACE, Simulation};
use crate::cluster::Snapshot;
use crate::json::{items, merge, text};

pub(super) struct Kubelets {
    /// The nodes whose kubelets do nothing.
    dead: HashSet<Text>,
    /// The other nodes that are loaded.
    living: Arc<Mutex<BTreeSet<Text>>>,
    /// The pods that this simulation has started on each claim, and their nodes.
    users: HashMap<Key, Vec<(Arc<Pod>, Text)>>,
    /// The pods whose disks are attached elsewhere, and their nodes.
    waiting: Vec<(Arc<Pod>, Text)>,
    has_stopped_a_pod: bool,
}

impl Kubelets {
    pub(super) fn new(snapshot: &Snapshot) -> Self {
        let dead = snapshot.nodes.iter().filter(|node| node.has_taint("node.kubernetes.io/unreachable"));
        let dead = dead.map(|node| node.name.clone()).collect();
        Self { dead, living: Arc::default(), users: HashMap::new(), waiting: Vec::new(), has_stopped_a_pod: false }
    }
}

impl Simulation<'_> {
    pub(super) fn start_kubelet(&self, node: &Text) {
        if !self.is_dead(node) {
            lock(&self.kubelets.living).insert(node.clone());
        }
    }

    /// From now on, the kubelets of loaded nodes renew their Leases.
    pub(crate) fn start_heartbeats(&self) {
        let (cluster, living) = (self.cluster.clone(), self.kubelets.living.clone());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(NODE_GRACE / 2).await;
                let now = cluster.now().strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
                for node in &*lock(&living) {
                    let key = Key::new(LEASES, "kube-node-lease", node);
                    let metadata = json!({"namespace": key.namespace, "name": node, "uid": node});
                    let lease = json!({"metadata": metadata, "spec": {"renewTime": now}});
                    cluster.load(&key.path(), lease.to_string().as_bytes());
                }
            }
        });
    }

    pub(crate) fn power_off(&mut self, node: &Text) {
        lock(&self.kubelets.living).remove(node);
        self.kubelets.dead.insert(node.clone());
    }

    pub(crate) fn is_dead(&self, node: &Text) -> bool {
        self.kubelets.dead.contains(node)
    }

    /// The pods that have a node and cannot start.
    pub(crate) fn stuck_pods(&self) -> HashSet<Uid> {
        self.kubelets.waiting.iter().map(|(pod, _)| pod.meta.uid.clone()).collect()
    }

    /// Which of its disks would keep the pod from starting on `node`, or with `None` on a node that has none of them.
    pub(crate) fn disk_in_use(&self, pod: &Pod, node: Option<&Text>) -> Option<String> {
        let (claim, holder) = self.attached_elsewhere(pod, node).find(|(_, holder)| !self.is_dead(holder))?;
        Some(format!("ReadWriteOnce claim {} is in use on {holder}, and attaches to one node at a time", claim.name))
    }

    pub(super) fn bind(&mut self, pod: Arc<Pod>, node: Text) {
        let holders: Vec<_> = self.attached_elsewhere(&pod, Some(&node)).collect();
        let mut patch = json!({"spec": {"nodeName": node}});
        if holders.iter().all(|(_, holder)| self.is_dead(holder)) {
            for (claim, _) in holders {
                self.warn(format!(
                    "the disk of claim {}/{} moves only after a forced detach, which takes 6 more minutes",
                    claim.namespace, claim.name
                ));
            }
            merge(&mut patch, json!({"status": running(self.cluster.now())}));
            for claim in claims_of(&pod) {
                self.kubelets.users.entry(claim).or_default().push((pod.clone(), node.clone()));
            }
        } else {
            self.kubelets.waiting.push((pod.clone(), node));
        }
        self.edit(&Key::of(PODS, &pod.meta), |pod| merge(pod, patch));
    }

    pub(super) fn start_waiting_pods(&mut self) {
        if std::mem::take(&mut self.kubelets.has_stopped_a_pod) {
            for (pod, node) in std::mem::take(&mut self.kubelets.waiting) {
                if self.disk_in_use(&pod, Some(&node)).is_some() {
                    self.kubelets.waiting.push((pod, node));
                } else if self.has_pod(&pod) {
                    self.load_pod(&pod);
                    self.bind(pod, node);
                }
            }
        }
    }

    /// The pod's claims that attach to one node at a time and are in use on another, each with that node.
    fn attached_elsewhere(&self, pod: &Pod, node: Option<&Text>) -> impl Iterator<Item = (Key, Text)> {
        let runs = |pod: &Pod| self.scheduler.as_ref().and_then(|it| it.current(pod)).is_some_and(|it| !it.finished);
        claims_of(pod).filter(|claim| self.attaches_to_one_node(claim)).filter_map(move |claim| {
            let before = self.index.users(&claim).iter().filter_map(|stored| stored.pod());
            let before = before.filter_map(|pod| Some((pod, pod.node_name.as_ref()?)));
            let since = self.kubelets.users.get(&claim).into_iter().flatten().map(|(pod, node)| (pod, node));
            let holders = before.chain(since).filter(|(user, holder)| Some(*holder) != node && runs(user));
            let holder = holders.min_by_key(|(_, holder)| self.is_dead(holder))?.1.clone();
            Some((claim, holder))
        })
    }

    fn attaches_to_one_node(&self, claim: &Key) -> bool {
        let volume = self.get(claim).and_then(|it| self.get(&Key::new(VOLUMES, "", text(&it["spec"]["volumeName"]))));
        let spec = &volume.unwrap_or_default()["spec"];
        let is_shared = |mode: &Value| text(mode).ends_with("Many");
        let mut drivers = self.index.snapshot.drivers.iter();
        let skips_attaching = drivers.any(|it| spec["csi"]["driver"] == *it.meta.name && !it.attach_required);
        let is_disk = ["csi", "awsElasticBlockStore", "gcePersistentDisk", "azureDisk", "cinder", "vsphereVolume"]
            .iter()
            .any(|source| spec[source].is_object());
        is_disk && !skips_attaching && !items(&spec["accessModes"]).iter().any(is_shared)
    }

    pub(super) fn stop_pod(&mut self, key: &Key, pod: &Pod, is_gone: bool) {
        self.kubelets.has_stopped_a_pod |= is_gone;
        if is_gone || pod.node_name.as_ref().is_some_and(|node| self.is_dead(node)) || !self.has_pod(pod) {
            return;
        }
        // Whoever holds a finalizer may want to see how the pod ended.
        if !pod.finished && !pod.meta.finalizers.is_empty() && pod.node_name.is_some() {
            let killed = json!({"terminated": {"exitCode": 143, "finishedAt": self.cluster.now().to_string()}});
            self.edit(key, |pod| {
                let status = |container: &Value| json!({"name": container["name"], "state": killed});
                let containers = Value::from_iter(items(&pod["spec"]["containers"]).iter().map(status));
                merge(pod, json!({"status": {"phase": "Failed", "containerStatuses": containers}}));
            });
        }
        self.delete(key, json!({"gracePeriodSeconds": 0}));
    }
}
