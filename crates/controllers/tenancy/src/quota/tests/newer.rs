//! What newer releases charge otherwise.

use features::{NEWEST, Release};
use simulator::Interception;

use super::*;

const CLASSES: &str = "/apis/resource.k8s.io/v1/deviceclasses";
const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/team/resourceclaims";
const NAMES: [&str; 3] = [
    "requests.example.test/gpu",
    "requests.deviceclass.resource.kubernetes.io/gpu",
    "gpu.deviceclass.resource.k8s.io/devices",
];

fn claim(count: u32) -> Value {
    let request = json!({"exactly": {"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": count}});
    json!({"spec": {"devices": {"requests": [request]}}})
}

fn add_pod(cluster: &Cluster, name: &str, resource: &str, count: &str) {
    add(cluster, PODS, name, json!({"spec": {"containers": [{"resources": {"requests": {resource: count}}}]}}));
}

/// A class, a plain claim for 1 device, and a pod with the claim that a scheduler makes for its 2.
fn with_devices() -> Cluster {
    let cluster = fixtures::cluster();
    add(&cluster, CLASSES, "gpu", json!({"spec": {"extendedResourceName": "example.test/gpu"}}));
    add(&cluster, CLAIMS, "plain", claim(1));
    add_pod(&cluster, "p", "example.test/gpu", "2");
    let uid = cluster.get(&format!("{PODS}/p")).unwrap()["metadata"]["uid"].take();
    let mut made = claim(2);
    made["metadata"] = json!({
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": true}],
    });
    add(&cluster, CLAIMS, "made", made);
    add_quota(&cluster, "q", &NAMES, json!({}));
    cluster
}

async fn figures(cluster: &Cluster) -> [Value; 3] {
    seconds(5).await;
    NAMES.map(|name| used(cluster, "q")[name].take())
}

#[tokio::test(start_paused = true)]
async fn a_device_is_charged_once_under_each_of_its_names() {
    let cluster = with_devices();
    let older = run(&Context::new(cluster.client()));
    assert_eq!(figures(&cluster).await, ["2", "0", "3"]);
    older.abort();
    run_as(&Context::new(cluster.client()), Features::of(NEWEST));
    assert_eq!(figures(&cluster).await, ["3", "3", "3"]);
    add_pod(&cluster, "implicit", "deviceclass.resource.kubernetes.io/gpu", "4");
    assert_eq!(figures(&cluster).await, ["3", "7", "3"]);
    // Its claim still holds the devices.
    cluster.delete(&format!("{PODS}/p"), json!({})).unwrap();
    add_pod(&cluster, "p", "example.test/gpu", "2");
    assert_eq!(figures(&cluster).await, ["5", "7", "3"]);
    cluster.patch(&format!("{CLASSES}/gpu"), json!({"spec": {"extendedResourceName": null}})).unwrap();
    assert_eq!(figures(&cluster).await, ["2", "4", "3"]);
}

#[tokio::test(start_paused = true)]
async fn classes_that_cannot_be_listed_are_unknown_and_those_that_are_not_served_are_absent() {
    let (cluster, network) = (with_devices(), Network::default());
    network.inject("deviceclasses", Interception::Refuse(503, "ServiceUnavailable"));
    run_as(&network.context(&cluster, Faults::default(), 0), Features::of(NEWEST));
    assert_eq!(figures(&cluster).await, [Value::Null, Value::Null, json!("3")]);
    network.heal();
    network.inject("deviceclasses", Interception::Refuse(404, ""));
    seconds(60).await;
    assert_eq!(figures(&cluster).await, ["2", "0", "3"]);
}

#[tokio::test(start_paused = true)]
async fn containers_that_trade_cpu_are_charged_by_their_totals() {
    let status =
        |name, cpu| json!({"name": name, "allocatedResources": {"cpu": cpu}, "resources": {"requests": {"cpu": cpu}}});
    for (minor, reason, expected) in [(36, "Deferred", "7"), (37, "Deferred", "5"), (37, "Infeasible", "4")] {
        let cluster = fixtures::cluster();
        let conditions = [json!({"type": "PodResizePending", "reason": reason})];
        let status = json!({"conditions": conditions, "containerStatuses": [status("1", "3"), status("4", "1")]});
        add(&cluster, PODS, "p", json!({"spec": {"containers": [requesting("1"), requesting("4")]}, "status": status}));
        add_quota(&cluster, "q", &["cpu"], json!({}));
        run_as(&Context::new(cluster.client()), Features::of(Release(1, minor)));
        seconds(5).await;
        assert_eq!(used(&cluster, "q")["cpu"], expected, "1.{minor} {reason}");
    }
}
