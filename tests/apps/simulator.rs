//! One script of requests, sent to the simulator and to the real server.

use serde_json::{Value, json};
use simulator::Cluster;
use testbed::{
    ControlPlane, Method,
    objects::{self, Edit},
};

scenarios! {
    answers_as_the_real_server_does,
}

const PODS: &str = "/api/v1/namespaces/simulated/pods";
const SETS: &str = "/apis/apps/v1/namespaces/simulated/replicasets";

/// A body is made from the object as it is before the request.
type Step = (Method, String, fn(&Value) -> Value);

fn reference(uid: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": uid, "uid": uid, "controller": true})
}

fn script() -> Vec<Step> {
    let (set, pod) = (format!("{SETS}/a"), format!("{PODS}/a"));
    let status = format!("{set}/status");
    vec![
        (Method::PATCH, set.clone(), |_| json!({})),
        (Method::POST, SETS.into(), |_| super::replica_sets::workload("ReplicaSet", "a", 1)),
        (Method::POST, SETS.into(), |_| super::replica_sets::workload("ReplicaSet", "a", 1)),
        (Method::PATCH, set.clone(), |_| json!({"spec": {"replicas": 1}})),
        (Method::PATCH, set.clone(), |_| json!({"spec": {"replicas": 2}, "status": {"replicas": 9}})),
        (Method::PATCH, set.clone(), |_| json!({"metadata": {"labels": {"a": "b"}, "resourceVersion": "1"}})),
        (Method::PATCH, set.clone(), |_| json!({"metadata": {"labels": {"a": "b"}, "uid": "other"}})),
        (Method::PUT, status.clone(), |old| json!({"metadata": old["metadata"], "status": {"replicas": 2}})),
        (Method::PUT, status, |old| old.clone().with(json!({"metadata": {"resourceVersion": "1"}}))),
        (Method::PATCH, set.clone(), |_| json!({}).owners([reference("x")])),
        (Method::PATCH, set.clone(), |_| json!({}).owners([reference("y")])),
        (Method::PATCH, set.clone(), |_| json!({}).owners([reference("y").with(json!({"controller": false}))])),
        (Method::PATCH, set.clone(), |_| json!({}).owners([json!({"$patch": "delete", "uid": "x"})])),
        (Method::DELETE, set.clone(), |_| json!({"preconditions": {"uid": "other"}})),
        (Method::DELETE, set.clone(), |_| json!({"preconditions": {"resourceVersion": "1"}})),
        (Method::DELETE, set.clone(), |_| json!({"propagationPolicy": "Foreground"})),
        (Method::DELETE, set.clone(), |_| json!({"propagationPolicy": "Orphan"})),
        (Method::PATCH, set.clone(), |_| json!({"metadata": {"finalizers": null}})),
        (Method::DELETE, set, |_| json!({})),
        (Method::POST, PODS.into(), |_| objects::pod("a")),
        (Method::DELETE, pod.clone(), |_| json!({})),
        (Method::POST, PODS.into(), |_| {
            objects::pod("a").on_node("n").spec(json!({"terminationGracePeriodSeconds": 9}))
        }),
        (Method::DELETE, pod.clone(), |_| json!({})),
        (Method::DELETE, pod.clone(), |_| json!({"gracePeriodSeconds": 60})),
        (Method::DELETE, pod, |_| json!({"gracePeriodSeconds": 0})),
    ]
}

/// What a controller could tell of a request's effect.
fn effect(before: &Value, after: &Value) -> Value {
    let metadata = &after["metadata"];
    json!({
        "exists": after.is_object(),
        "changed": before["metadata"]["resourceVersion"] != metadata["resourceVersion"],
        "deleting": metadata["deletionTimestamp"].is_string(),
        "metadata": (["generation", "labels", "ownerReferences", "finalizers", "deletionGracePeriodSeconds"]
            .map(|field| &metadata[field])),
        "replicas": [&after["spec"]["replicas"], after["status"]["replicas"].as_i64().unwrap_or(0)],
    })
}

async fn answers_as_the_real_server_does(plane: &ControlPlane) {
    let (api, cluster) = (plane.api(), Cluster::new(jiff::Timestamp::now()));
    api.create_namespace("simulated").await;
    for (number, (method, path, body)) in script().into_iter().enumerate() {
        let object = format!("{}/a", if path.starts_with(PODS) { PODS } else { SETS });
        let before = api.find(&object).await.unwrap_or_default();
        let kind = if method == Method::PATCH { "application/strategic-merge-patch+json" } else { "application/json" };
        let reply = api.exchange(&method, &path, kind, Some(&body(&before))).await.unwrap();
        let real = effect(&before, &api.find(&object).await.unwrap_or_default());
        let real = ((!reply.is_success()).then_some(reply.status), real);

        let before = cluster.get(&object).unwrap_or_default();
        let refusal = cluster.request(method.clone(), &path, body(&before)).err().map(|refusal| refusal.code);
        let simulated = (refusal, effect(&before, &cluster.get(&object).unwrap_or_default()));
        assert_eq!(simulated, real, "step {number}, {method} {path}: {}", reply.body);
    }
}
