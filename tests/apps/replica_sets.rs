//! What the simulator cannot show: protobuf, admission, the stock roles and the stock controller.

use futures::future::join_all;
use serde_json::{Value, json};
use testbed::{
    Api, ControlPlane, Process, holds,
    objects::{self, Edit, condition},
    paths, until,
};

use crate::harness::Fixture;
use crate::support::run;

scenarios! {
    a_replica_set_adopts_makes_and_counts_pods,
    a_replication_controller_adopts_makes_and_counts_pods,
    a_refusal_is_reported_until_it_ends,
    a_shadow_and_the_stock_controllers_agree_with_what_is_settled,
}

const CONTROLLERS: &str = "replicaset,replicationcontroller";

/// Both controllers, each under its stock role.
struct Running {
    process: Process,
    plane: ControlPlane,
}

fn start(plane: &ControlPlane, flag: &str) -> Process {
    run(CONTROLLERS, &plane.kubeconfig_flag(), &["--leader-elect=true", "-v=2", flag])
}

impl Fixture for Running {
    async fn set_up(plane: ControlPlane) -> Self {
        Self { process: start(&plane, "--use-service-account-credentials"), plane }
    }

    async fn check(&self) {
        assert_eq!(self.process.terminate().await.code(), Some(0));
        let log = self.process.log();
        assert!(!log.contains("cannot update") && !log.contains("cannot create"), "{log}");
    }
}

async fn a_replica_set_adopts_makes_and_counts_pods(running: &Running) {
    pods_are_adopted_made_and_counted(running.plane.api(), "ReplicaSet").await;
}

async fn a_replication_controller_adopts_makes_and_counts_pods(running: &Running) {
    pods_are_adopted_made_and_counted(running.plane.api(), "ReplicationController").await;
}

async fn a_shadow_and_the_stock_controllers_agree_with_what_is_settled(Running { process, plane }: &Running) {
    let api = plane.api();
    join_all(["ReplicaSet", "ReplicationController"].map(|kind| pods_are_adopted_made_and_counted(api, kind))).await;
    process.terminate().await;

    let (before, shadow) = (everything(api).await, start(plane, "--shadow"));
    shadow.until_logged("listed").await;
    holds("a shadow finds nothing to do", async || !shadow.log().contains("would")).await;
    api.create_namespace("shadowed").await;
    api.create(&collection("ReplicaSet", "shadowed"), workload("ReplicaSet", "web", 1)).await;
    shadow.until_logged("would create a pod").await;
    let _stock = plane.run_controller_manager(CONTROLLERS, &[]);
    shadow.until_logged("agreed: would create a pod").await;
    api.until(&format!("{}/web", collection("ReplicaSet", "shadowed")), "is counted", |it| {
        it["status"]["replicas"] == 1
    })
    .await;
    assert_eq!(everything(api).await, before, "the stock controllers changed what sternpost had settled");
    assert!(!shadow.log().contains("disagreed"), "{}", shadow.log());
}

pub(crate) fn workload(kind: &str, name: &str, replicas: u32) -> Value {
    let labels = json!({"app": name});
    let (api_version, selector) =
        if kind == "ReplicaSet" { ("apps/v1", json!({"matchLabels": labels})) } else { ("v1", labels.clone()) };
    let pod = objects::pod(name).spec(json!({"hostAliases": [{"ip": "192.0.2.1", "hostnames": ["unread.test"]}]}));
    let template = json!({"metadata": {"labels": labels, "annotations": {"note": "é"}}, "spec": pod["spec"]});
    objects::object(api_version, kind, name)
        .spec(json!({"replicas": replicas, "selector": selector, "template": template}))
}

fn collection(kind: &str, namespace: &str) -> String {
    let api_version = if kind == "ReplicaSet" { "apps/v1" } else { "v1" };
    paths::namespaced(api_version, namespace, &format!("{}s", kind.to_lowercase()))
}

async fn everything(api: &Api) -> Vec<Value> {
    let mut objects = Vec::new();
    for kind in ["ReplicaSet", "ReplicationController"] {
        objects.extend(api.list(&collection(kind, &kind.to_lowercase())).await);
        objects.extend(api.list(&paths::pods(&kind.to_lowercase())).await);
    }
    objects
}

async fn pods_are_adopted_made_and_counted(api: &Api, kind: &str) {
    let namespace = &kind.to_lowercase();
    api.create_namespace(namespace).await;
    let (pods, path) = (paths::pods(namespace), format!("{}/web", collection(kind, namespace)));
    let owner = api.create(&collection(kind, namespace), workload(kind, "web", 1).annotation("kept", "yes")).await;
    api.until(&path, "has a pod", |set| set["status"]["replicas"] == 1).await;
    let made = api.list(&pods).await.remove(0);
    assert_eq!(made["spec"]["hostAliases"][0]["hostnames"][0], "unread.test");
    assert_eq!(made["metadata"]["annotations"]["note"], "é");
    assert_eq!(made["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    api.until_event(namespace, "web", "SuccessfulCreate").await;

    // Once it is adopted, the pod without a node is the one too many.
    api.create(&pods, objects::pod("stray").label("app", "web").on_node("a")).await;
    api.until_gone(&paths::pod(namespace, objects::name(&made))).await;
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    api.patch_status(&paths::pod(namespace, "stray"), ready).await;
    let set = api.until(&path, "is available", |set| set["status"]["availableReplicas"] == 1).await;
    assert_eq!((&set["spec"], &set["metadata"]["annotations"]), (&owner["spec"], &owner["metadata"]["annotations"]));
    assert_eq!(set["metadata"]["managedFields"].as_array().unwrap().len(), 2, "{set}");

    api.patch(&paths::pod(namespace, "stray"), json!({}).label("app", "debug")).await;
    api.until(&paths::pod(namespace, "stray"), "is released", |pod| pod["metadata"]["ownerReferences"].is_null()).await;
    until("it is replaced", async || api.list(&pods).await.len() == 2).await;
    let is_counted = |set: &Value| set["status"]["replicas"] == 1 && set["status"]["readyReplicas"].is_null();
    api.until(&path, "counts the replacement", is_counted).await;
}

async fn a_refusal_is_reported_until_it_ends(running: &Running) {
    let api = running.plane.api();
    let enforce = |level| json!({}).label("pod-security.kubernetes.io/enforce", level);
    api.create_namespace("refused").await;
    api.patch("/api/v1/namespaces/refused", enforce("restricted")).await;
    let path = format!("{}/web", collection("ReplicaSet", "refused"));
    until("pods are refused", async || {
        let probe = format!("{}?dryRun=All", paths::pods("refused"));
        api.request(testbed::Method::POST, &probe, Some(&objects::pod("probe"))).await.status == 403
    })
    .await;
    api.create(&collection("ReplicaSet", "refused"), workload("ReplicaSet", "web", 3)).await;
    api.until(&path, "has failed", |set| condition(set, "ReplicaFailure")["reason"] == "FailedCreate").await;
    let event = api.until_event("refused", "web", "FailedCreate").await;
    assert!(event.to_string().contains("violates PodSecurity"), "{event}");
    api.patch("/api/v1/namespaces/refused", enforce("privileged")).await;
    api.until(&path, "recovers", |set| set["status"]["replicas"] == 3 && condition(set, "ReplicaFailure").is_null())
        .await;
}
