use serde_json::json;

use super::start;
use crate::fixtures::*;

const NAMESPACES: &str = "/api/v1/namespaces";

#[tokio::test(start_paused = true)]
async fn each_active_namespace_ends_with_its_account_and_a_new_leader_writes_nothing() {
    for seed in 0..10 {
        let cluster = cluster();
        cluster.create(NAMESPACES, json!({"metadata": {"name": "leaving", "finalizers": ["hold"]}})).unwrap();
        cluster.delete(&format!("{NAMESPACES}/leaving"), json!({})).unwrap();
        let leader = tokio::spawn(start(&faulty(&cluster, seed)));
        cluster.create(NAMESPACES, named("team")).unwrap();
        for _ in 0..5 {
            seconds(seed).await;
            _ = cluster.delete(&format!("{ACCOUNTS}/default"), json!({}));
        }
        seconds(60).await;
        assert_eq!(names(&cluster, "/api/v1/serviceaccounts"), ["default"], "seed {seed}");
        assert_eq!(names(&cluster, ACCOUNTS), ["default"], "seed {seed}");

        leader.abort();
        let (writes, successor) = (cluster.history().len(), tokio::spawn(start(&context(&cluster))));
        seconds(60).await;
        assert_eq!(cluster.history().len(), writes);
        successor.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_for_each_namespace() {
    let cluster = cluster();
    shadow_and_live(&cluster).iter().for_each(|context| drop(tokio::spawn(start(context))));
    seconds(5).await;
    ["a", "b", "c"].iter().for_each(|name| drop(cluster.create(NAMESPACES, named(name)).unwrap()));
    seconds(100).await;
    assert_shadow_agreed("serviceaccount", 3);
}
