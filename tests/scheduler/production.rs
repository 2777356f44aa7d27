//! The scheduler beside other replicas and other schedulers, and what it says about itself.

use serde_json::{Value, json};
use testbed::objects::{Edit, node};
use testbed::{Fault, Process, Proxy, When, holds, paths, until};

use super::mock_extender::{Answer, MockExtender};
use super::preemption::ranked;
use super::scene::{Scene, pod};
use crate::support::Endpoints;

scenarios! {
    a_new_leader_first_catches_up => "decides on whatever it has seen",
    attempts_are_counted_and_foreign_bindings_reported => "reports no foreign binding",
    its_own_binding_of_a_pod_that_has_gone_is_not_foreign => "reports no foreign binding",
    a_shadow_compares_and_writes_nothing => "has no shadow mode",
}

/// A scheduler whose metrics anyone may read.
struct Served {
    process: Process,
    endpoints: Endpoints,
}

impl Served {
    fn start(scene: &Scene, config: Value, flags: &[&str]) -> Self {
        let endpoints = Endpoints::open(&scene.plane);
        let flags = Vec::from_iter(endpoints.flags.iter().map(String::as_str).chain(flags.iter().copied()));
        Self { process: scene.scheduler_with_flags(config, &flags), endpoints }
    }

    async fn until_shown(&self, path: &str, line: &str) {
        self.endpoints.until_shown(&self.process, path, line).await;
    }

    async fn until_compared(&self, result: &str, count: usize) {
        let line =
            format!("sternpost_shadow_comparisons_total{{controller=\"scheduler\",result=\"{result}\"}} {count}");
        self.until_shown("/metrics", &line).await;
    }
}

async fn a_new_leader_first_catches_up(scene: &Scene) {
    let replica = |proxy: &Proxy| {
        let election = json!({"leaderElect": true, "leaseDuration": "10m", "renewDeadline": "9m"});
        scene
            .scheduler_with(json!({"leaderElection": election, "clientConnection": {"kubeconfig": proxy.kubeconfig()}}))
    };
    scene.add_node(node("a")).await;
    scene.add_pod(pod("large", "5")).await;
    let (first, second) = (scene.proxy().await, scene.proxy().await);
    let leader = replica(&first);
    scene.refused("large", "Insufficient cpu").await;
    let standby = replica(&second);
    second.until_watching(&When::watch("*/leases")).await;
    scene.add_pod(pod("early", "1")).await;
    scene.bound("early").await;
    assert_eq!(second.count(&When::write("*/pods/*")), 0);

    // The standby sees the next pod, but not that its only node is closed.
    let lag = second.inject(When::any("*/nodes"), Fault::HoldReply);
    scene.api.patch(&paths::node("a"), json!({"spec": {"unschedulable": true}})).await;
    assert!(leader.terminate().await.success());
    scene.add_pod(pod("late", "1")).await;
    standby.until_logged("leading").await;
    scene.stays_pending("late").await;
    lag.release();
    scene.refused("late", "1 node(s) were unschedulable").await;
    scene.api.patch(&paths::node("a"), json!({"spec": {"unschedulable": false}})).await;
    assert_eq!(scene.bound("late").await, "a");
    assert!(!standby.log().contains("foreign write"), "the last leader's bindings were in time");
}

async fn attempts_are_counted_and_foreign_bindings_reported(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("victim", "3").on_node("a")).await;
    scene.add_pod(ranked(scene, "urgent", 10).await).await;
    scene.add_pod(pod("gated", "1").spec(json!({"schedulingGates": [{"name": "example.test/wait"}]}))).await;
    let scheduler = Served::start(scene, json!({}), &[]);
    scene.event("victim", "Preempted").await;
    scene.bound("urgent").await;
    scene.add_pod(pod("large", "3")).await;
    scene.refused("large", "Insufficient cpu").await;
    for line in [
        r#"schedule_attempts_total{profile="default-scheduler",result="scheduled"} 1"#,
        r#"schedule_attempts_total{profile="default-scheduler",result="error"} 0"#,
        r#"scheduling_attempt_duration_seconds_count{profile="default-scheduler",result="scheduled"} 1"#,
        r#"framework_extension_point_duration_seconds_count{extension_point="Bind",profile="default-scheduler",status="Success"} 1"#,
        r#"cache_size{type="nodes"} 1"#,
        r#"cache_size{type="pods"} 1"#,
        r#"cache_size{type="assumed_pods"} 0"#,
        r#"pending_pods{queue="active"} 0"#,
        r#"pending_pods{queue="gated"} 1"#,
        r#"pending_pods{queue="unschedulable"} 1"#,
        r#"unschedulable_pods{plugin="SchedulingGates",profile="default-scheduler"} 1"#,
        r#"goroutines{operation="binding"} 0"#,
        r#"queue_incoming_pods_total{event="UnschedulablePodAdd",queue="active"} 1"#,
        r#"pod_scheduling_attempts_bucket{le="1"} 0"#,
        "pod_scheduling_attempts_count 1",
        r#"preemption_victims_bucket{le="1"} 1"#,
    ] {
        scheduler.until_shown("/metrics", &format!("scheduler_{line}")).await;
    }
    scheduler.until_shown("/livez?verbose", "[+]scheduler ok").await;

    scene.bind("large", "a").await;
    let report = scheduler.process.until_logged("a stale or foreign write landed").await;
    assert!(report.contains("unfit_binding") && report.contains(&format!("{}/large", scene.namespace)), "{report}");
    scene.event("large", "UnfitBinding").await;
    scene.add_pod(pod("small", "1")).await;
    scene.refused("small", "Insufficient cpu").await;
    for (kind, count) in [("unfit_binding", 1), ("binding", 0)] {
        let line = format!("sternpost_foreign_writes_total{{controller=\"scheduler\",kind=\"{kind}\"}} {count}");
        scheduler.until_shown("/metrics", &line).await;
    }
}

async fn its_own_binding_of_a_pod_that_has_gone_is_not_foreign(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("brief", "3")).await;
    let (proxy, read) = (scene.proxy().await, When::get("*/pods/brief"));
    let binding = proxy.inject(When::post("*/brief/binding"), Fault::Hold);
    proxy.inject(When::post("*/brief/binding"), Fault::LoseReply);
    let inquiry = proxy.inject(read.clone(), Fault::Hold);
    let scheduler = scene.scheduler_with(json!({"clientConnection": {"kubeconfig": proxy.kubeconfig()}}));
    binding.until_hit().await;

    let lag = proxy.inject(When::watch("*/pods"), Fault::HoldReply);
    binding.release();
    inquiry.until_hit().await;
    scene.api.delete(&paths::pod(&scene.namespace, "brief")).await;
    inquiry.release();
    until("the pod is found gone", async || proxy.seen(&read).iter().any(|read| read.status == Some(404))).await;
    holds("no failure is reported", async || {
        scene.api.events(&scene.namespace, "brief", "FailedScheduling").await.is_empty()
    })
    .await;

    lag.release();
    scene.add_pod(pod("next", "3")).await;
    assert_eq!(scene.bound("next").await, "a");
    assert!(!scheduler.log().contains("foreign write"));
}

/// The test plays the cluster's scheduler.
async fn a_shadow_compares_and_writes_nothing(scene: &Scene) {
    scene.add_node(node("idle")).await;
    scene.add_node(node("busy")).await;
    scene.add_pod(pod("load", "3").on_node("busy")).await;
    let (proxy, extender) = (scene.proxy().await, MockExtender::start(None, |_, _| Answer::Json(json!({}))).await);
    let config = json!({
        "clientConnection": {"kubeconfig": proxy.kubeconfig()},
        "extenders": [{"urlPrefix": extender.url, "filterVerb": "filter", "bindVerb": "bind"}],
    });
    proxy.inject(When::any("*/pods"), Fault::rewrite("\u{4}123m", "\u{4}1?3m"));
    let shadow = Served::start(scene, config, &["--shadow"]);
    for (name, cpu, node, foreseen, result) in [
        ("best", "500m", "idle", "would bind the pod to idle", "agreed"),
        ("worse", "500m", "busy", "would bind the pod to idle", "compatible"),
        ("unfit", "2", "busy", "would bind the pod to idle", "disagreed"),
    ] {
        scene.add_pod(pod(name, cpu)).await;
        let line = shadow.process.until_logged(&format!("{}/{name}", scene.namespace)).await;
        assert!(line.contains(foreseen), "{line}");
        scene.bind(name, node).await;
        shadow.until_compared(result, 1).await;
    }

    scene.add_pod(pod("huge", "5")).await;
    shadow.process.until_logged("would leave the pod pending with \"0/2 nodes are available").await;
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    scene.api.patch_status(&scene.pod_path("huge"), json!({"conditions": [refused]})).await;
    shadow.until_compared("agreed", 2).await;

    scene.add_pod(ranked(scene, "urgent", 10).await.requests(json!({"cpu": "4"}))).await;
    shadow.process.until_logged(&format!("would preempt {}/best on idle", scene.namespace)).await;
    scene.api.patch_status(&scene.pod_path("urgent"), json!({"nominatedNodeName": "idle"})).await;
    shadow.until_compared("agreed", 3).await;

    scene.add_pod(pod("garbled", "123m")).await;
    shadow.process.until_logged("sternpost cannot decode this pod").await;
    scene.bind("garbled", "idle").await;
    shadow.until_compared("disagreed", 2).await;

    assert!(shadow.process.terminate().await.success());
    let summary = shadow.process.until_logged("shadow summary").await;
    assert!(summary.contains("agreed=3 compatible=1 disagreed=2"), "{summary}");
    assert_eq!(proxy.count(&When::write("*")), 0);
    assert!(extender.asked("filter").is_empty() && extender.asked("bind").is_empty());
}
