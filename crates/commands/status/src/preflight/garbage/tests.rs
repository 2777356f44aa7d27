use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value, json};
use simulator::{Cluster, Faults, Interception};

use super::*;

const PODS: &str = "/api/v1/namespaces/a/pods";
const SETS: &str = "/apis/apps/v1/namespaces/a/replicasets";

fn cluster() -> Cluster {
    let cluster = Cluster::new(jiff::Timestamp::UNIX_EPOCH);
    cluster.add_to_discovery("v1", "pods", "Pod", true);
    cluster.add_to_discovery("apps/v1", "replicasets", "ReplicaSet", true);
    cluster
}

fn set(api_version: &str, name: &str, uid: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": "ReplicaSet", "name": name, "uid": uid})
}

fn add(cluster: &Cluster, collection: &str, name: &str, owners: &[Value]) -> Value {
    let object = cluster.create(collection, json!({"metadata": {"name": name, "ownerReferences": owners}}));
    object.unwrap()["metadata"]["uid"].take()
}

async fn judged(client: &Client) -> Findings {
    let (record, mut findings) = ([("pods".to_owned(), vec!["orphaned".into()])].into(), Findings::default());
    read(client, &client.discover().await.unwrap(), &record).await.judge(&mut findings);
    findings
}

#[tokio::test(start_paused = true)]
async fn only_objects_whose_owners_are_all_provably_gone_are_listed() {
    let cluster = cluster();
    let (uid, gone) = (add(&cluster, SETS, "web", &[]), set("apps/v1beta2", "old", &json!("gone")));
    add(&cluster, PODS, "retired", std::slice::from_ref(&gone));
    add(&cluster, PODS, "namesake", &[set("apps/v1", "web", &json!("earlier"))]);
    add(&cluster, "/api/v1/namespaces/b/pods", "across", &[set("apps/v1beta2", "web", &uid)]);
    add(&cluster, PODS, "living", &[set("apps/v1beta2", "web", &uid)]);
    add(&cluster, PODS, "shared", &[gone.clone(), set("apps/v1", "web", &uid)]);
    add(&cluster, PODS, "unserved", &[gone, set("extensions/v1beta1", "old", &json!("unknown"))]);
    add(&cluster, PODS, "recorded", &[set("apps/v1", "left", &json!("orphaned"))]);
    let findings = judged(&cluster.client()).await;
    assert_eq!(findings.checks(), ["garbage", ""]);
    let expected = [
        "Pod a/namesake, of apps/v1 ReplicaSet web",
        "Pod a/retired, of apps/v1beta2 ReplicaSet old",
        "Pod b/across, of apps/v1beta2 ReplicaSet web",
    ];
    assert_eq!(findings.problems[0].objects, expected);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_came_after_its_list_keeps_its_dependents_and_costs_one_read() {
    let (cluster, reads) = (cluster(), Arc::new(AtomicUsize::new(0)));
    let uid = add(&cluster, SETS, "late", &[]);
    (0..50).for_each(|n| _ = add(&cluster, PODS, &format!("p{n}"), &[set("apps/v1", "late", &uid)]));
    let counted = reads.clone();
    let client = cluster.intercepted_client(Faults::default(), 0, move |request| {
        if request.uri().path() == "/apis/apps/v1/replicasets" {
            *request.uri_mut() = "/apis/apps/v1/namespaces/empty/replicasets".parse().unwrap();
        }
        counted.fetch_add(request.uri().to_string().contains("fieldSelector").into(), Relaxed);
        Interception::Pass
    });
    assert_eq!(judged(&client).await.checks(), ["", ""]);
    assert_eq!(reads.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_cannot_be_read_is_not_gone() {
    let cluster = cluster();
    add(&cluster, PODS, "p", &[set("apps/v1", "old", &json!("gone"))]);
    for (path, hangs) in [("/apis/apps/v1/replicasets", false), ("/apis/apps/v1/replicasets", true), (SETS, false)] {
        let client = cluster.intercepted_client(Faults::default(), 0, move |request| match request.uri().path() {
            asked if asked != path => Interception::Pass,
            _ if hangs => Interception::Hang,
            _ => Interception::Refuse(403, "Forbidden"),
        });
        assert_eq!(judged(&client).await.checks(), ["", "garbage"], "{path}");
    }
}

#[test]
fn an_object_with_a_listed_owner_is_not_kept() {
    let resource = |kind: &str| {
        let (group, version, plural) = Default::default();
        Resource::from(ResourceType { group, version, plural, kind: kind.into(), namespaced: true })
    };
    let mut lists = Lists::default();
    lists.add(&resource("Node"), Meta { name: "n".into(), uid: "u".into(), ..Meta::default() });
    let owner = OwnerRef { kind: "Node".into(), name: "n".into(), uid: "u".into(), ..OwnerRef::default() };
    lists.add(&resource("Pod"), Meta { namespace: "a".into(), owners: vec![owner].into(), ..Meta::default() });
    assert!(lists.suspects.is_empty());
}
