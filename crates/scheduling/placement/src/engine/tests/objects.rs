//! Records built from JSON, as a server would send them.

use std::sync::Arc;

use model::{Encoding, Node, Pod, Record};
use serde_json::{Value, json};

pub(super) const HOST: &str = "kubernetes.io/hostname";
pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub(super) const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn record<R: Record>(object: &Value) -> Arc<R> {
    Arc::new(R::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record)
}

pub(super) fn metadata(namespace: &str, name: &str) -> Value {
    json!({"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"})
}

pub(super) fn node(name: &str, cpu: &str) -> Arc<Node> {
    record(&json!({
        "metadata": {"name": name, "uid": name, "labels": {HOST: name}},
        "status": {"allocatable": {"cpu": cpu, "memory": "8G", "pods": "110"}},
    }))
}

/// `spec` is added to that of a pod with one container.
pub(super) fn pod(name: &str, cpu: &str, mut spec: Value) -> Arc<Pod> {
    if spec.get("containers").is_none() {
        spec["containers"] = json!([{"name": "app", "resources": {"requests": {"cpu": cpu}}}]);
    }
    record(&json!({"metadata": metadata("default", name), "spec": spec}))
}

pub(super) fn edited<T: Clone>(object: &Arc<T>, edit: impl FnOnce(&mut T)) -> Arc<T> {
    let mut object = T::clone(object);
    edit(&mut object);
    Arc::new(object)
}

pub(super) fn bound(pod: &Arc<Pod>, node: &str) -> Arc<Pod> {
    edited(pod, |pod| (pod.node_name, pod.pending) = (Some(node.into()), None))
}
