//! What the cluster holds at the start. Everything is scarce, so that pods compete for it.

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::objects::{self, Edit, name, object};
use testbed::{Api, Nodes, paths};

use super::{NAMESPACE, apps, collection, namespaced, path};
use crate::chaos::world::{DEAD_API, SEAT, ZONE};

pub(super) const NODE_NAMES: [&str; 5] = [STEADY_NODE, "node-1", "node-2", "node-3", "node-4"];
/// It never has an outage.
pub(in crate::chaos) const STEADY_NODE: &str = "node-0";
pub(super) const ZONES: [&str; 2] = ["east", "west"];
/// The last is `ReadWriteOncePod`, and the others `ReadWriteOnce`.
pub(super) const DISKS: [&str; 4] = ["disk-0", "disk-1", "disk-2", "disk-solo"];
pub(super) const LOCAL_CLASS: &str = "local";
pub(super) const DEVICE_API: &str = "resource.k8s.io/v1";
pub(super) const DEVICE_CLASS: &str = "gpu";
pub(super) const URGENT: &str = "urgent";
pub(super) const GROUP: &str = "example.test";
/// Gadgets are never migrated, and have owners.
pub(in crate::chaos) const GADGETS_GROUP: &str = "gadgets.example.test";
pub(super) const VERSIONS: [&str; 2] = ["v1", "v2"];
/// API servers that exist only as a Lease and an entry in a StorageVersion.
pub(super) const SERVERS: [&str; 3] = ["server-0", "server-1", "server-2"];

/// A pod that takes no room, and that no taint keeps away.
pub(in crate::chaos) fn weightless_pod(name: &str) -> Value {
    namespaced(objects::pod(name)).requests(json!({})).spec(json!({"tolerations": [{"operator": "Exists"}]}))
}

pub(super) fn seated_pod(name: &str) -> Value {
    weightless_pod(name).requests(json!({SEAT: "1"}))
}

pub(super) async fn create(api: &Api, nodes: &Nodes) {
    let add_node = |(n, name): (usize, &&str)| {
        nodes.add(objects::node(name).label(ZONE, ZONES[n % 2]).capacity(json!({"cpu": "1500m", SEAT: "1"})))
    };
    join_all(NODE_NAMES.iter().enumerate().map(add_node)).await;
    tokio::join!(replica_set(api), seats(api), storage(api), devices(api), widgets(api), servers(api), dead_api(api));
    tokio::join!(add(api, apps::deployment()), add(api, apps::stateful_set()));
}

/// The two guarded pods are the cheapest victims, but their budget covers only one.
async fn seats(api: &Api) {
    for (name, value) in [("modest", 10), (URGENT, 100)] {
        api.create(paths::PRIORITY_CLASSES, json!({"metadata": {"name": name}, "value": value})).await;
    }
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"guarded": "yes"}}});
    let budget = add(api, namespaced(object("policy/v1", "PodDisruptionBudget", "guarded")).spec(spec)).await;
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2, "desiredHealthy": 1, "expectedPods": 2});
    api.patch_status(&path(&budget), status).await;
    for (n, node) in NODE_NAMES.iter().enumerate() {
        let pod = seated_pod(&format!("sitter-{n}")).on_node(node);
        add(api, if n < 2 { pod.label("guarded", "yes") } else { pod.spec(json!({"priorityClassName": "modest"})) })
            .await;
    }
}

async fn replica_set(api: &Api) {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": weightless_pod("web")["spec"]});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    add(api, namespaced(object("apps/v1", "ReplicaSet", "web")).spec(spec)).await;
}

async fn storage(api: &Api) {
    let [shared @ .., solo] = DISKS.map(objects::volume);
    for disk in shared.into_iter().chain([solo.spec(json!({"accessModes": ["ReadWriteOncePod"]}))]) {
        api.create_bound_volume(NAMESPACE, disk).await;
    }
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    api.create(paths::STORAGE_CLASSES, object("storage.k8s.io/v1", "StorageClass", LOCAL_CLASS).with(class)).await;
    for node in &NODE_NAMES[..2] {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let spec =
            json!({"storageClassName": LOCAL_CLASS, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        let volume = objects::volume_from(&format!("local-{node}"), json!({"local": {"path": "/data"}})).spec(spec);
        let volume = add(api, volume).await;
        api.patch_status(&paths::volume(name(&volume)), json!({"phase": "Available"})).await;
    }
}

async fn devices(api: &Api) {
    api.create(
        &format!("/apis/{DEVICE_API}/deviceclasses"),
        object(DEVICE_API, "DeviceClass", DEVICE_CLASS).spec(json!({})),
    )
    .await;
    for node in &NODE_NAMES[2..] {
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec =
            json!({"driver": "gpu.example.test", "nodeName": node, "pool": pool, "devices": [{"name": "gpu-0"}]});
        add(api, object(DEVICE_API, "ResourceSlice", node).spec(spec)).await;
    }
}

async fn widgets(api: &Api) {
    api.create_crd(objects::crd(GADGETS_GROUP, "Gadget", &["v1"])).await;
    api.create_crd(objects::crd(GROUP, "Widget", &VERSIONS)).await;
    let widget =
        |n| namespaced(object(&format!("{GROUP}/v1"), "Widget", &format!("widget-{n}"))).spec(json!({"size": n}));
    api.create_all(&collection(&widget(0)), (0..12).map(widget)).await;
}

async fn servers(api: &Api) {
    for server in SERVERS {
        let spec = json!({"leaseDurationSeconds": 36_000, "renewTime": format!("{:.6}", Timestamp::now())});
        let lease = object("coordination.k8s.io/v1", "Lease", server).spec(spec);
        api.create(&paths::leases("kube-system"), lease.label("apiserver.kubernetes.io/identity", "kube-apiserver"))
            .await;
    }
    let entry =
        |id| json!({"apiServerID": id, "encodingVersion": "v1", "decodableVersions": ["v1"], "servedVersions": ["v1"]});
    let versions =
        object("internal.apiserver.k8s.io/v1alpha1", "StorageVersion", "example.test.relics").spec(json!({}));
    let status = json!({"storageVersions": SERVERS.map(entry), "commonEncodingVersion": "v1"});
    api.patch_status(&path(&add(api, versions).await), status).await;
}

/// The API names a Service that does not exist. An object that it owns must be left alone.
async fn dead_api(api: &Api) {
    let (group, version) = DEAD_API.split_once('/').unwrap_or_default();
    let spec = json!({
        "group": group,
        "version": version,
        "groupPriorityMinimum": 100,
        "versionPriority": 1,
        "service": {"namespace": NAMESPACE, "name": "missing"},
    });
    add(api, object("apiregistration.k8s.io/v1", "APIService", &format!("{version}.{group}")).spec(spec)).await;
    let owner = json!({"apiVersion": DEAD_API, "kind": "Ghost", "name": "ghost", "uid": "ghost"});
    add(api, namespaced(objects::config_map("haunted")).owners([owner])).await;
}

async fn add(api: &Api, object: Value) -> Value {
    api.create(&collection(&object), object).await
}
