use serde_json::json;

use super::*;

fn taints(rig: &Rig, node: &str) -> String {
    let taints = rig.node(node)["spec"]["taints"].as_array().cloned().unwrap_or_default();
    let spelled = taints.iter().map(|it| format!("{}:{}", it["key"], it["effect"]).replace('"', ""));
    Vec::from_iter(spelled).join(" ").replace("node.kubernetes.io/", "")
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_is_marked_tainted_emptied_and_forgiven() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2");
    let _running = start(&rig.context(), "");
    pass(101).await;
    rig.silence("a0");
    pass(48).await;
    assert_eq!(rig.names(NODES, is_unknown), "");
    pass(4).await;
    let node = rig.node("a0");
    assert_eq!(condition(&node, "Ready")["reason"], "NodeStatusUnknown");
    assert_eq!(condition(&node, "PIDPressure")["reason"], "NodeStatusNeverUpdated");
    assert_eq!(taints(&rig, "a0"), "unreachable:NoSchedule unreachable:NoExecute");
    assert_eq!(rig.names(PODS, |pod| condition(pod, "Ready")["status"] == "False"), "a0");
    assert_eq!((rig.evicted().as_str(), rig.events("NodeNotReady").len()), ("", 2));

    rig.report("a0", "Ready", "False");
    pass(1).await;
    assert_eq!(taints(&rig, "a0"), "not-ready:NoSchedule not-ready:NoExecute");
    pass(29).await;
    assert_eq!(rig.evicted(), "a0");
    rig.revive("a0");
    pass(1).await;
    assert_eq!(taints(&rig, "a0"), "");
}

#[tokio::test(start_paused = true)]
async fn taints_and_labels_follow_the_node_and_others_are_kept() {
    let rig = Rig::new();
    rig.add_kubelets("a0");
    let foreign =
        json!({"key": "own", "value": "v", "effect": "NoSchedule", "timeAdded": "2020-01-01T00:00:00Z", "new": 1});
    let taint = json!({"key": crate::NOT_READY, "effect": "NoSchedule"});
    let spec = json!({"unschedulable": true, "taints": [taint, foreign]});
    rig.patch_node("a0", json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}, "spec": spec}));
    rig.report("a0", "DiskPressure", "True");
    let _running = start(&rig.context(), "");
    pass(5).await;
    assert_eq!(taints(&rig, "a0"), "own:NoSchedule disk-pressure:NoSchedule unschedulable:NoSchedule");
    assert_eq!(rig.node("a0")["spec"]["taints"][0], foreign);
    assert_eq!(rig.node("a0")["metadata"]["labels"]["beta.kubernetes.io/os"], "linux");
}

#[tokio::test(start_paused = true)]
async fn a_status_is_a_heartbeat_and_a_new_node_gets_the_startup_grace() {
    let rig = Rig::new();
    rig.add_node("a0");
    rig.cluster.create(NODES, json!({"metadata": {"name": "new"}})).unwrap();
    let _running = start(&rig.context(), "--node-startup-grace-period=2m");
    for _ in 0..5 {
        pass(40).await;
        rig.report("a0", "Ready", "True");
    }
    assert_eq!(became(&rig, is_unknown), [("new".into(), 120)]);
}

#[tokio::test(start_paused = true)]
async fn a_settled_cluster_costs_no_request_and_a_new_leader_rewrites_nothing() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2");
    rig.silence("a0");
    let first = start(&rig.context(), "");
    pass(200).await;
    drop(first);
    rig.take_requests();
    let _second = start(&rig.context(), "");
    pass(5).await;
    assert!(rig.take_requests().iter().all(|request| request.starts_with("GET")));
    pass(200).await;
    assert_eq!((rig.take_requests(), rig.names(NODES, is_tainted)), (vec![], "a0".into()));
}

#[tokio::test(start_paused = true)]
async fn shadows_agree_with_live_controllers() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2");
    let _shadow = start(&rig.shadow(), "");
    pass(1).await;
    let _live = start(&rig.context(), "");
    rig.silence("a0");
    pass(200).await;
    rig.revive("a0");
    pass(200).await;
    ["node-lifecycle", "taint-eviction"].into_iter().for_each(assert_shadow_agreed);
}
