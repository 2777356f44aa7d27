//! Builders and readers of objects as JSON. A builder gives the least that is valid, and [`Edit`] adds the rest.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The CSI driver of [`csi_source`].
pub const DRIVER: &str = "disk.example.test";
/// The node annotation by which a kubelet leaves attaching to the controller.
const CONTROLLER_ATTACHES: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

/// Chainable changes to an object.
pub trait Edit: Sized {
    /// Applies a JSON merge patch: maps merge, `null` removes, and anything else replaces.
    fn with(self, patch: Value) -> Self;

    fn spec(self, spec: Value) -> Self {
        self.with(json!({"spec": spec}))
    }

    fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn finalizers(self, finalizers: &[&str]) -> Self {
        self.with(json!({"metadata": {"finalizers": finalizers}}))
    }

    /// Sets the owner references, as made by [`owner`] or [`controller`].
    fn owners(self, references: impl IntoIterator<Item = Value>) -> Self {
        self.with(json!({"metadata": {"ownerReferences": Value::from_iter(references)}}))
    }

    /// Binds a pod to a node.
    fn on_node(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    /// Gives a pod one container, with these requests.
    fn requests(self, requests: Value) -> Self {
        self.spec(json!({"containers": [container("app", requests)]}))
    }

    /// Gives a pod one volume for each claim, named after it.
    fn claims(self, claims: &[&str]) -> Self {
        let volumes = claims.iter().map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
        self.spec(json!({"volumes": Value::from_iter(volumes)}))
    }

    /// Merges resources into a node's capacity and allocatable.
    fn capacity(self, resources: Value) -> Self {
        self.with(json!({"status": {"capacity": resources, "allocatable": resources}}))
    }
}

impl Edit for Value {
    fn with(self, patch: Value) -> Self {
        let Value::Object(patch) = patch else { return patch };
        let mut fields = if let Value::Object(fields) = self { fields } else { Default::default() };
        for (key, change) in patch {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.with(change));
            }
        }
        fields.into()
    }
}

/// An object of any kind, with nothing but a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// A ready node with 4 CPUs, 32 GiB and room for 110 pods, which leaves attaching to the controller.
pub fn node(name: &str) -> Value {
    object("v1", "Node", name)
        .label("kubernetes.io/hostname", name)
        .annotation(CONTROLLER_ATTACHES, "true")
        .capacity(json!({"cpu": "4", "memory": "32Gi", "pods": "110"}))
        .with(json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

/// A pod that requests 100m and 128 MiB. It has no grace period, so deleting it needs no kubelet.
pub fn pod(name: &str) -> Value {
    object("v1", "Pod", name)
        .requests(json!({"cpu": "100m", "memory": "128Mi"}))
        .spec(json!({"terminationGracePeriodSeconds": 0}))
}

/// A container. Requests that Kubernetes does not overcommit get the equal limit that it demands.
pub fn container(name: &str, requests: Value) -> Value {
    let exact = requests.as_object().into_iter().flatten();
    let exact = exact.filter(|(resource, _)| resource.contains('/') || resource.starts_with("hugepages-"));
    let limits = Value::from_iter(exact.map(|(resource, amount)| (resource, amount.clone())));
    json!({"name": name, "image": "example.test/app:1", "resources": {"requests": requests, "limits": limits}})
}

pub fn config_map(name: &str) -> Value {
    object("v1", "ConfigMap", name)
}

/// A Deployment of [`pod`]s labelled `app=NAME`.
pub fn deployment(name: &str, replicas: u32) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name)["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", name).spec(spec)
}

pub fn job(name: &str) -> Value {
    let template = json!({"spec": pod(name).spec(json!({"restartPolicy": "Never"}))["spec"]});
    object("batch/v1", "Job", name).spec(json!({"template": template}))
}

/// A namespaced CRD that takes any fields. Its plural is the kind plus `s`, and it stores the first version.
pub fn crd(group: &str, kind: &str, versions: &[&str]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}")).spec(json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": Value::from_iter(versions.iter().map(|&name| crd_version(name, true, name == versions[0]))),
    }))
}

pub fn crd_version(name: &str, served: bool, storage: bool) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"name": name, "served": served, "storage": storage, "schema": schema})
}

/// A reference to an object as `create` or `get` returned it.
pub fn owner(object: &Value) -> Value {
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": name(object), "uid": uid(object)})
}

/// An [`owner`] reference as controllers write it, which blocks foreground deletion.
pub fn controller(object: &Value) -> Value {
    owner(object).with(json!({"controller": true, "blockOwnerDeletion": true}))
}

/// An unbound `ReadWriteOnce` claim for 1 GiB.
pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).spec(spec)
}

/// An unbound `ReadWriteOnce` volume of 1 GiB, whose CSI handle is its name.
pub fn volume(name: &str) -> Value {
    volume_from(name, csi_source(name))
}

/// A [`volume`] with another source, such as `{"iscsi": {...}}`.
pub fn volume_from(name: &str, source: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}});
    object("v1", "PersistentVolume", name).spec(spec).spec(source)
}

pub fn csi_source(handle: &str) -> Value {
    json!({"csi": {"driver": DRIVER, "volumeHandle": handle}})
}

/// What a node's `volumesAttached` and `volumesInUse` call a CSI volume.
pub fn unique_volume_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

pub fn attachment_name(driver: &str, handle: &str, node: &str) -> String {
    format!("csi-{:x}", Sha256::digest(format!("{handle}{driver}{node}")))
}

/// The present, as Kubernetes writes times.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// A string field, or `""` if it is missing.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// A list field, or nothing if it is missing.
pub fn items(field: &Value) -> &[Value] {
    field.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn namespace(object: &Value) -> &str {
    text(&object["metadata"]["namespace"])
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The status condition of a type, or `null`, which can be indexed all the same.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The names in a node's `volumesAttached`.
pub fn volumes_attached(node: &Value) -> Vec<&str> {
    items(&node["status"]["volumesAttached"]).iter().map(|volume| text(&volume["name"])).collect()
}

/// The names in a node's `volumesInUse`.
pub fn volumes_in_use(node: &Value) -> Vec<&str> {
    items(&node["status"]["volumesInUse"]).iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_merge_maps_replace_lists_and_remove_nulls() {
        let edited = json!({"a": {"b": 1, "c": 2}, "d": [1]}).with(json!({"a": {"b": null, "e": 3}, "d": [2]}));
        assert_eq!(edited, json!({"a": {"c": 2, "e": 3}, "d": [2]}));
    }
}
