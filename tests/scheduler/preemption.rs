//! Making room for important pods.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, condition, is_deleting, node};
use testbed::{Fault, When, holds, paths};

use super::scene::{Scene, pod};

scenarios! {
    a_victim_is_marked_and_the_place_is_kept,
    a_budget_steers_the_choice,
    an_empty_selector_covers_every_pod => "ignores such a budget (kubernetes/kubernetes#141785)",
    a_burst_spends_an_allowance_once => "counts only what the budget's status says",
    a_pod_that_never_preempts_says_so,
    a_failed_delete_is_tried_again,
    a_victims_namesake_is_spared => "deletes by name alone",
    a_slow_delete_starts_no_second_preemption => "may preempt twice (kubernetes/kubernetes#134249)",
}

/// A pod with this priority that takes most of a node.
pub(crate) async fn ranked(scene: &Scene, name: &str, priority: i32) -> Value {
    let class = format!("priority-{priority}");
    if !scene.api.exists(&format!("{}/{class}", paths::PRIORITY_CLASSES)).await {
        let object = objects::object("scheduling.k8s.io/v1", "PriorityClass", &class).with(json!({"value": priority}));
        scene.api.create(paths::PRIORITY_CLASSES, object).await;
    }
    let pod = pod(name, "3").spec(json!({"priorityClassName": class}));
    // Admission reads classes from a cache.
    let dry_run = format!("{}?dryRun=All", paths::pods(&scene.namespace));
    let admitted = async || scene.api.request(testbed::Method::POST, &dry_run, Some(&pod)).await.is_success();
    testbed::until("the class is in force", admitted).await;
    pod
}

/// Adds a node of this name, filled by a pod of the same name.
pub(crate) async fn occupy(scene: &Scene, name: &str, priority: i32, patch: Value) -> Value {
    scene.add_node(node(name)).await;
    scene.add_pod(ranked(scene, name, priority).await.on_node(name).with(patch)).await
}

async fn add_budget(scene: &Scene, selector: Value, allowed: u32) {
    let budgets = paths::namespaced("policy/v1", &scene.namespace, "poddisruptionbudgets");
    let budget = objects::object("policy/v1", "PodDisruptionBudget", "budget");
    scene.api.create(&budgets, budget.spec(json!({"selector": selector, "maxUnavailable": allowed}))).await;
    let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 2, "observedGeneration": 1});
    scene.api.patch_status(&format!("{budgets}/budget"), status).await;
}

async fn survivors(scene: &Scene) -> Vec<String> {
    let pods = scene.api.list(&paths::pods(&scene.namespace)).await;
    pods.iter().filter(|pod| !is_deleting(pod)).map(|pod| objects::name(pod).to_owned()).collect()
}

fn app(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}})
}

async fn a_victim_is_marked_and_the_place_is_kept(scene: &Scene) {
    occupy(scene, "batch", 1, json!({"spec": {"terminationGracePeriodSeconds": 600}})).await;
    let urgent = scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let _scheduler = scene.scheduler();

    let victim = scene.api.until(&scene.pod_path("batch"), "is terminating", is_deleting).await;
    let mark = condition(&victim, "DisruptionTarget");
    assert_eq!([&mark["status"], &mark["reason"]], ["True", "PreemptionByScheduler"]);
    assert_eq!(mark["message"], "default-scheduler: preempting to accommodate a higher priority pod");
    let event = scene.event("batch", "Preempted").await;
    assert_eq!(event["message"], format!("Preempted by pod {} on node batch", objects::uid(&urgent)));
    assert_eq!([&event["action"], &event["related"]["name"]], ["Preempting", "urgent"]);
    let is_nominated = |pod: &Value| pod["status"]["nominatedNodeName"] == "batch";
    scene.api.until(&scene.pod_path("urgent"), "is nominated", is_nominated).await;

    // A more important pod takes the nomination over, and the first loses it.
    scene.add_pod(ranked(scene, "vital", 2000).await).await;
    scene.api.until(&scene.pod_path("vital"), "is nominated", is_nominated).await;
    scene.api.until(&scene.pod_path("urgent"), "is not nominated", |pod| !is_nominated(pod)).await;
    scene.delete_pod("batch").await;
    assert_eq!(scene.bound("vital").await, "batch");
    scene.refused("urgent", "Insufficient cpu").await;
}

async fn a_budget_steers_the_choice(scene: &Scene) {
    add_budget(scene, json!({"matchLabels": {"app": "db"}}), 0).await;
    occupy(scene, "db", 1, app("db")).await;
    occupy(scene, "web", 10, app("web")).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("urgent").await, "web");
    assert_eq!(survivors(scene).await, ["db", "urgent"]);
}

async fn an_empty_selector_covers_every_pod(scene: &Scene) {
    add_budget(scene, json!({}), 0).await;
    occupy(scene, "unlabelled", 1, json!({})).await;
    scene.add_node(node("elsewhere")).await;
    scene.api.create(&paths::pods("default"), ranked(scene, "elsewhere", 10).await.on_node("elsewhere")).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("urgent").await, "elsewhere");
    assert!(!scene.api.exists(&paths::pod("default", "elsewhere")).await);
}

async fn a_burst_spends_an_allowance_once(scene: &Scene) {
    add_budget(scene, json!({"matchLabels": {"app": "db"}}), 1).await;
    occupy(scene, "db-0", 1, app("db")).await;
    occupy(scene, "db-1", 2, app("db")).await;
    occupy(scene, "web", 10, app("web")).await;
    for name in ["urgent-0", "urgent-1"] {
        scene.add_pod(ranked(scene, name, 1000).await).await;
    }
    let _scheduler = scene.scheduler();
    scene.bound("urgent-0").await;
    scene.bound("urgent-1").await;
    assert_eq!(survivors(scene).await, ["db-1", "urgent-0", "urgent-1"]);
}

async fn a_pod_that_never_preempts_says_so(scene: &Scene) {
    let class = objects::object("scheduling.k8s.io/v1", "PriorityClass", "priority-500");
    scene.api.create(paths::PRIORITY_CLASSES, class.with(json!({"value": 500, "preemptionPolicy": "Never"}))).await;
    occupy(scene, "batch", 1, json!({})).await;
    scene.add_pod(ranked(scene, "polite", 500).await).await;
    scene.add_pod(ranked(scene, "equal", 1).await).await;
    let _scheduler = scene.scheduler();
    scene.refused("polite", "preemption: not eligible due to preemptionPolicy=Never.").await;
    scene
        .refused("equal", "preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.")
        .await;
    assert_eq!(survivors(scene).await, ["batch", "equal", "polite"]);
}

async fn a_failed_delete_is_tried_again(scene: &Scene) {
    occupy(scene, "batch", 1, json!({})).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let proxy = scene.proxy().await;
    let denied = proxy.inject(When::delete("*/pods/batch").times(1), Fault::Status(403));
    let _scheduler = scene.scheduler_behind(&proxy);
    assert_eq!((scene.bound("urgent").await.as_str(), denied.hits()), ("batch", 1));
}

/// The victim is gone by the time it is marked, as in kubernetes/kubernetes#141694, and another pod has its name.
async fn a_victims_namesake_is_spared(scene: &Scene) {
    scene.add_node(node("other").capacity(json!({"cpu": "1"}))).await;
    let proxy = scene.proxy().await;
    for (name, write) in [("marked", When::patch("*/pods/marked/status")), ("deleted", When::delete("*/pods/deleted"))]
    {
        occupy(scene, name, 1, json!({})).await;
        let urgent = format!("instead-of-{name}");
        scene.add_pod(ranked(scene, &urgent, 1000).await).await;
        let held = proxy.inject(write.clone(), Fault::Hold);
        let _scheduler = scene.scheduler_behind(&proxy);
        held.until_hit().await;
        scene.delete_pod(name).await;
        scene.add_pod(pod(name, "100m").on_node("other")).await;
        held.release();

        assert_eq!(scene.bound(&urgent).await, name);
        testbed::until("the write is answered", async || proxy.seen(&write)[0].status).await;
        assert_eq!(condition(&scene.pod(name).await, "DisruptionTarget"), &Value::Null);
    }
}

async fn a_slow_delete_starts_no_second_preemption(scene: &Scene) {
    occupy(scene, "first", 1, json!({})).await;
    occupy(scene, "second", 2, json!({})).await;
    scene.add_pod(pod("unrelated", "100m").on_node("second")).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let proxy = scene.proxy().await;
    let slow = proxy.inject(When::delete("*/pods/*"), Fault::Hold);
    let _scheduler = scene.scheduler_behind(&proxy);
    slow.until_hit().await;
    scene.delete_pod("unrelated").await;
    holds("there is one deletion", async || slow.hits() == 1).await;
    slow.release();
    assert_eq!(scene.bound("urgent").await, "first");
    assert_eq!(survivors(scene).await, ["second", "urgent"]);
}
