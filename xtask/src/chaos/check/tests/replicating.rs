use super::*;

#[test]
fn a_replica_set_has_its_replicas_and_few_more() {
    let set = objects::object("apps/v1", "ReplicaSet", "web")
        .with(json!({"spec": {"replicas": 2}, "status": {"replicas": 2}}));
    let pod = |n| objects::pod(&format!("web-{n}")).on_node("a").requests(json!({}));
    let with_pods = |count| {
        let pods = (0..count).map(|n| pod(n).owners([objects::controller(&identified(set.clone()))]));
        history([node("a"), set.clone()].into_iter().chain(pods))
    };
    with_pods(2).is_settled();
    with_pods(1).is_unsettled("wants 2 replicas, has 1");
    with_pods(8).passes();
    with_pods(9).fails("beside 8 other pods");
}
