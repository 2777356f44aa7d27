//! One node's side of running pods and of the volume handshake.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use http::Method;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::CSIDriver;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::mirror::Mirror;
use super::{attempt, patch_if_current, pod_status};
use crate::api::STRATEGIC_MERGE_PATCH;
use crate::objects::{
    condition, is_deleting, items, name, namespace, text, uid, unique_volume_name, volumes_attached, volumes_in_use,
};
use crate::{Api, paths};

const RESIZE_PENDING: &str = "FileSystemResizePending";

/// What all kubelets see.
pub(super) struct Cluster {
    api: Api,
    pub(super) pods: Mirror,
    nodes: Mirror,
    claims: Mirror,
    volumes: Mirror,
    drivers: Mirror,
}

#[derive(Default)]
pub(super) struct Kubelet {
    pub(super) off: bool,
    pub(super) unmounts_stuck: bool,
    /// The attachable volumes mounted for each pod, by its UID.
    mounts: HashMap<String, Vec<String>>,
}

impl Kubelet {
    /// One pass over a node. A step that fails holds up no other, and asks for another pass.
    pub(super) async fn sync(&mut self, cluster: &Cluster, node: &str, pods: &[Arc<Value>]) -> Result<()> {
        let Some(node) = cluster.nodes.get("", node) else { return Ok(()) };
        let live: Vec<_> = pods.iter().filter(|pod| !pod_status::has_ended(pod)).collect();
        if !self.unmounts_stuck {
            self.mounts.retain(|pod, _| live.iter().any(|live| uid(live) == pod));
        }
        let wanted = live.iter().filter(|pod| !is_deleting(pod)).filter_map(|pod| cluster.attachable_volumes(pod));
        let in_use: BTreeSet<_> = wanted.chain(self.mounts.values().cloned()).flatten().collect();
        let mut outcome = cluster.report_in_use(&node, &in_use).await;

        for pod in pods {
            let step = match (is_deleting(pod), pod_status::has_ended(pod)) {
                (false, false) => self.run(cluster, &node, pod).await,
                (false, true) => Ok(()),
                (true, false) => cluster.set_status(pod, pod_status::ended(pod, 0)).await,
                (true, true) if self.mounts.get(uid(pod)).is_some_and(|volumes| !volumes.is_empty()) => Ok(()),
                (true, true) => cluster.remove(pod).await,
            };
            outcome = outcome.and(step);
        }
        outcome
    }

    async fn run(&mut self, cluster: &Cluster, node: &Value, pod: &Value) -> Result<()> {
        if !self.mounts.contains_key(uid(pod)) {
            let Some(volumes) = cluster.attachable_volumes(pod) else { return Ok(()) };
            if !cluster.may_mount(node, &volumes).await? {
                return Ok(());
            }
            self.mounts.insert(uid(pod).to_owned(), volumes);
        }
        for claim in claim_names(pod) {
            cluster.finish_resize(namespace(pod), &claim).await?;
        }
        if pod["status"]["phase"] != "Running" {
            cluster.set_status(pod, pod_status::running(pod)).await?;
        }
        Ok(())
    }
}

impl Cluster {
    pub(super) fn start(api: &Api, changed: &Arc<Notify>) -> Self {
        Self {
            api: api.clone(),
            pods: Mirror::start::<Pod>(api, changed),
            nodes: Mirror::start::<Node>(api, changed),
            claims: Mirror::start::<PersistentVolumeClaim>(api, changed),
            volumes: Mirror::start::<PersistentVolume>(api, changed),
            drivers: Mirror::start::<CSIDriver>(api, changed),
        }
    }

    /// A bound claim and its volume.
    fn resolve(&self, namespace: &str, claim: &str) -> Option<(Arc<Value>, Arc<Value>)> {
        let claim = self.claims.get(namespace, claim).filter(|claim| claim["status"]["phase"] == "Bound")?;
        let volume = self.volumes.get("", text(&claim["spec"]["volumeName"]))?;
        (volume["spec"]["claimRef"]["uid"] == uid(&claim)).then_some((claim, volume))
    }

    /// The unique names of the pod's volumes that need attaching, or `None` while one of its claims is not bound.
    fn attachable_volumes(&self, pod: &Value) -> Option<Vec<String>> {
        let mut names = Vec::new();
        for claim in claim_names(pod) {
            let (_, volume) = self.resolve(namespace(pod), &claim)?;
            let Some(csi) = volume["spec"].get("csi") else { continue };
            let driver = text(&csi["driver"]);
            if self.drivers.get("", driver).is_none_or(|driver| driver["spec"]["attachRequired"] != false) {
                names.push(unique_volume_name(driver, text(&csi["volumeHandle"])));
            }
        }
        Some(names)
    }

    async fn report_in_use(&self, node: &Value, in_use: &BTreeSet<String>) -> Result<()> {
        if !volumes_in_use(node).into_iter().eq(in_use) {
            let patch = json!({"status": {"volumesInUse": in_use}});
            attempt(&self.api, Method::PATCH, &format!("{}/status", paths::node(name(node))), Some(&patch)).await?;
        }
        Ok(())
    }

    /// The handshake: a volume is mounted only if the live node lists it as in use and as attached. The controller
    /// withdraws the second before it reads the first, so one of the two always sees the other.
    async fn may_mount(&self, cached: &Value, volumes: &[String]) -> Result<bool> {
        let lists_all = |node: &Value| {
            volumes.iter().all(|it| volumes_in_use(node).contains(&&**it) && volumes_attached(node).contains(&&**it))
        };
        if volumes.is_empty() || !lists_all(cached) {
            return Ok(volumes.is_empty());
        }
        Ok(lists_all(&attempt(&self.api, Method::GET, &paths::node(name(cached)), None).await?))
    }

    async fn finish_resize(&self, namespace: &str, claim: &str) -> Result<()> {
        let Some((claim, volume)) = self.resolve(namespace, claim) else { return Ok(()) };
        if condition(&claim, RESIZE_PENDING)["status"] != "True" {
            return Ok(());
        }
        // The volume grew before the claim said so, but its watch may be the slower one.
        let volume = attempt(&self.api, Method::GET, &paths::volume(name(&volume)), None).await?;
        let others = items(&claim["status"]["conditions"])
            .iter()
            .filter(|it| it["type"] != RESIZE_PENDING && it["type"] != "Resizing");
        let status = json!({
            "capacity": volume["spec"]["capacity"],
            "conditions": Value::from_iter(others.cloned()),
            "allocatedResourceStatuses": null,
        });
        let path = format!("{}/status", paths::claim(namespace, name(&claim)));
        patch_if_current(&self.api, &path, &claim, json!({"status": status})).await.map(drop)
    }

    async fn set_status(&self, pod: &Value, status: Value) -> Result<()> {
        let path = format!("{}/status", paths::pod(namespace(pod), name(pod)));
        let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
        let reply = self.api.exchange(&Method::PATCH, &path, STRATEGIC_MERGE_PATCH, Some(&patch)).await?;
        ensure!(reply.is_success(), "{path}: {}", reply.body);
        Ok(())
    }

    /// Ends a graceful deletion. Finalizers may still keep the object.
    async fn remove(&self, pod: &Value) -> Result<()> {
        if pod["metadata"]["deletionGracePeriodSeconds"] != 0 {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid(pod)}});
            attempt(&self.api, Method::DELETE, &paths::pod(namespace(pod), name(pod)), Some(&options)).await?;
        }
        Ok(())
    }
}

fn claim_names(pod: &Value) -> Vec<String> {
    let claim = |volume: &Value| match volume.get("ephemeral") {
        Some(_) => Some(format!("{}-{}", name(pod), text(&volume["name"]))),
        None => volume["persistentVolumeClaim"]["claimName"].as_str().map(str::to_owned),
    };
    items(&pod["spec"]["volumes"]).iter().filter_map(claim).collect()
}
