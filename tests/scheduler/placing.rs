//! Where pods go, what is said about those that fit nowhere, and what wakes them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, node, text};
use testbed::{paths, until};

use super::scene::{Scene, pod};

scenarios! {
    binds_and_says_so,
    explains_a_refusal_and_keeps_its_transition_time,
    keeps_the_conditions_of_others,
    gates_hold_a_pod,
    a_finished_pod_makes_room,
    a_burst_never_overcommits,
    profiles_differ,
    replicas_spread_by_default,
    affinity_follows_namespace_labels => "does not wake a pod for one that only its namespace selector matches",
    wakes_when_a_repelling_pod_leaves => "leaves the pod parked (kubernetes/kubernetes#134393)",
    an_absurd_request_stays_pending => "lets the request wrap around (kubernetes/kubernetes#102134)",
}

const HOST: &str = "kubernetes.io/hostname";

async fn pods_by_node(scene: &Scene) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for pod in scene.api.list(&paths::pods(&scene.namespace)).await {
        *counts.entry(text(&pod["spec"]["nodeName"]).to_owned()).or_default() += 1;
    }
    counts
}

fn required(kind: &str, term: Value) -> Value {
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

async fn binds_and_says_so(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("theirs", "1").spec(json!({"schedulerName": "other"}))).await;
    let ours = scene.add_pod(pod("ours", "1")).await;
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("ours").await, "a");

    let event = scene.event("ours", "Scheduled").await;
    assert_eq!(event["message"], format!("Successfully assigned {}/ours to a", scene.namespace));
    assert_eq!(
        [&event["type"], &event["action"], &event["reportingComponent"]],
        ["Normal", "Binding", "default-scheduler"]
    );
    assert_eq!(event["involvedObject"]["uid"], objects::uid(&ours));
    let theirs = scene.pod("theirs").await;
    assert_eq!([&theirs["spec"]["nodeName"], &theirs["status"]["conditions"]], [&Value::Null; 2]);
}

async fn explains_a_refusal_and_keeps_its_transition_time(scene: &Scene) {
    const LONG_AGO: &str = "2001-01-01T00:00:00Z";
    scene.add_pod(pod("p", "2")).await;
    let scheduler = scene.scheduler();
    let first = scene.refused("p", "no nodes available to schedule pods").await;
    assert_eq!([&first["status"], &first["reason"]], ["False", "Unschedulable"]);
    assert!(first["lastTransitionTime"].is_string(), "{first}");
    assert_eq!(first["observedGeneration"].as_i64(), (!scene.predates(34).await).then_some(1));
    let event = scene.event("p", "FailedScheduling").await;
    assert_eq!(
        [&event["type"], &event["action"], &event["message"]],
        ["Warning", "Scheduling", text(&first["message"])]
    );
    drop(scheduler);

    let backdated = first.with(json!({"lastTransitionTime": LONG_AGO}));
    scene.api.patch_status(&scene.pod_path("p"), json!({"conditions": [backdated]})).await;
    scene.add_node(node("small").capacity(json!({"cpu": "1"}))).await;
    scene.add_node(node("cordoned").spec(json!({"unschedulable": true}))).await;
    scene.add_node(node("tainted").spec(json!({"taints": [{"key": "spot", "effect": "NoSchedule"}]}))).await;
    let _scheduler = scene.scheduler();
    let second = scene.refused("p", "0/3").await;
    assert_eq!(
        second["message"],
        "0/3 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint(s), 1 node(s) were unschedulable. \
         no new claims to deallocate, preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling."
    );
    assert_eq!(second["lastTransitionTime"], LONG_AGO);

    scene.api.patch(&paths::node("tainted"), json!({"spec": {"taints": null}})).await;
    assert_eq!(scene.bound("p").await, "tainted");
}

async fn keeps_the_conditions_of_others(scene: &Scene) {
    let theirs = json!({"type": "example.test/Admitted", "status": "False", "reason": "Queued"});
    scene.add_pod(pod("p", "1")).await;
    let before = scene.api.patch_status(&scene.pod_path("p"), json!({"conditions": [theirs]})).await;
    let _scheduler = scene.scheduler();
    let first = scene.refused("p", "no nodes available").await;
    assert!(first["lastTransitionTime"].is_string(), "{first}");
    scene.add_node(node("small").capacity(json!({"cpu": "500m"}))).await;
    assert_eq!(scene.refused("p", "Insufficient cpu").await["lastTransitionTime"], first["lastTransitionTime"]);
    assert_eq!(condition(&scene.pod("p").await, "example.test/Admitted"), &before["status"]["conditions"][0]);
}

async fn gates_hold_a_pod(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("gated", "1").spec(json!({"schedulingGates": [{"name": "example.test/quota"}]}))).await;
    scene.add_pod(pod("later", "1")).await;
    let _scheduler = scene.scheduler();
    scene.event("later", "Scheduled").await;
    assert_eq!(condition(&scene.pod("gated").await, "PodScheduled")["reason"], "SchedulingGated");
    assert!(scene.api.events(&scene.namespace, "gated", "FailedScheduling").await.is_empty());
    scene.api.patch(&scene.pod_path("gated"), json!({"spec": {"schedulingGates": null}})).await;
    assert_eq!(scene.bound("gated").await, "a");
}

async fn a_finished_pod_makes_room(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("job", "3").on_node("a")).await;
    scene.add_pod(pod("next", "3")).await;
    let _scheduler = scene.scheduler();
    scene.refused("next", "Insufficient cpu").await;
    scene.api.patch_status(&scene.pod_path("job"), json!({"phase": "Succeeded"})).await;
    assert_eq!(scene.bound("next").await, "a");
}

async fn a_burst_never_overcommits(scene: &Scene) {
    scene.api.create_all(paths::NODES, (0..10).map(|n| node(&format!("n{n}")))).await;
    scene.api.create_all(&paths::pods(&scene.namespace), (0..100).map(|n| pod(&format!("p{n}"), "450m"))).await;
    let _scheduler = scene.scheduler();
    let mut expected: BTreeMap<_, _> = (0..10).map(|n| (format!("n{n}"), 8)).collect();
    expected.insert(String::new(), 20);
    until("every pod is bound or refused", async || {
        let pending =
            scene.api.list(&format!("{}?fieldSelector=spec.nodeName%3D", paths::pods(&scene.namespace))).await;
        pending.iter().all(|pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable")
    })
    .await;
    assert_eq!(pods_by_node(scene).await, expected);
}

async fn profiles_differ(scene: &Scene) {
    for name in ["busy", "idle", "reserved"] {
        scene.add_node(node(name)).await;
    }
    scene
        .api
        .patch(&paths::node("reserved"), json!({"spec": {"taints": [{"key": "vip", "effect": "NoSchedule"}]}}))
        .await;
    scene.add_pod(objects::pod("seed").requests(json!({"cpu": "1", "memory": "8Gi"})).on_node("busy")).await;
    let only_reserved =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": ["reserved"]}]}]});
    let _scheduler = scene.scheduler_with(json!({"profiles": [
        {"schedulerName": "default-scheduler"},
        {"schedulerName": "packer", "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}},
        ]},
        {"schedulerName": "vip", "plugins": {"filter": {"disabled": [{"name": "TaintToleration"}]}}, "pluginConfig": [
            {"name": "NodeAffinity", "args": {"addedAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": only_reserved}}},
        ]},
    ]}));
    for (profile, expected) in [("packer", "busy"), ("default-scheduler", "idle"), ("vip", "reserved")] {
        let pod = objects::pod(profile).requests(json!({"cpu": "500m", "memory": "4Gi"}));
        scene.add_pod(pod.spec(json!({"schedulerName": profile}))).await;
        assert_eq!(scene.bound(profile).await, expected);
        assert_eq!(scene.event(profile, "Scheduled").await["reportingComponent"], profile);
    }
}

/// Without the owner's selector, every replica would go to the far emptier node.
async fn replicas_spread_by_default(scene: &Scene) {
    scene.add_node(node("empty")).await;
    scene.add_node(node("loaded")).await;
    scene.add_pod(objects::pod("load").requests(json!({"cpu": "400m", "memory": "3Gi"})).on_node("loaded")).await;
    let set = objects::deployment("web", 2).with(json!({"kind": "ReplicaSet"}));
    let set = scene.api.create(&paths::replica_sets(&scene.namespace), set).await;
    let replica = |name| objects::pod(name).label("app", "web").owners([objects::controller(&set)]);
    scene.add_pod(replica("first").on_node("empty")).await;
    scene.add_pod(replica("second")).await;
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("second").await, "loaded");
}

async fn affinity_follows_namespace_labels(scene: &Scene) {
    let namespace = format!("{}/{}", paths::NAMESPACES, scene.namespace);
    scene.api.patch(&namespace, json!({"metadata": {"labels": {"team": "data"}}})).await;
    scene.add_node(node("a")).await;
    scene.add_node(node("b")).await;
    let term = json!({
        "topologyKey": HOST,
        "labelSelector": {"matchLabels": {"app": "db"}},
        "namespaceSelector": {"matchLabels": {"team": "data"}},
    });
    scene.add_pod(pod("client", "1").spec(required("podAffinity", term))).await;
    let _scheduler = scene.scheduler();
    scene.refused("client", "2 node(s) didn't match pod affinity rules").await;
    scene.add_pod(pod("db", "2").label("app", "db").on_node("b")).await;
    assert_eq!(scene.bound("client").await, "b");
}

async fn wakes_when_a_repelling_pod_leaves(scene: &Scene) {
    scene.add_node(node("a")).await;
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "noisy"}}});
    scene.add_pod(pod("loner", "1").on_node("a").spec(required("podAntiAffinity", term))).await;
    scene.add_pod(pod("p", "1").label("app", "noisy")).await;
    let _scheduler = scene.scheduler();
    scene.refused("p", "1 node(s) didn't satisfy existing pods anti-affinity rules").await;
    scene.delete_pod("loner").await;
    assert_eq!(scene.bound("p").await, "a");
}

async fn an_absurd_request_stays_pending(scene: &Scene) {
    scene.add_node(node("a")).await;
    let halves = ["one", "two"].map(|name| objects::container(name, json!({"memory": "5E"})));
    scene.add_pod(objects::pod("whole").requests(json!({"memory": "50E"}))).await;
    scene.add_pod(objects::pod("summed").spec(json!({"containers": halves}))).await;
    let _scheduler = scene.scheduler();
    scene.refused("whole", "1 Insufficient memory").await;
    scene.refused("summed", "1 Insufficient memory").await;
}
