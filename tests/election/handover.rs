//! Leaders that step down in good order.

use nix::sys::signal::Signal;
use serde_json::Value;
use testbed::{ControlPlane, Fault, Proxy, SCHEDULER, When, holds, objects, paths};

use super::rig::{EAGER, GLACIAL, Scene, holder, sternpost, timing_flags};
use crate::support::NODE_TTL;

scenarios! {
    sigterm_drains_and_then_releases_to_a_watching_standby,
    a_write_that_a_proxy_gave_up_on_delays_the_release,
    a_slow_write_lengthens_the_lease_and_lands,
    replicas_that_each_win_one_lease_both_work,
    kube_scheduler_and_sternpost_take_turns,
}

async fn sigterm_drains_and_then_releases_to_a_watching_standby(plane: &ControlPlane) {
    let scene = Scene::new(plane, "drain").await;
    let leader = scene.scheduler(GLACIAL).await.leading().await;
    let standby = scene.scheduler(GLACIAL).await.standing_by().await;
    let first = scene.lease().await;

    let slow = leader.proxy.inject(When::post("*/binding"), Fault::Hold);
    scene.add_pod("in-flight").await;
    slow.until_hit().await;
    leader.process.signal(Signal::SIGTERM);
    leader.process.until_logged("stopping").await;
    scene.add_pod("late").await;
    holds("the Lease outlasts the write", async || holder(&scene.lease().await) == holder(&first)).await;
    assert_eq!(standby.proxy.count(&When::write("*")), 0);

    slow.release();
    assert_eq!(leader.process.exited().await.code(), Some(0));
    plane.api().until_bound(scene.name, "late").await;
    assert_eq!((leader.bindings(), standby.bindings()), (1, 1));
    // The exit waits only briefly for the answer, so a busy server may never store the event.
    assert_eq!(leader.proxy.count(&When::post("/apis/events.k8s.io/*")), 1, "the binding's event was not sent");
    assert_eq!(scene.lease().await["spec"]["leaseTransitions"], 1);
    assert_eq!(standby.proxy.seen(&When::post("*/binding"))[0].parameter("timeout"), Some("50000ms"));
}

async fn a_write_that_a_proxy_gave_up_on_delays_the_release(plane: &ControlPlane) {
    let scene = Scene::new(plane, "doubt").await;
    let leader = scene.scheduler(GLACIAL).await.leading().await;
    let first = scene.lease().await;

    let refusal = leader.proxy.inject(When::post("*/binding"), Fault::Status(502));
    scene.add_pod("in-doubt").await;
    refusal.until_hit().await;
    leader.process.signal(Signal::SIGTERM);
    assert_eq!(leader.process.exited().await.code(), Some(0));
    let left = scene.lease().await;
    assert_eq!(holder(&left), holder(&first));
    assert!((2..=50).contains(&left["spec"]["leaseDurationSeconds"].as_u64().unwrap()), "{left}");
}

async fn a_slow_write_lengthens_the_lease_and_lands(plane: &ControlPlane) {
    let scene = Scene::new(plane, "slow").await;
    let leader = scene.scheduler(["601s", "10m", "200ms"]).await.leading().await;
    let slow = leader.proxy.inject(When::post("*/binding"), Fault::Hold);
    scene.add_pod("slow").await;
    let seconds = |lease: &Value| lease["spec"]["leaseDurationSeconds"].as_u64();
    plane.api().until(&scene.lease_path(), "outlasts the write", |lease| seconds(lease) > Some(604)).await;
    slow.release();
    plane.api().until_bound(scene.name, "slow").await;
    assert_eq!(leader.bindings(), 1);
    plane.api().until(&scene.lease_path(), "is as short as before", |lease| seconds(lease) == Some(601)).await;
}

async fn replicas_that_each_win_one_lease_both_work(plane: &ControlPlane) {
    let (scene, proxy) = (Scene::new(plane, "split").await, Proxy::start(plane).await);
    // It cannot read pods yet, so it must leave the scheduler's Lease to the other.
    let blind = proxy.inject(When::any("/api/v1/pods"), Fault::Hold);
    let first = scene.replica(proxy, EAGER, &["--controllers=ttl"]).leading().await;
    let second = scene.replica(Proxy::start(plane).await, EAGER, &["--controllers=ttl"]).standing_by().await;
    scene.place("by-second").await;
    blind.release();
    first.proxy.until_watching(&When::watch("*/leases")).await;

    let has_ttl = |node: &Value| node["metadata"]["annotations"][NODE_TTL] == "0";
    plane.api().until(&paths::node("a"), "has a TTL", has_ttl).await;
    assert_eq!((first.bindings(), second.proxy.count(&When::patch("*/nodes/a"))), (0, 0));

    let ttl = paths::lease(scene.name, "sternpost-ttl");
    let before = plane.api().get(&ttl).await;
    assert_eq!(second.process.terminate().await.code(), Some(0));
    scene.place("by-first").await;
    assert_eq!(plane.api().get(&ttl).await["spec"]["acquireTime"], before["spec"]["acquireTime"]);
    assert_eq!(holder(&scene.lease().await), holder(&before));
}

async fn kube_scheduler_and_sternpost_take_turns(plane: &ControlPlane) {
    let (api, lease) = (plane.api(), paths::lease("kube-system", "kube-scheduler"));
    let proxy = Proxy::start_as(plane, SCHEDULER).await;
    api.create(paths::NODES, objects::node("a")).await;
    let place = async |name| {
        api.create(&paths::pods("default"), objects::pod(name)).await;
        api.until_bound("default", name).await;
        proxy.count(&When::post("*/binding"))
    };
    let ours = sternpost(&proxy, GLACIAL, &[]);
    ours.until_logged("leading").await;
    let [duration, deadline, retry] = timing_flags(EAGER);
    let theirs = plane.run_scheduler(&["--leader-elect=true", "-v=4", &duration, &deadline, &retry]);
    theirs.until_logged("has not yet expired").await;
    assert_eq!(place("by-us").await, 1);

    assert_eq!(ours.terminate().await.code(), Some(0));
    assert_eq!(place("by-them").await, 1);
    let ours = sternpost(&proxy, GLACIAL, &[]);
    assert!(ours.until_logged("standing by").await.contains(holder(&api.get(&lease).await)));

    theirs.terminate().await;
    assert_eq!(place("by-us-again").await, 2);
    assert_eq!(api.get(&lease).await["spec"]["leaseTransitions"], 2);
    assert!(!ours.log().contains("forbidden"), "{}", ours.log());
}
