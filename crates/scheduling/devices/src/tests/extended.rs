//! Extended resources that a class provides.

use std::sync::Arc;

use model::{Node, Pod, Quantity, Resources};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::records::EXTENDED_ANNOTATION;
use crate::{DeviceChange, NewClaim};

const GPU: &str = "gpu.test/gpu";

fn cluster(devices: i64) -> Cluster {
    let mut cluster = Cluster::newest([slice("a", numbered(0..devices))], []);
    cluster.add_class(&class("gpu", json!({"extendedResourceName": GPU})));
    cluster
}

fn with_gpus(name: &str, count: u8) -> Value {
    container(name, json!({"cpu": "1", GPU: count.to_string()}))
}

fn wanting_one(name: &str) -> Pod {
    requesting(name, vec![], vec![with_gpus("app", 1)])
}

/// The claim's requests with their classes and counts, and the requests that each container is given.
fn new_claim(cluster: &mut Cluster, pod: &Pod) -> [String; 2] {
    let NewClaim { object, pod_status } = cluster.reserve(pod, 0).claims[0].new.clone().unwrap();
    drop(cluster.devices.release(&pod.meta.uid));
    let lines = |list: &Value, pointers: &[&str]| {
        let line =
            |item: &Value| Vec::from_iter(pointers.iter().map(|at| item.pointer(at).unwrap().to_string())).join(" ");
        Vec::from_iter(list.as_array().unwrap().iter().map(line)).join(", ").replace('"', "").replace("container-", "")
    };
    [
        lines(&object["spec"]["devices"]["requests"], &["/name", "/exactly/deviceClassName", "/exactly/count"]),
        lines(&pod_status["requestMappings"], &["/containerName", "/requestName"]),
    ]
}

#[test]
fn init_containers_borrow_the_devices_of_later_containers_and_share_the_rest() {
    let sidecar = with(with_gpus("sidecar", 1), [("/restartPolicy", json!("Always"))]);
    let init = vec![with_gpus("small", 1), sidecar, with_gpus("large", 3), with_gpus("largest", 4)];
    assert_eq!(
        new_claim(&mut cluster(5), &requesting("p", init, vec![with_gpus("app", 2)])),
        [
            "1-request-1 gpu 1, 3-request-1 gpu 2, 4-request-1 gpu 2",
            "sidecar 1-request-1, app 4-request-1, small 1-request-1, large 4-request-1, large 3-request-1, \
             largest 4-request-1, largest 3-request-1",
        ]
    );
}

#[test]
fn only_what_no_device_plugin_provides_is_claimed() {
    let mut cluster = cluster(1);
    let allocatable = Resources::new([(GPU, Quantity::from_units(100))]).into();
    cluster.nodes[0] = Arc::new(Node { allocatable, ..Node::clone(&cluster.nodes[0]) });
    let both = container("app", json!({"deviceclass.resource.kubernetes.io/gpu": "1", GPU: "50"}));
    assert_eq!(new_claim(&mut cluster, &requesting("p", vec![], vec![both])), ["0-request-0 gpu 1", "app 0-request-0"]);
    let pod = wanting_one("q");
    assert!(cluster.reserve(&pod, 0).claims.is_empty() && !cluster.devices.is_reserving(&pod.meta.uid));
    assert_eq!(cluster.outcome(&pod, 1), "cannot allocate all claims");
}

#[test]
fn the_newest_class_provides_a_resource_and_then_the_first_by_name() {
    let (mut cluster, pod) = (cluster(1), wanting_one("p"));
    let of_year = |name, year: u16| {
        let created = json!(format!("{year}-01-01T00:00:00Z"));
        with(class(name, json!({"extendedResourceName": GPU})), [("/metadata/creationTimestamp", created)])
    };
    let classes = [of_year("x", 2026), of_year("y", 2026), of_year("old", 2025)];
    classes.iter().for_each(|class| cluster.add_class(class));
    for (class, name) in classes.iter().zip(["x", "y", "old"]) {
        assert_eq!(new_claim(&mut cluster, &pod)[0], format!("0-request-1 {name} 1"));
        drop(cluster.devices.apply(DeviceChange::ClassDeleted(decode(class))));
    }
    let mut older = Cluster::new([], []);
    older.add_class(&classes[0]);
    assert!(older.devices.prepare(&pod).unwrap().is_none());
}

#[test]
fn an_earlier_attempts_claim_is_deleted_first() {
    let (mut cluster, pod) = (cluster(2), wanting_one("p"));
    let writes = cluster.reserve(&pod, 0);
    cluster.server.create(&writes.claims[0]);
    drop(cluster.devices.release(&pod.meta.uid));
    cluster.deliver();
    assert!(cluster.devices.has_extended_claim(&pod) && !cluster.devices.has_extended_claim(&wanting_one("q")));
    assert_eq!(cluster.outcome(&pod, 0), "cannot schedule extended resource claim");

    assert!(!cluster.search(&Pod { node_name: Some("a".into()), ..pod.clone() }).0.needs_allocation());
    let (prepared, _) = cluster.search(&pod);
    let [first, second] = [(); 2].map(|()| cluster.devices.post_filter(&prepared, None, &[]).deallocation);
    assert_eq!((first.map(|it| it.is_leftover), second), (Some(true), None));
    cluster.server.delete(&writes.claims[0].claim.meta.name);
    assert!(cluster.deliver()[0].helps(&pod));
    assert_eq!(cluster.outcome(&pod, 0), "container-0-request-1=d0");
}

#[test]
fn a_claim_in_another_namespace_does_not_make_its_namesake_a_leftover() {
    let (mut cluster, pod) = (cluster(1), wanting_one("p"));
    let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "p", "controller": true}]);
    let edits = [
        ("/metadata/namespace", json!("other")),
        ("/metadata/annotations", json!({EXTENDED_ANNOTATION: "true"})),
        ("/metadata/ownerReferences", owners),
    ];
    for claim in [claim_of_one("c"), with(claim_of_one("c"), edits)] {
        drop(cluster.devices.apply(DeviceChange::Claim(decode(&claim))));
    }
    assert!(!cluster.devices.has_extended_claim(&pod));
    assert_eq!(cluster.outcome(&pod, 0), "container-0-request-1=d0");
}
