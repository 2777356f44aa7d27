//! The collector on the simulated cluster.

use super::*;
use crate::fixtures::*;

fn start(context: &Context, threshold: i32) {
    tokio::spawn(Options { terminated_pod_gc_threshold: threshold }.start(context));
}

fn left(rig: &Rig) -> String {
    rig.names(PODS, |_| true)
}

fn hold(rig: &Rig, name: &str) {
    rig.patch_pod(name, json!({"metadata": {"finalizers": ["example.test/hold"]}}));
}

fn delete(rig: &Rig, name: &str) {
    rig.cluster.delete(&format!("{PODS}/{name}"), json!({})).unwrap();
}

/// A node with a terminating pod of its name.
fn add_fenced(rig: &Rig, name: &str, ready: &str) {
    rig.add_node(name);
    rig.report(name, "Ready", ready);
    rig.patch_node(
        name,
        json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}}),
    );
    rig.add_pod(name, name, json!([]));
    delete(rig, name);
}

#[tokio::test(start_paused = true)]
async fn evicted_pods_and_then_the_oldest_go_beyond_the_threshold() {
    for (threshold, expected) in [(2, "b running z"), (0, "b evicted running y z"), (-1, "b evicted running y z")] {
        let rig = Rig::new();
        rig.add_node("a");
        rig.add_pod("running", "a", json!([]));
        start(&rig.context(), threshold);
        for (name, reason) in [("y", ""), ("z", ""), ("evicted", "Evicted"), ("b", "")] {
            pass(10).await;
            rig.add_pod(name, "a", json!([]));
            rig.patch_pod(&format!("{name}/status"), json!({"status": {"phase": "Failed", "reason": reason}}));
        }
        pass(10).await;
        assert_eq!(left(&rig), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_orphan_is_failed_and_deleted_once_after_its_quarantine() {
    let rig = Rig::new();
    ["gone", "back"].into_iter().for_each(|name| rig.add_node(name));
    ["gone", "back"].into_iter().for_each(|name| rig.add_pod(name, name, json!([])));
    hold(&rig, "gone");
    start(&rig.context(), 10);
    pass(100).await;
    ["gone", "back"].into_iter().for_each(|name| rig.delete_node(name));
    pass(30).await;
    rig.add_node("back");
    pass(1).await;
    rig.delete_node("back");
    pass(8).await;
    assert_eq!(rig.evicted(), "");
    pass(21).await;
    rig.add_node("back");
    let pod = rig.pod("gone");
    assert_eq!(
        [&pod["status"]["phase"], &condition(&pod, "DisruptionTarget")["reason"]],
        ["Failed", "DeletionByPodGC"]
    );
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 0);
    rig.take_requests();
    pass(200).await;
    assert_eq!((left(&rig).as_str(), rig.take_requests()), ("back gone", vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_terminating_pod_goes_only_if_no_kubelet_has_it() {
    let rig = Rig::new();
    for (name, ready) in [("fenced", "Unknown"), ("ready", "True"), ("unfenced", "Unknown")] {
        add_fenced(&rig, name, ready);
    }
    rig.patch_node("unfenced", json!({"spec": {"taints": null}}));
    rig.add_pod("running", "fenced", json!([]));
    rig.cluster.create(PODS, json!({"metadata": {"name": "unbound"}, "spec": {}})).unwrap();
    hold(&rig, "unbound");
    delete(&rig, "unbound");
    start(&rig.context(), 10);
    pass(100).await;
    assert_eq!(left(&rig), "ready running unbound unfenced");
    assert_eq!(rig.names(PODS, |pod| pod["status"]["phase"] == "Failed"), "unbound");
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_the_server_did_not_finish_is_repeated() {
    let rig = Rig::new();
    rig.add_pod("orphan", "gone", json!([]));
    let mut pod = rig.pod("orphan");
    pod["status"]["phase"] = "Failed".into();
    pod["metadata"]["deletionTimestamp"] = pod["metadata"]["creationTimestamp"].clone();
    pod["metadata"]["deletionGracePeriodSeconds"] = 0.into();
    rig.cluster.insert(&format!("{PODS}/orphan"), pod).unwrap();
    start(&rig.context(), 10);
    pass(100).await;
    assert_eq!(left(&rig), "");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_watch_costs_no_pod_and_no_result() {
    let rig = Rig::new();
    add_fenced(&rig, "recovered", "Unknown");
    ["late", "done"].into_iter().for_each(|name| rig.add_pod(name, name, json!([])));
    hold(&rig, "done");
    rig.cut(Some(("nodes/recovered", simulator::Interception::Refuse(403, "Forbidden"))));
    start(&rig.faulty_context(STALLED, 1), 10);
    pass(10).await;
    rig.add_node("late");
    rig.report("recovered", "Ready", "True");
    rig.patch_pod("done/status", json!({"status": {"phase": "Succeeded"}}));
    rig.cut(None);
    pass(200).await;
    assert_eq!([left(&rig), rig.evicted()], ["done late recovered", "done recovered"]);
    assert_eq!(rig.names(PODS, |pod| pod["status"]["phase"] == "Failed"), "");
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_collector() {
    let rig = Rig::new();
    [rig.shadow(), rig.context()].iter().for_each(|context| start(context, 10));
    pass(5).await;
    add_fenced(&rig, "fenced", "Unknown");
    rig.add_pod("orphan", "gone", json!([]));
    pass(200).await;
    assert_eq!(left(&rig), "");
    assert_shadow_agreed("pod-garbage-collector");
}
