use super::*;

#[test]
fn no_range_is_given_twice() {
    let node = |name, range| objects::node(name).spec(json!({"podCIDR": range}));
    history([node("a", "10.0.0.0/24"), node("b", "10.0.1.0/24")]).passes();
    history([node("a", "10.0.0.0/24"), node("b", "10.0.0.0/24")]).fails("its range is also that of a");
}

#[test]
fn only_a_taint_evicts() {
    let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"});
    let pod = objects::pod("web").on_node("a").with(json!({"status": {"conditions": [condition]}}));
    let tainted = |effect| objects::node("a").spec(json!({"taints": [{"key": "gone", "effect": effect}]}));
    history([tainted("NoExecute"), pod.clone()]).remove(&pod).passes();
    history([tainted("NoSchedule"), pod.clone()]).remove(&pod).fails("never tainted");
}
