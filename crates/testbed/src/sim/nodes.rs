use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube_runtime::conditions::is_pod_running;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::kubelet::{Cluster, Kubelet};
use super::{RETRY, pod_status};
use crate::api::STRATEGIC_MERGE_PATCH;
use crate::objects::{name, now, text};
use crate::wait::until_met;
use crate::{Api, paths};

/// Simulated nodes. Each has a kubelet that runs the pods bound to it, completes their graceful deletion, mounts and
/// unmounts their CSI volumes, and finishes pending file-system resizes. Other nodes are left alone.
///
/// A kubelet lists a CSI volume in `volumesInUse`, and starts the pod once `volumesAttached` has it too. It does not
/// check that a pod fits, send heartbeats, or track volumes other than CSI ones reached through a claim.
pub struct Nodes {
    api: Api,
    changed: Arc<Notify>,
    kubelets: Arc<Kubelets>,
    _task: AbortOnDropHandle<()>,
}

/// Locked for a whole pass, so a kubelet that was told to stop has no write in flight.
type Kubelets = tokio::sync::Mutex<BTreeMap<String, Kubelet>>;

impl Nodes {
    pub fn start(api: &Api) -> Self {
        let (changed, kubelets) = (Arc::<Notify>::default(), Arc::<Kubelets>::default());
        let task = tokio::spawn(run(Cluster::start(api, &changed), kubelets.clone(), changed.clone()));
        Self { api: api.clone(), changed, kubelets, _task: AbortOnDropHandle::new(task) }
    }

    /// Registers a node, such as [`crate::objects::node`], and starts its kubelet.
    pub async fn add(&self, node: Value) -> Value {
        let node = self.api.create(paths::NODES, node).await;
        self.kubelets.lock().await.insert(name(&node).to_owned(), Kubelet::default());
        self.changed.notify_one();
        node
    }

    /// Stops a node's kubelet with its volumes still mounted, and marks the node's readiness unknown.
    pub async fn power_off(&self, node: &str) {
        self.change(node, |kubelet| kubelet.off = true).await;
        self.set_ready(node, "Unknown").await;
    }

    pub async fn power_on(&self, node: &str) {
        self.set_ready(node, "True").await;
        self.change(node, |kubelet| kubelet.off = false).await;
    }

    /// While `stuck`, the node's volumes stay in use after their pods have stopped.
    pub async fn set_unmounts_stuck(&self, node: &str, stuck: bool) {
        self.change(node, |kubelet| kubelet.unmounts_stuck = stuck).await;
    }

    /// Waits until a pod runs, and returns its node.
    pub async fn until_running(&self, namespace: &str, pod: &str) -> String {
        let pod = until_met(kube::Api::namespaced(self.api.kube(), namespace), pod, "runs", is_pod_running()).await;
        pod.spec.and_then(|spec| spec.node_name).unwrap_or_default()
    }

    /// Waits until a pod runs, then ends its containers. The pod succeeds if `exit_code` is 0, and fails otherwise.
    pub async fn finish_pod(&self, namespace: &str, pod: &str, exit_code: i32) {
        self.until_running(namespace, pod).await;
        let path = paths::pod(namespace, pod);
        let status = pod_status::ended(&self.api.get(&path).await, exit_code);
        self.api.patch_as(&format!("{path}/status"), STRATEGIC_MERGE_PATCH, json!({"status": status})).await;
    }

    async fn change(&self, node: &str, change: impl FnOnce(&mut Kubelet)) {
        change(self.kubelets.lock().await.get_mut(node).unwrap_or_else(|| panic!("{node} is not a simulated node")));
        self.changed.notify_one();
    }

    async fn set_ready(&self, node: &str, status: &str) {
        let patch =
            json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": now()}]}});
        self.api.patch_as(&format!("{}/status", paths::node(node)), STRATEGIC_MERGE_PATCH, patch).await;
    }
}

async fn run(cluster: Cluster, kubelets: Arc<Kubelets>, changed: Arc<Notify>) {
    loop {
        let mut wake = Duration::MAX;
        let mut pods = HashMap::<_, Vec<_>>::new();
        for pod in cluster.pods.all() {
            pods.entry(text(&pod["spec"]["nodeName"]).to_owned()).or_default().push(pod);
        }
        for (node, kubelet) in kubelets.lock().await.iter_mut().filter(|(_, kubelet)| !kubelet.off) {
            if kubelet.sync(&cluster, node, &pods.remove(node).unwrap_or_default()).await.is_err() {
                wake = RETRY;
            }
        }
        let _ = timeout(wake, changed.notified()).await;
    }
}
