//! One piece of work for each controller. Its objects all have one name.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, items, volumes_attached};
use testbed::{Api, Attacher, ControlPlane, paths};

use crate::harness::{Apis, Fixture};
use crate::support::{MIGRATIONS, NODE_TTL, STORAGE_VERSIONS, nobody};

/// A cluster in which every chore can be done.
pub(crate) struct Cluster {
    _attacher: Attacher,
    pub(crate) plane: ControlPlane,
}

impl Fixture for Cluster {
    const APIS: Apis = Apis::Migration;

    async fn set_up(plane: ControlPlane) -> Self {
        Self { _attacher: Attacher::start(plane.api(), objects::DRIVER), plane }
    }
}

pub(crate) async fn add(api: &Api, name: &str) {
    add_garbage(api, name).await;
    add_node_with_pod(api, name).await;

    api.create(&paths::jobs("default"), objects::job(name).spec(json!({"ttlSecondsAfterFinished": 0}))).await;
    api.complete_job("default", name).await;

    let spec = json!({"resource": {"group": "scheduling.k8s.io", "version": "v1", "resource": "priorityclasses"}});
    api.create(MIGRATIONS, json!({"metadata": {"name": name}, "spec": spec})).await;

    api.create(STORAGE_VERSIONS, json!({"metadata": {"name": format!("example.test.{name}")}, "spec": {}})).await;
    let entry = json!({"apiServerID": "departed", "encodingVersion": "v1", "decodableVersions": ["v1"], "servedVersions": ["v1"]});
    api.patch_status(&storage_version(name), json!({"storageVersions": [entry], "commonEncodingVersion": "v1"})).await;
}

pub(crate) async fn add_garbage(api: &Api, name: &str) {
    api.create(&paths::config_maps("default"), objects::config_map(name).owners([nobody("v1", "ConfigMap")])).await;
}

/// The node lacks its TTL, and the pod its disk.
pub(crate) async fn add_node_with_pod(api: &Api, name: &str) {
    api.create(paths::NODES, objects::node(name)).await;
    api.create_bound_volume("default", objects::volume(name)).await;
    api.create(&paths::pods("default"), objects::pod(name).on_node(name).claims(&[name])).await;
}

/// The stock migrator waits until its watch of the resource passes the revision that it noted, and only a write or an
/// occasional bookmark moves that watch.
pub(crate) async fn nudge_stock_migrator(api: &Api, name: &str) {
    let has_revision = |migration: &Value| migration["status"]["resourceVersion"].is_string();
    api.until(&format!("{MIGRATIONS}/{name}"), "has a revision", has_revision).await;
    api.create(paths::PRIORITY_CLASSES, json!({"metadata": {"name": name}, "value": 1})).await;
}

pub(crate) async fn until_done(api: &Api, name: &str) {
    api.until_gone(&paths::config_map("default", name)).await;
    api.until_gone(&paths::job("default", name)).await;
    api.until_gone(&storage_version(name)).await;
    let is_served =
        |node: &Value| node["metadata"]["annotations"][NODE_TTL] == "0" && volumes_attached(node).len() == 1;
    api.until(&paths::node(name), "has its TTL and its disk", is_served).await;
    let has_ended = |migration: &Value| condition(migration, "Running")["status"] == "False";
    let migration = api.until(&format!("{MIGRATIONS}/{name}"), "has ended", has_ended).await;
    assert_eq!(condition(&migration, "Succeeded")["status"], "True", "{:?}", items(&migration["status"]["conditions"]));
}

pub(crate) async fn delete_pod(api: &Api, name: &str) {
    api.delete_with(&paths::pod("default", name), json!({"gracePeriodSeconds": 0})).await;
}

fn storage_version(name: &str) -> String {
    format!("{STORAGE_VERSIONS}/example.test.{name}")
}
