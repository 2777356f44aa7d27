//! Binding conditions.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::{ResourceClaim, Writes};

const UNAVAILABLE: &str = "resourceclaim not available on the node";

/// Of a pool that every node reaches, and that comes first by name.
fn fabric() -> Value {
    let device = json!({"name": "far", "bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]});
    with(slice("0", vec![device]), [("/spec/nodeName", Value::Null), ("/spec/allNodes", json!(true))])
}

/// The pod `p` has the device on node `b`, allocated at second 100, and its writer has yet to hand in the receipt.
fn allocated() -> (Cluster, Writes, [Arc<ResourceClaim>; 1]) {
    let mut cluster = Cluster::newest([fabric()], [claim_of_one("c")]);
    let mut writes = cluster.reserve(&pod("p", &["c"]), 1);
    writes.claims[0] = writes.claims[0].started(writes.claims[0].claim.clone(), Timestamp::from_second(100).unwrap());
    cluster.server.carry_out(&writes);
    let written = [cluster.server.get("c").unwrap()];
    (cluster, writes, written)
}

fn report(cluster: &mut Cluster, kind: &str, status: &str) {
    let conditions = json!([{"type": kind, "status": status, "reason": "Cable", "message": "loose"}]);
    let devices = json!([{"driver": "gpu.test", "pool": "0", "device": "far", "conditions": conditions}]);
    cluster.server.put(with(cluster.server.claims["c"].clone(), [("/status/devices", devices)]));
    cluster.deliver();
}

/// Since when the claim is awaited, if it is.
fn awaited(writes: &Writes, written: &[Arc<ResourceClaim>]) -> Result<Option<i64>, String> {
    let awaited = writes.observe().borrow().awaited(&writes.pod.uid, written)?;
    Ok(awaited.map(|awaited| awaited.since.unwrap()))
}

#[test]
fn a_pool_with_conditions_is_tried_last_and_its_device_stays_on_the_chosen_node() {
    let mut cluster = Cluster::newest([fabric(), slice("a", numbered([1]))], [claim_of_one("c")]);
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), "r=d0");
    let (mut cluster, ..) = allocated();
    cluster.deliver();
    assert_eq!([0, 1].map(|node| cluster.outcome(&pod("q", &["c"]), node)), [UNAVAILABLE, ""]);
}

#[test]
fn the_wait_ends_when_the_conditions_hold() {
    let (mut cluster, writes, written) = allocated();
    assert_eq!(awaited(&writes, &written), Ok(Some(100)));
    report(&mut cluster, "Attached", "False");
    assert_eq!(awaited(&writes, &written), Ok(Some(100)));
    report(&mut cluster, "Attached", "True");
    assert_eq!(awaited(&writes, &written), Ok(None));
}

#[test]
fn the_wait_ends_when_the_pod_or_its_allocation_goes() {
    type End = fn(&mut Cluster);
    let ends: [(End, &str); 3] = [
        (|cluster| drop(cluster.devices.release(&"p".into())), "the pod lost its place"),
        (|cluster| cluster.server.delete("c"), "claim ns/c got deleted in the meantime"),
        (|cluster| drop(cluster.server.put(claim_of_one("c"))), "claim ns/c got deallocated in the meantime"),
    ];
    for (end, expected) in ends {
        let (mut cluster, writes, written) = allocated();
        end(&mut cluster);
        cluster.deliver();
        assert_eq!(awaited(&writes, &written), Err(expected.into()));
    }
}

#[test]
fn a_claim_is_deallocated_after_a_failure_or_a_timeout() {
    for is_failure in [true, false] {
        let (mut cluster, writes, written) = allocated();
        let mut receipt = cluster.server.receipt(&writes);
        if is_failure {
            report(&mut cluster, "Lost", "True");
            let expected = "device binding failed: claim=c, reason=Cable, message=\"loose\"";
            assert_eq!(awaited(&writes, &written), Err(expected.into()));
        } else {
            receipt.timed_out = Some(written[0].clone());
        }
        drop(cluster.devices.written(receipt));
        cluster.server.put(with(cluster.server.claims["c"].clone(), [("/status/reservedFor", json!([]))]));
        cluster.deliver();

        let pod = pod("p", &["c"]);
        assert_eq!(cluster.outcome(&pod, 1), UNAVAILABLE);
        let (prepared, findings) = cluster.search(&pod);
        let deallocation = cluster.devices.post_filter(&prepared, Some(&findings), &cluster.nodes).deallocation;
        assert!(cluster.server.patch("c", &deallocation.unwrap().patch()));
        cluster.deliver();
        assert_eq!(cluster.outcome(&pod, 1), "r=far");
    }
}
