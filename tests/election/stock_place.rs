//! The binary under a stock component's name, identity and Lease.

use serde_json::json;
use testbed::{
    ControlPlane, Process, Sandbox,
    objects::{self, Edit},
    paths, until,
};

use super::rig::holder;
use crate::support::{BINARY, run};

scenarios! {
    the_manager_takes_turns_with_the_stock_one_under_its_roles,
    the_manager_gives_a_controller_to_the_replica_that_holds_its_lease,
    a_dead_api_holds_no_orphan_deletion_under_the_stock_roles,
    a_link_named_kube_scheduler_is_the_scheduler,
}

const MANAGER: &str = "kube-controller-manager";

fn in_place_of(plane: &ControlPlane, component: &str, flags: &[&str]) -> Process {
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_for(&format!("system:{component}")).display());
    Process::run(BINARY, [component, &kubeconfig, "--secure-port=0"].iter().chain(flags))
}

async fn scale_to(plane: &ControlPlane, replicas: usize) {
    plane.api().patch(&paths::deployment("default", "web"), json!({"spec": {"replicas": replicas}})).await;
    until("the pods are made", async || plane.api().list(&paths::pods("default")).await.len() == replicas).await;
}

async fn the_manager_takes_turns_with_the_stock_one_under_its_roles(plane: &ControlPlane) {
    let (api, lease) = (plane.api(), paths::lease("kube-system", MANAGER));
    api.create(&paths::deployments("default"), objects::deployment("web", 0)).await;
    let ours = in_place_of(plane, MANAGER, &["--use-service-account-credentials"]);
    scale_to(plane, 2).await;
    let first = holder(&api.get(&lease).await).to_owned();
    assert!(first.ends_with("_sternpost"), "{first}");
    assert!(!api.exists(&paths::lease("kube-system", "sternpost-apps")).await);

    let stock = plane.run_controller_manager("deployment,replicaset", &["--leader-elect=true"]);
    stock.until_logged("attempting to acquire leader lease").await;
    assert_eq!(holder(&api.get(&lease).await), first);
    assert_eq!(ours.terminate().await.code(), Some(0));
    scale_to(plane, 3).await;
    assert_eq!(api.list(&paths::replica_sets("default")).await.len(), 1);
    assert!(!ours.log().to_lowercase().contains("forbidden"), "{}", ours.log());
}

async fn the_manager_gives_a_controller_to_the_replica_that_holds_its_lease(plane: &ControlPlane) {
    // The replica beside the manager sees its pod, and must not wait for it in turn.
    let mut pod = objects::pod("kube-controller-manager-a");
    pod["spec"]["containers"][0]["command"] = json!([MANAGER]);
    plane.api().create(&paths::pods("kube-system"), pod).await;
    plane.api().create(&paths::deployments("default"), objects::deployment("web", 0)).await;
    let manager =
        in_place_of(plane, MANAGER, &["--controllers=deployment,replicaset", "--use-service-account-credentials"]);
    scale_to(plane, 1).await;

    let beside = run("replicaset", &plane.kubeconfig_flag(), &["--leader-elect", "-v=2"]);
    manager.until_logged("standing aside while the Lease sternpost-apps is held").await;
    scale_to(plane, 2).await;
    beside.until_logged("done: create a pod").await;
    assert_eq!(beside.terminate().await.code(), Some(0));
    scale_to(plane, 3).await;
}

async fn a_dead_api_holds_no_orphan_deletion_under_the_stock_roles(plane: &ControlPlane) {
    let (api, web) = (plane.api(), paths::deployment("default", "web"));
    let spec = json!({
        "group": "dead.example.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "absent"},
    });
    let dead = objects::object("apiregistration.k8s.io/v1", "APIService", "v1.dead.example.test").spec(spec);
    api.create("/apis/apiregistration.k8s.io/v1/apiservices", dead).await;
    let owner = api.create(&paths::deployments("default"), objects::deployment("web", 0)).await;
    let flags = ["--controllers=garbagecollector", "--use-service-account-credentials", "--gc-orphan-wait=1s"];
    let _manager = in_place_of(plane, MANAGER, &flags);
    api.delete_with(&web, json!({"propagationPolicy": "Orphan"})).await;
    api.until_gone(&web).await;
    let record = api.get("/api/v1/namespaces/kube-system/configmaps/sternpost-orphaned").await;
    assert!(record["data"].to_string().contains(objects::uid(&owner)), "{record}");
}

async fn a_link_named_kube_scheduler_is_the_scheduler(plane: &ControlPlane) {
    let (api, files) = (plane.api(), Sandbox::new().unwrap());
    let link = files.dir().join("kube-scheduler");
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig_for("system:kube-scheduler").display());
    let _scheduler = Process::run(link, [&kubeconfig, "--secure-port=0"]);
    testbed::Nodes::start(api).add(objects::node("a")).await;
    api.create(&paths::pods("default"), objects::pod("p")).await;
    assert_eq!(api.until_bound("default", "p").await, "a");
    assert!(!holder(&api.get(&paths::lease("kube-system", "kube-scheduler")).await).is_empty());
}
