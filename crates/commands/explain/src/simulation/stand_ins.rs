//! What is assumed in place of an object that a dump lacks, or of a controller that is not simulated. Each assumption
//! that could change the answer gets a warning.

use anyhow::Result;
use model::{IntOrPercent, Pod};
use serde::Deserialize;
use serde_json::{Value, json};
use simulator::Written;

use super::Simulation;
use super::key::{CLAIMS, Key, PODS, STORAGE_CLASSES, VOLUMES};
use super::tracker::is_interchangeable;
use crate::json::{condition, merge, text};

const DRIVER: &str = "unknown.invalid";
pub(super) const IS_DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

impl Simulation<'_> {
    pub(super) fn replace_with_copy(&mut self, pod: &Pod, written: &Written) -> Result<()> {
        // A pod that has a name or a node of its own is replaced only when it has gone.
        let is_due = |kind: &str| written.is_gone || is_interchangeable(kind);
        let Some(owner) = pod.meta.controller().filter(|owner| is_due(&owner.kind)) else { return Ok(()) };
        if !self.to_copy.remove(&pod.meta.uid) || matches!(&*owner.kind, "Pod" | "Node") {
            return Ok(());
        }
        let node = pod.node_name.as_deref().filter(|_| owner.kind == "DaemonSet");
        let name = Some(pod.meta.name.as_str()).filter(|_| !is_interchangeable(&owner.kind));
        self.copy_pod(&serde_json::from_slice(&written.object)?, name, node);
        let kind = &owner.kind;
        self.warn(match Key::of_workload(&owner.api_version, kind, "", "") {
            Some(_) => format!("the {kind} of some pods was not read, so they are assumed to come back as they are"),
            None => format!("the controller of {kind} is not simulated; its pods are assumed to come back as they are"),
        });
        Ok(())
    }

    /// A refusal is noted under the pod's owner.
    pub(crate) fn copy_pod(&self, pod: &Value, name: Option<&str>, node: Option<&str>) {
        let metadata = &pod["metadata"];
        let mut copy = json!({"apiVersion": "v1", "kind": "Pod", "spec": pod["spec"]});
        let metadata = json!({
            "name": name,
            "generateName": format!("{}-", text(&metadata["name"])),
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "ownerReferences": metadata["ownerReferences"],
        });
        merge(&mut copy, json!({"metadata": metadata, "spec": {"nodeName": node}}));
        if node.is_some() {
            merge(&mut copy, json!({"spec": {"affinity": {"nodeAffinity": null}}}));
        }
        let _ = self.create(&Key::of_object(PODS, pod), copy);
    }

    pub(super) fn stand_in_for_claims(&mut self, pod: &Pod) {
        if !self.index.snapshot.unread.lacks(CLAIMS) {
            return;
        }
        let named = pod.volumes.iter().filter(|volume| !volume.is_ephemeral());
        for name in named.filter_map(|volume| volume.claim_name(&pod.meta.name)) {
            let key = Key::new(CLAIMS, &pod.meta.namespace, &name);
            if self.get(&key).is_none() {
                let claim = json!({
                    "metadata": {
                        "namespace": key.namespace, "name": name, "uid": key.to_string(),
                        "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
                    },
                    "spec": {"accessModes": ["ReadWriteMany"], "volumeName": format!("{}.{name}", key.namespace)},
                    "status": {"phase": "Bound"},
                });
                self.put_volume_of(&claim);
                self.put(key, claim);
                self.warn("no PersistentVolumeClaims were read, so any node is assumed to reach those that pods name");
            }
        }
    }

    pub(super) fn stand_in_for_volume(&mut self, claim: &Value) {
        if self.scheduler.is_some() && self.index.snapshot.unread.lacks(VOLUMES) && claim["status"]["phase"] == "Bound"
        {
            self.put_volume_of(claim);
            self.warn("no PersistentVolumes were read, so any node is assumed to reach those that are bound");
        }
    }

    fn put_volume_of(&mut self, claim: &Value) {
        let key = Key::new(VOLUMES, "", text(&claim["spec"]["volumeName"]));
        let mut volume = super::provisioner::volume_for(claim, &key.name);
        merge(&mut volume, json!({"metadata": {"uid": key.to_string()}, "status": {"phase": "Bound"}}));
        self.put(key, volume);
    }

    /// The binder gives a claim without a class the default one, as soon as there is one.
    pub(super) fn stand_in_for_class(&mut self, claim: &Value) {
        let named = claim["spec"]["storageClassName"].as_str();
        let key = Key::new(STORAGE_CLASSES, "", named.unwrap_or("default"));
        if self.index.snapshot.unread.lacks("storageclasses") && !key.name.is_empty() && !self.is_loaded(&key) {
            let annotations = json!({IS_DEFAULT_CLASS: named.is_none().to_string()});
            let metadata = json!({"name": key.name, "uid": key.to_string(), "annotations": annotations});
            self.put(key, json!({"metadata": metadata, "provisioner": DRIVER, "volumeBindingMode": "Immediate"}));
            self.warn("no StorageClasses were read, so new claims are assumed to get volumes");
        }
    }
}

/// Makes a budget's bound a number of pods, for when the replicas of their owners cannot be looked up.
pub(super) fn fix_bound(budget: &mut Value, pods: usize) {
    let pods = i32::try_from(pods).unwrap_or(i32::MAX);
    let bound = |name: &str| match &budget["spec"][name] {
        Value::Null => None,
        bound => IntOrPercent::deserialize(bound).ok()?.rounded_up(pods),
    };
    let least = bound("minAvailable").or_else(|| Some(pods.saturating_sub(bound("maxUnavailable")?).max(0)));
    let has_failed = condition(budget, "DisruptionAllowed", "False").is_some_and(|it| it["reason"] == "SyncFailed");
    let least = if has_failed { Some(i32::MAX.into()) } else { budget["status"]["desiredHealthy"].as_i64() }
        .or(least.map(i64::from));
    merge(budget, json!({"spec": {"minAvailable": least, "maxUnavailable": null}}));
}
