//! The simulated kubelet and driver, opposite the real attach-detach controller.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testbed::Operation::{Attach, Detach};
use testbed::objects::{self, DRIVER, Edit, condition, volumes_in_use};
use testbed::{Api, Attacher, Behaviour, ControlPlane, Nodes, holds, paths};

const NS: &str = "default";

#[tokio::test]
async fn simulated_nodes_and_disks() {
    let plane = ControlPlane::start().await;
    let _controller = plane.run_controller_manager("attachdetach", &[]);
    let (api, nodes, attacher) = (plane.api(), Nodes::start(plane.api()), Attacher::start(plane.api(), DRIVER));
    tokio::join!(
        pods_run_finish_and_go(api, &nodes),
        a_node_that_is_off_does_nothing(api, &nodes),
        a_disk_moves_only_once_unmounted(api, &nodes, &attacher),
        the_driver_fails_and_dawdles(api, &nodes, &attacher),
        a_pending_resize_finishes_on_mount(api, &nodes),
    );
}

fn graceful_pod(name: &str, node: &str) -> Value {
    objects::pod(name).on_node(node).spec(json!({"terminationGracePeriodSeconds": 3600}))
}

async fn phase(api: &Api, pod: &str) -> Value {
    api.get(&paths::pod(NS, pod)).await["status"]["phase"].take()
}

async fn pods_run_finish_and_go(api: &Api, nodes: &Nodes) {
    nodes.add(objects::node("plain")).await;
    let init = json!({"initContainers": [objects::container("init", json!({}))]});
    let pods = ["good", "bad", "leaving"].map(|name| graceful_pod(name, "plain").spec(init.clone()));
    api.create_all(&paths::pods(NS), pods).await;
    nodes.finish_pod(NS, "good", 0).await;
    nodes.finish_pod(NS, "bad", 1).await;
    nodes.until_running(NS, "leaving").await;
    assert_eq!(condition(&api.delete(&paths::pod(NS, "leaving")).await, "Ready")["status"], "True");
    api.until_gone(&paths::pod(NS, "leaving")).await;
    assert_eq!([phase(api, "good").await, phase(api, "bad").await], ["Succeeded", "Failed"]);
}

async fn a_node_that_is_off_does_nothing(api: &Api, nodes: &Nodes) {
    nodes.add(objects::node("dark")).await;
    nodes.power_off("dark").await;
    assert_eq!(condition(&api.get(&paths::node("dark")).await, "Ready")["status"], "Unknown");
    api.create(&paths::pods(NS), graceful_pod("waiting", "dark")).await;
    holds("the pod waits", async || phase(api, "waiting").await == "Pending").await;
    nodes.power_on("dark").await;
    nodes.until_running(NS, "waiting").await;
}

async fn a_disk_moves_only_once_unmounted(api: &Api, nodes: &Nodes, attacher: &Attacher) {
    for node in ["from", "to"] {
        nodes.add(objects::node(node)).await;
    }
    api.create_bound_volume(NS, objects::volume("moving")).await;
    api.create(&paths::pods(NS), graceful_pod("first", "from").claims(&["moving"])).await;
    nodes.until_running(NS, "first").await;
    assert_eq!(volumes_in_use(&api.get(&paths::node("from")).await), [objects::unique_volume_name(DRIVER, "moving")]);

    nodes.set_unmounts_stuck("from", true).await;
    api.delete(&paths::pod(NS, "first")).await;
    api.create(&paths::pods(NS), graceful_pod("second", "to").claims(&["moving"])).await;
    holds("the disk stays", async || attacher.history("moving").len() == 1 && phase(api, "second").await == "Pending")
        .await;

    nodes.set_unmounts_stuck("from", false).await;
    nodes.until_running(NS, "second").await;
    api.until_gone(&paths::pod(NS, "first")).await;
    let history = attacher.history("moving");
    let history: Vec<_> = history.iter().map(|call| (call.operation, &*call.node)).collect();
    assert_eq!(history, [(Attach, "from"), (Detach, "from"), (Attach, "to")]);
}

async fn the_driver_fails_and_dawdles(api: &Api, nodes: &Nodes, attacher: &Attacher) {
    let attachment = paths::attachment(DRIVER, "flaky", "patient");
    attacher.set_for("flaky", Attach, Behaviour::Fail("no free slot".to_owned()));
    nodes.add(objects::node("patient")).await;
    api.create_bound_volume(NS, objects::volume("flaky")).await;
    api.create(&paths::pods(NS), objects::pod("user").on_node("patient").claims(&["flaky"])).await;
    api.until(&attachment, "has failed", |it| it["status"]["attachError"]["message"] == "no free slot").await;
    assert_eq!(phase(api, "user").await, "Pending");
    attacher.set_for("flaky", Attach, Behaviour::Prompt);
    nodes.until_running(NS, "user").await;

    let (delay, start) = (Duration::from_secs(1), Instant::now());
    attacher.set_for("flaky", Detach, Behaviour::Slow(delay));
    api.delete(&paths::pod(NS, "user")).await;
    api.until_gone(&attachment).await;
    assert!(start.elapsed() >= delay);
}

async fn a_pending_resize_finishes_on_mount(api: &Api, nodes: &Nodes) {
    let claim = paths::claim(NS, "growing");
    nodes.add(objects::node("roomy")).await;
    api.create_bound_volume(NS, objects::volume("growing")).await;
    api.patch(&paths::volume("growing"), json!({"spec": {"capacity": {"storage": "2Gi"}}})).await;
    api.patch_status(&claim, json!({"conditions": [{"type": "FileSystemResizePending", "status": "True"}]})).await;
    holds("it waits for a mount", async || api.get(&claim).await["status"]["capacity"]["storage"] == "1Gi").await;

    api.create(&paths::pods(NS), objects::pod("grower").on_node("roomy").claims(&["growing"])).await;
    let claim = api.until(&claim, "has grown", |claim| claim["status"]["capacity"]["storage"] == "2Gi").await;
    assert!(condition(&claim, "FileSystemResizePending").is_null());
}
