use serde_json::json;

use super::*;

/// When each node was tainted, after these fell silent together.
async fn tainted(all: &str, silent: &str, flags: &str) -> Vec<(String, u64)> {
    let rig = Rig::new();
    rig.add_kubelets(all);
    let _running = start(&rig.context(), flags);
    pass(100).await;
    rig.silence(silent);
    pass(400).await;
    assert_eq!(rig.names(NODES, is_unknown), silent);
    became(&rig, is_tainted)
}

fn assert_paced(taints: &[(String, u64)], count: usize, seconds: u64) {
    assert_eq!(taints.len(), count, "{taints:?}");
    assert!(taints.windows(2).all(|pair| (pair[1].1 - pair[0].1).abs_diff(seconds) <= 1), "{taints:?}");
}

#[tokio::test(start_paused = true)]
async fn a_zone_is_tainted_at_the_rate_that_its_health_allows() {
    assert_paced(&tainted("a0 a1 a2 a3 a4 a5", "a0 a1 a2", "").await, 3, 10);
    assert_paced(&tainted("a0 a1 a2 a3 b0", "a0 a1 a2 a3", "").await, 4, 10);
    assert_paced(&tainted("a0 a1 a2 a3", "a0 a1 a2", "--large-cluster-size-threshold=3").await, 3, 100);
    assert_eq!(tainted("a0 a1", "a0", "--node-eviction-rate=0").await, []);
}

#[tokio::test(start_paused = true)]
async fn not_even_the_first_is_tainted_of_many_that_fail_together() {
    assert_eq!(tainted("a0 a1 a2 a3 a4", "a0 a1 a2 a3", "").await, []);
    assert_eq!(tainted("a0 a1 b0 b1", "a0 a1 b0 b1", "").await, []);
}

#[tokio::test(start_paused = true)]
async fn taints_are_lifted_when_all_are_down_and_recovery_gives_a_whole_grace_period() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 b0 c0");
    rig.patch_node("c0", json!({"metadata": {"labels": {"node.kubernetes.io/exclude-disruption": ""}}}));
    let _running = start(&rig.context(), "");
    rig.silence("a0");
    pass(100).await;
    assert_eq!(rig.names(NODES, is_tainted), "a0");
    rig.silence("a1 b0");
    pass(100).await;
    assert_eq!(rig.names(NODES, is_tainted), "");
    rig.revive("a1");
    pass(49).await;
    assert_eq!(rig.names(NODES, is_tainted), "");
    pass(3).await;
    assert_eq!(rig.names(NODES, is_tainted), "a0 b0");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_refuses_its_taint_holds_up_no_other() {
    let rig = Rig::new();
    rig.add_kubelets("a0 a1 a2 a3");
    ["a0", "a1"].into_iter().for_each(|node| rig.report(node, "Ready", "False"));
    rig.cut(Some(("nodes/a0", simulator::Interception::Refuse(403, "Forbidden"))));
    let _running = start(&rig.context(), "");
    pass(70).await;
    assert_eq!(rig.names(NODES, is_tainted), "a1");
    rig.cut(None);
    pass(30).await;
    assert_eq!(rig.names(NODES, is_tainted), "a0 a1");
}
