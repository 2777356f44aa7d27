//! The scheduler behind a connection that loses, delays and garbles things.

use std::time::Duration;

use serde_json::json;
use testbed::objects::{self, Edit, condition, node};
use testbed::{Ending, Fault, Proxy, When, holds, paths, until};

use super::scene::{Scene, pod};

scenarios! {
    a_lost_bind_reply_books_the_node_once => "frees the node when a binding fails in any way",
    a_bind_that_lands_late_books_the_node_once => "frees the node when a binding fails in any way",
    a_refused_bind_is_reported_and_tried_again,
    a_webhooks_failure_frees_the_room_at_once,
    a_bind_that_keeps_failing_is_repeated_after_a_dry_run => "reports each failed binding and starts over",
    failing_binds_hold_up_no_other_pod => "reports each failed binding and starts over",
    a_status_that_lands_late_leaves_a_bound_pod_alone => "waits for the patch before it tries the pod again",
    a_failed_status_is_written_again,
    an_unreadable_pod_closes_its_node => "stops reading pods altogether",
    a_relist_replaces_a_pod_under_its_old_name => "exits (kubernetes/kubernetes#141255)",
    missing_permissions_are_named,
    a_backlog_delays_no_other_namespace_and_an_urgent_pod_overtakes_it => "decides on the whole backlog at once",
    a_newer_server_gets_a_warning => "does not look",
}

fn binding(pod: &str) -> When {
    When::post(&format!("*/pods/{pod}/binding"))
}

fn status_patch(pod: &str) -> When {
    When::patch(&format!("*/pods/{pod}/status"))
}

async fn a_lost_bind_reply_books_the_node_once(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("first", "3").spec(json!({"priorityClassName": "system-node-critical"}))).await;
    scene.add_pod(pod("second", "3")).await;
    let proxy = scene.proxy().await;
    let held = proxy.inject(binding("first"), Fault::Hold);
    let lost = proxy.inject(binding("first"), Fault::LoseReply);
    let _scheduler = scene.scheduler_behind(&proxy);
    held.until_hit().await;
    scene.refused("second", "Insufficient cpu").await;
    // The scheduler must not learn of the binding from its watch either.
    proxy.inject(When::watch("*/pods"), Fault::HoldReply);
    held.release();

    scene.event("first", "Scheduled").await;
    assert_eq!((lost.hits(), proxy.count(&binding("second"))), (1, 0));
    assert_eq!(condition(&scene.pod("first").await, "PodScheduled")["status"], "True");
}

async fn a_bind_that_lands_late_books_the_node_once(scene: &Scene) {
    scene.add_node(node("a")).await;
    let proxy = scene.proxy().await;
    let timeouts = proxy.inject(binding("first"), Fault::Status(504));
    let _scheduler = scene.scheduler_behind(&proxy);
    scene.add_pod(pod("first", "3")).await;
    timeouts.until_hit().await;
    scene.add_pod(pod("second", "3")).await;
    scene.refused("second", "Insufficient cpu").await;
    let warning = scene.event("first", "FailedScheduling").await;
    assert!(warning["message"].as_str().unwrap().starts_with("still trying to bind the pod to a: "), "{warning}");

    // One of the requests that timed out takes effect after all.
    scene.bind("first", "a").await;
    scene.event("first", "Scheduled").await;
    assert_eq!(proxy.count(&binding("second")), 0);
}

async fn a_refused_bind_is_reported_and_tried_again(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("p", "3")).await;
    let proxy = scene.proxy().await;
    let denial =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 403, "message": "not today"});
    let denied = proxy.inject(binding("p"), Fault::Answer(403, denial));
    let _scheduler = scene.scheduler_behind(&proxy);
    let refusal = scene.refused("p", "running Bind plugin \"DefaultBinder\": not today").await;
    assert_eq!(refusal["reason"], "SchedulerError");
    denied.release();
    assert_eq!(scene.bound("p").await, "a");
    // The target's kind, as protobuf spells it.
    assert_eq!(proxy.count(&binding("p").body("\n\u{4}Node")), proxy.count(&binding("p")));
}

async fn a_webhooks_failure_frees_the_room_at_once(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("stuck", "3")).await;
    let proxy = scene.proxy().await;
    let message = "Internal error occurred: failed calling webhook \"down.example.test\": context deadline exceeded";
    let failure = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 500, "message": message});
    proxy.inject(binding("stuck"), Fault::Answer(500, failure));
    let _scheduler = scene.scheduler_behind(&proxy);
    scene.refused("stuck", "failed calling webhook").await;
    scene.add_pod(pod("healthy", "3")).await;
    assert_eq!(scene.bound("healthy").await, "a");
}

async fn a_bind_that_keeps_failing_is_repeated_after_a_dry_run(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("p", "1")).await;
    let proxy = scene.proxy().await;
    proxy.inject(binding("p").times(4), Fault::Status(500));
    let _scheduler = scene.scheduler_behind(&proxy);
    assert_eq!(scene.bound("p").await, "a");
    let is_dry_run: Vec<_> = proxy.seen(&binding("p")).iter().map(|seen| seen.parameter("dryRun").is_some()).collect();
    assert_eq!(is_dry_run[4..], [true, false]);
}

async fn failing_binds_hold_up_no_other_pod(scene: &Scene) {
    const MORE_THAN_GO_AT_ONCE: usize = 260;
    scene.add_node(node("a").capacity(json!({"pods": "300"}))).await;
    let doomed = (0..MORE_THAN_GO_AT_ONCE).map(|n| pod(&format!("doomed-{n}"), "1m"));
    scene.api.create_all(&paths::pods(&scene.namespace), doomed).await;
    let proxy = scene.proxy().await;
    let failing = proxy.inject(binding("doomed-*"), Fault::Status(500));
    proxy.inject(When::get("*/pods/doomed-*"), Fault::Status(500));
    let _scheduler = scene.scheduler_behind(&proxy);
    failing.until_hits(MORE_THAN_GO_AT_ONCE).await;
    scene.add_pod(pod("healthy", "1")).await;
    assert_eq!(scene.bound("healthy").await, "a");
}

async fn a_backlog_delays_no_other_namespace_and_an_urgent_pod_overtakes_it(scene: &Scene) {
    // The backlog alone would fill the node.
    scene.add_node(node("a").capacity(json!({"pods": "270"}))).await;
    let never = json!({"preemptionPolicy": "Never", "value": 100});
    let class = objects::object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(never);
    scene.api.create(paths::PRIORITY_CLASSES, class).await;
    scene.api.create_all(&paths::pods(&scene.namespace), (0..270).map(|n| pod(&format!("bulk-{n}"), "1m"))).await;
    let proxy = scene.proxy().await;
    let slow = proxy.inject(When::post(&format!("*/{}/pods/*/binding", scene.namespace)), Fault::Hold);
    let _scheduler = scene.scheduler_behind(&proxy);
    slow.until_hit().await;

    scene.api.create_namespace("elsewhere").await;
    scene.api.create(&paths::pods("elsewhere"), pod("healthy", "1m")).await;
    scene.api.until_bound("elsewhere", "healthy").await;
    scene.api.delete_with(&paths::pods("elsewhere"), json!({"gracePeriodSeconds": 0})).await;

    let delivered = proxy.inject(When::watch("*/pods"), Fault::DelayReply(Duration::ZERO));
    scene.add_pod(pod("urgent", "1").spec(json!({"priorityClassName": "urgent"}))).await;
    delivered.until_hit().await;
    scene.stays_pending("urgent").await;
    slow.release();
    assert_eq!(scene.bound("urgent").await, "a");
}

async fn a_status_that_lands_late_leaves_a_bound_pod_alone(scene: &Scene) {
    scene.add_pod(pod("p", "1")).await;
    let proxy = scene.proxy().await;
    let held = proxy.inject(status_patch("p"), Fault::Hold);
    let _scheduler = scene.scheduler_behind(&proxy);
    held.until_hit().await;
    scene.add_node(node("a")).await;
    scene.bound("p").await;
    held.release();
    until("the patch is answered", async || proxy.seen(&status_patch("p"))[0].status).await;
    holds("p is scheduled", async || condition(&scene.pod("p").await, "PodScheduled")["status"] == "True").await;
}

async fn a_failed_status_is_written_again(scene: &Scene) {
    scene.add_pod(pod("p", "1")).await;
    let proxy = scene.proxy().await;
    proxy.inject(status_patch("p").times(2), Fault::Status(500));
    let _scheduler = scene.scheduler_behind(&proxy);
    scene.refused("p", "no nodes available").await;
    // The usual update takes one request and no read.
    assert_eq!((proxy.count(&status_patch("p")), proxy.count(&When::get("*/pods/p"))), (3, 0));
}

async fn an_unreadable_pod_closes_its_node(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_node(node("b").capacity(json!({"cpu": "1"}))).await;
    scene.add_pod(pod("garbled", "123m").on_node("a")).await;
    scene.add_pod(pod("large", "2")).await;
    scene.add_pod(pod("small", "1")).await;
    let proxy = scene.proxy().await;
    proxy.inject(When::any("*/pods"), Fault::rewrite("\u{4}123m", "\u{4}1?3m"));
    let scheduler = scene.scheduler_behind(&proxy);
    scheduler.until_logged(&format!("{}/garbled", scene.namespace)).await;
    assert_eq!(scene.bound("small").await, "b");
    scene.refused("large", "0/2 nodes are available").await;
    scene.delete_pod("garbled").await;
    assert_eq!(scene.bound("large").await, "a");
}

async fn a_relist_replaces_a_pod_under_its_old_name(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_node(node("b")).await;
    scene.add_pod(pod("db-0", "3").on_node("a")).await;
    scene.add_pod(pod("wants-a", "3").spec(json!({"nodeSelector": {"kubernetes.io/hostname": "a"}}))).await;
    let proxy = scene.proxy().await;
    let scheduler = scene.scheduler_behind(&proxy);
    scene.refused("wants-a", "1 Insufficient cpu").await;

    let pods = When::watch("*/pods");
    proxy.until_watching(&pods).await;
    let lag = proxy.inject(pods.clone(), Fault::HoldReply);
    scene.delete_pod("db-0").await;
    scene.add_pod(pod("db-0", "3").on_node("b")).await;
    proxy.end_watches(&pods, Ending::Error(410));
    lag.release();

    assert_eq!(scene.bound("wants-a").await, "a");
    scene.add_pod(pod("late", "3")).await;
    scene.refused("late", "2 Insufficient cpu").await;
    scheduler.assert_running();
}

/// Until it can read everything, the scheduler cannot know what it would be overlooking.
async fn missing_permissions_are_named(scene: &Scene) {
    const USER: &str = "half-trusted";
    let rule = |groups: &[&str]| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    scene.plane.grant(USER, rule(&["", "apps", "events.k8s.io", "resource.k8s.io", "storage.k8s.io"])).await;
    scene.add_node(node("a")).await;
    scene.add_pod(pod("p", "1")).await;
    let scheduler = scene.scheduler_with(json!({"clientConnection": {"kubeconfig": scene.plane.kubeconfig_for(USER)}}));
    let line = scheduler.until_logged("poddisruptionbudgets.policy is forbidden").await;
    assert!(line.contains("cannot list") || line.contains("cannot watch"), "{line}");
    scene.stays_pending("p").await;
    scene.plane.grant(USER, rule(&["policy"])).await;
    assert_eq!(scene.bound("p").await, "a");
}

async fn a_newer_server_gets_a_warning(scene: &Scene) {
    for (minor, is_newer) in [("37", false), ("38", true)] {
        // As an administrator: an older server's role for the scheduler lacks what these versions grant.
        let proxy = Proxy::start(&scene.plane).await;
        let version = json!({"major": "1", "minor": format!("{minor}+"), "gitVersion": format!("v1.{minor}.9")});
        proxy.inject(When::get("/version"), Fault::Answer(200, version));
        let scheduler = scene.scheduler_behind(&proxy);
        scheduler.until_logged("is placing pods").await;
        assert_eq!(scheduler.log().contains("the API server is newer than 1.37"), is_newer, "{}", scheduler.log());
    }
}
