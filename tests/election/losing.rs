//! Leaders that lose their Lease, and mishaps that must not cost it.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;
use testbed::{ControlPlane, Fault, Process, Proxy, When, paths, until};

use super::rig::{BRISK, EAGER, Replica, Scene, holder};
use crate::support::BINARY;

scenarios! {
    a_leader_paused_past_its_lease_writes_nothing_more,
    a_leader_that_cannot_renew_exits,
    only_another_holder_ends_a_lease_early,
    a_log_that_nobody_reads_stalls_nothing,
}

const NOT_RENEWED: &str = "not renewed within 7s";

/// Returns the line that says why.
async fn assert_lost(replica: &Replica, cause: &str) -> String {
    assert_eq!(replica.process.exited().await.code(), Some(1));
    let line = replica.process.until_logged("lost the Lease").await;
    assert!(line.contains(cause), "{line}");
    line
}

/// A scheduler that leads on a short Lease and has placed a pod. On a busy machine it may lose the Lease before that,
/// and is then started again, as the kubelet would do.
async fn working_leader(scene: &Scene<'_>) -> Replica {
    let leader = scene.scheduler(BRISK).await;
    scene.add_pod("early").await;
    until("the leader has placed a pod", async || {
        if leader.process.status().is_some() {
            assert_lost(&leader, NOT_RENEWED).await;
            leader.process.restart();
        }
        scene.plane.api().get(&paths::pod(scene.name, "early")).await["spec"]["nodeName"].is_string()
    })
    .await;
    leader
}

async fn a_leader_paused_past_its_lease_writes_nothing_more(plane: &ControlPlane) {
    let scene = Scene::new(plane, "pause").await;
    let leader = working_leader(&scene).await;

    // The leader wakes to find the pod still pending.
    leader.process.signal(Signal::SIGSTOP);
    let proxy = Proxy::start(plane).await;
    let slow = proxy.inject(When::post("*/binding"), Fault::Hold);
    let _successor = scene.replica(proxy, EAGER, &[]);
    scene.add_pod("late").await;
    slow.until_hit().await;
    leader.process.signal(Signal::SIGCONT);
    assert_lost(&leader, NOT_RENEWED).await;
    assert_eq!(leader.proxy.count(&When::write("*/pods/late/*")), 0);
    slow.release();
    plane.api().until_bound(scene.name, "late").await;
}

async fn a_leader_that_cannot_renew_exits(plane: &ControlPlane) {
    let scene = Scene::new(plane, "outage").await;
    let leader = scene.scheduler(BRISK).await.leading().await;
    leader.proxy.inject(When::any("*/leases/*"), Fault::Status(503));
    let line = assert_lost(&leader, NOT_RENEWED).await;
    assert!(line.contains(&scene.lease_path()), "{line}");
    let log = leader.process.log();
    assert!(log.lines().any(|line| line.contains("cannot renew the Lease") && line.contains("(503)")), "{log}");
}

async fn only_another_holder_ends_a_lease_early(plane: &ControlPlane) {
    let (api, scene) = (plane.api(), Scene::new(plane, "meddling").await);
    let leader = scene.scheduler(EAGER).await.leading().await;
    let (path, first) = (scene.lease_path(), scene.lease().await);
    let until_renewed = async || {
        let seen = scene.lease().await;
        api.until(&path, "is renewed", |lease| lease["spec"]["renewTime"] != seen["spec"]["renewTime"]).await
    };

    api.patch(&path, json!({"metadata": {"annotations": {"note": "kept"}}})).await;
    assert_eq!(until_renewed().await["metadata"]["annotations"]["note"], "kept");
    for fault in [Fault::LoseReply, Fault::Status(429)] {
        leader.proxy.inject(When::put("*/leases/*").times(1), fault).until_hit().await;
        until_renewed().await;
    }
    api.delete(&path).await;
    assert_eq!(holder(&api.until_exists(&path).await), holder(&first));

    api.patch(&path, json!({"spec": {"holderIdentity": "usurper"}})).await;
    assert_lost(&leader, "\"usurper\" holds it now").await;
    assert_eq!(holder(&scene.lease().await), "usurper");
}

async fn a_log_that_nobody_reads_stalls_nothing(plane: &ControlPlane) {
    let (api, scene, proxy) = (plane.api(), Scene::new(plane, "unread").await, Proxy::start(plane).await);
    // This error alone is more than a pipe holds.
    let failure = json!({"kind": "Status", "message": "x".repeat(200_000)});
    let logged = proxy.inject(When::put("*/leases/*").times(1), Fault::Answer(500, failure));
    let mut command = Command::new("sh");
    command.args(["-c", r#""$0" "$@" 2>&1 | sleep 600"#, BINARY, &proxy.kubeconfig_flag()]);
    command.args(["--controllers=storage-version-gc", "--secure-port=0", "--leader-elect-retry-period=200ms"]);
    command.arg(format!("--leader-elect-resource-namespace={}", scene.name));
    let _process = Process::spawn(command);
    logged.until_hit().await;
    let path = paths::lease(scene.name, "sternpost-storage-migration");
    let seen = api.get(&path).await;
    api.until(&path, "is renewed", |lease| lease["spec"]["renewTime"] != seen["spec"]["renewTime"]).await;
}
