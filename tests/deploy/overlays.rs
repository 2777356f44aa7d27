//! Each overlay and component works with its own identity and arguments.

use futures::future::join_all;
use serde_json::json;
use testbed::objects::{self, items, text};
use testbed::{Method, paths};

use super::chores::{self, Chore, Controller};
use super::cluster::{Cluster, manifest};
use super::installation::Installation;
use super::pod::Pod;

scenarios! {
    shadow_decides_and_cannot_write,
    the_second_scheduler_places_its_pods,
    the_garbage_collector_works_alone,
    attach_detach_works_alone,
    ttl_works_alone,
    ttl_after_finished_works_alone,
    storage_version_gc_works_alone,
    the_migrator_works_alone,
    replica_sets_work_alone,
    replication_controllers_work_alone,
}

async fn shadow_decides_and_cannot_write(cluster: &Cluster) {
    decides_and_cannot_write(cluster, &Installation::apply(cluster, &manifest("overlays/shadow")).await).await;
    assert_eq!(
        lists_secrets(&Installation::apply(cluster, &cluster.overlay_of(&["read-everything"])).await).await,
        200
    );
}

pub(super) async fn decides_and_cannot_write(cluster: &Cluster, installation: &Installation<'_>) {
    let api = cluster.api();
    installation.until_served_at("workload-low", paths::NODES).await;

    let pod = Pod::start(installation).await;
    let noticed = async |controller| Chore::set(api, controller, "shadow").await.until_noticed_by(pod.process()).await;
    join_all(Controller::ALL.map(noticed)).await;
    pod.stop_forbidden_only(Some("secrets")).await;

    let reviews = ["tokenreviews", "subjectaccessreviews"];
    let only_asks = |verb, resource: &str| {
        ["get", "list", "watch"].contains(&verb)
            || reviews.contains(&resource)
            || resource.starts_with("selfsubject") && verb == "create"
    };
    let (requests, rules) = (cluster.requests_by(&installation.user), installation.rules_in_force().await);
    for request in &requests {
        assert!(only_asks(text(&request["verb"]), text(&request["objectRef"]["resource"])), "shadow sent {request}");
    }
    for rule in &rules {
        for (verb, resource) in
            items(&rule["verbs"]).iter().flat_map(|verb| items(&rule["resources"]).iter().map(move |it| (verb, it)))
        {
            assert!(only_asks(text(verb), text(resource)), "shadow may use {rule}");
            assert!(verb != "get" || resource != "*", "{rule} includes pods/exec and nodes/proxy");
        }
    }

    let victim = paths::pod("shadow-scheduler", "shadow-scheduler");
    let binding = json!({"metadata": {"name": "shadow-scheduler"}, "target": {"name": "shadow-scheduler"}});
    for (method, path, body) in [
        (Method::POST, format!("{victim}/binding"), binding),
        (Method::DELETE, victim, json!({})),
        (Method::PATCH, paths::node("shadow-ttl"), json!({})),
        (Method::POST, paths::leases("kube-system"), objects::object("coordination.k8s.io/v1", "Lease", "taken")),
    ] {
        assert_eq!(installation.api.request(method, &path, Some(&body)).await.status, 403, "{path}");
    }
    assert_eq!(lists_secrets(installation).await, 403);
}

pub(super) async fn lists_secrets(installation: &Installation<'_>) -> u16 {
    installation.api.request(Method::GET, &paths::secrets("kube-system"), None).await.status
}

async fn the_second_scheduler_places_its_pods(cluster: &Cluster) {
    places_its_pods(cluster, Installation::apply(cluster, &manifest("overlays/second-scheduler")).await).await;
}

pub(super) async fn places_its_pods(cluster: &Cluster, installation: Installation<'_>) {
    let pod = Pod::start(&installation).await;
    chores::use_every_scheduling_write(cluster.api(), "sternpost").await;
    installation.until_served_at("workload-high", paths::NODES).await;
    let lease = paths::lease("kube-system", "sternpost-scheduler");
    installation.until_served_at("leader-election", &lease).await;
    pod.stop_beside_standby().await;

    for path in [paths::secrets("kube-system"), paths::lease("kube-system", "kube-scheduler")] {
        assert_eq!(installation.api.request(Method::GET, &path, None).await.status, 403, "{path}");
    }
}

async fn the_garbage_collector_works_alone(cluster: &Cluster) {
    works_alone(cluster, Controller::GarbageCollector).await;
}

async fn attach_detach_works_alone(cluster: &Cluster) {
    works_alone(cluster, Controller::AttachDetach).await;
}

async fn ttl_works_alone(cluster: &Cluster) {
    works_alone(cluster, Controller::Ttl).await;
}

async fn ttl_after_finished_works_alone(cluster: &Cluster) {
    works_alone(cluster, Controller::TtlAfterFinished).await;
}

async fn storage_version_gc_works_alone(cluster: &Cluster) {
    works_alone(cluster, Controller::StorageVersionGc).await;
}

async fn the_migrator_works_alone(cluster: &Cluster) {
    works(cluster, Installation::apply(cluster, &manifest("overlays/migrator")).await, Controller::Migrator).await;
}

async fn replica_sets_work_alone(cluster: &Cluster) {
    keeps_replicas(cluster, "replicaset", "apps/v1").await;
}

async fn replication_controllers_work_alone(cluster: &Cluster) {
    keeps_replicas(cluster, "replicationcontroller", "v1").await;
}

/// Beside the collector, its wildcards would hide a rule that another component lacks.
async fn works_alone(cluster: &Cluster, controller: Controller) {
    works(cluster, Installation::apply(cluster, &cluster.overlay_of(&[controller.component()])).await, controller)
        .await;
}

async fn keeps_replicas(cluster: &Cluster, component: &str, api_version: &str) {
    let (api, installation) = (cluster.api(), Installation::apply(cluster, &cluster.overlay_of(&[component])).await);
    let (pod, labels) = (Pod::start(&installation).await, json!({"app": "web"}));
    api.create_namespace(component).await;
    let stray = json!({"metadata": {"name": "stray", "labels": labels}, "spec": objects::pod("stray")["spec"]});
    let selector = if api_version == "v1" { labels.clone() } else { json!({"matchLabels": labels}) };
    let template = json!({"metadata": {"labels": labels}, "spec": stray["spec"]});
    let owners = paths::namespaced(api_version, component, &format!("{component}s"));
    api.create(&paths::pods(component), stray).await;
    api.create(&owners, json!({"metadata": {"name": "web"}, "spec": {"selector": selector, "template": template}}))
        .await;
    for replicas in [2, 0] {
        api.patch(&format!("{owners}/web"), json!({"spec": {"replicas": replicas}})).await;
        api.until(&format!("{owners}/web"), "has its replicas", |owner| owner["status"]["replicas"] == replicas).await;
    }
    pod.stop_beside_standby().await;
}

async fn works(cluster: &Cluster, installation: Installation<'_>, controller: Controller) {
    let pod = Pod::start(&installation).await;
    Chore::set(cluster.api(), controller, "alone").await.until_done().await;
    pod.stop_beside_standby().await;
}
