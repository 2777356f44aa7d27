//! Clusters in files.

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::objects::{self, Edit, node, object, pod};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// A directory with each list of objects in a file of its name.
pub(crate) fn files(lists: &[(&str, Vec<Value>)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, items) in lists {
        let items = Vec::from_iter(items.iter().map(with_kubelet));
        let list = json!({"apiVersion": "v1", "items": items, "kind": "List"});
        std::fs::write(directory.path().join(name), list.to_string()).unwrap();
    }
    directory
}

/// A dump's nodes tell its release.
fn with_kubelet(object: &Value) -> Value {
    let lacks_it = object["kind"] == "Node" && object["status"]["nodeInfo"].is_null();
    object.clone().with(if lacks_it {
        json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.0"}}})
    } else {
        json!({})
    })
}

/// As the API server would give it back, in the default namespace.
pub(crate) fn stored(object: Value) -> Value {
    let uid = format!("{}-{}", objects::text(&object["kind"]), objects::name(&object));
    object.with(json!({"metadata": {"namespace": "default", "uid": uid}}))
}

pub(crate) fn cpu(name: &str, cpu: &str) -> Value {
    stored(pod(name)).requests(json!({"cpu": cpu, "memory": "1Gi"}))
}

pub(crate) fn workload(kind: &str, name: &str, replicas: u32, spec: Value) -> Value {
    objects::deployment(name, replicas).with(json!({"kind": kind, "spec": {"template": {"spec": spec}}}))
}

pub(crate) fn asking(resources: Value) -> Value {
    json!({"containers": [{"name": "app", "image": "app", "resources": resources}]})
}

/// Five kinds of node in turn, each with a 2.5-CPU pod of the Deployment `web`, and three pending pods.
pub(crate) fn shop(nodes: usize) -> Vec<Value> {
    let web = stored(objects::deployment("web", 1));
    let set = stored(object("apps/v1", "ReplicaSet", "web-7d4b9")).owners([objects::controller(&web)]);
    let mut all = Vec::new();
    for number in 0..nodes {
        let name = format!("node-{number}");
        let plain = node(&name).label(ZONE, ["a", "b"][number % 2]);
        all.push(match number % 5 {
            2 => plain.spec(json!({"taints": [{"key": "spot", "effect": "NoSchedule"}]})),
            3 => plain.spec(json!({"unschedulable": true})),
            4 => plain.capacity(json!({"cpu": "3"})),
            _ => plain,
        });
        let pod = cpu(&format!("web-7d4b9-{number}"), "2500m").label("app", "web");
        all.push(pod.owners([objects::controller(&set)]).on_node(&name));
    }
    let budget = stored(object("policy/v1", "PodDisruptionBudget", "web"))
        .spec(json!({"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}))
        .with(json!({"status": {"disruptionsAllowed": 1}}));
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let urgent = cpu("urgent", "1").spec(json!({
        "priority": 10,
        "nodeSelector": {ZONE: "b"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
    }));
    let shared = stored(objects::config_map("settings")).owners([objects::owner(&web), objects::owner(&budget)]);
    let held =
        stored(objects::config_map("backup")).owners([objects::controller(&set)]).finalizers(&["example.test/keep"]);
    all.extend([web, set, budget, shared, held, cpu("report", "2"), cpu("small", "500m"), urgent]);
    all
}

/// The shop without its pending pods.
pub(crate) fn calm_shop(nodes: usize) -> Vec<Value> {
    let mut all = shop(nodes);
    all.truncate(all.len() - 3);
    all
}

/// A disk that a dead node still uses, and that a pod wants on another.
pub(crate) fn stranded_disk() -> Vec<Value> {
    let unique = objects::unique_volume_name(objects::DRIVER, "data");
    let status = json!({"status": {
        "conditions": [{"type": "Ready", "status": "Unknown"}],
        "volumesAttached": [{"name": unique, "devicePath": ""}],
        "volumesInUse": [unique],
    }});
    let claim =
        stored(objects::claim("data")).with(json!({"spec": {"volumeName": "data"}, "status": {"phase": "Bound"}}));
    let volume = objects::volume("data").spec(json!({"claimRef": claim["metadata"]}));
    let attachment =
        object("storage.k8s.io/v1", "VolumeAttachment", &objects::attachment_name(objects::DRIVER, "data", "old"))
            .spec(json!({"attacher": objects::DRIVER, "nodeName": "old", "source": {"persistentVolumeName": "data"}}))
            .with(json!({"status": {"attached": true}}));
    vec![
        node("old").with(status),
        node("new"),
        claim,
        volume,
        attachment,
        cpu("db-0", "1").claims(&["data"]).on_node("new"),
    ]
}
