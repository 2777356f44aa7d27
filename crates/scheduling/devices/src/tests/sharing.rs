//! Partitions and consumable capacity, where the reference does not reach.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::Stale;

fn part_of(pool_size: usize, name: &str, devices: Vec<Value>) -> Value {
    with(slice("a", devices), [("/metadata/name", json!(name)), ("/spec/pool/resourceSliceCount", json!(pool_size))])
}

fn counters(pool_size: usize, name: &str, memory: i64) -> Value {
    with(part_of(pool_size, name, vec![]), [("/spec/sharedCounters", card("name", memory))])
}

fn partition(name: &str, memory: i64) -> Value {
    json!({"name": name, "consumesCounters": card("counterSet", memory)})
}

#[test]
fn a_share_is_rounded_up_by_its_policy() {
    let range = json!({"default": "2Gi", "validRange": {"min": "1Gi", "max": "4Gi", "step": "512Mi"}});
    let values = json!({"default": "1G", "validValues": ["1G", "4G"]});
    for (policy, requested, expected) in [
        (&Value::Null, None, Some("8Gi")),
        (&Value::Null, Some("1500m"), Some("1500m")),
        (&Value::Null, Some("-1"), Some("0")),
        (&Value::Null, Some("9Gi"), None),
        (&range, None, Some("2Gi")),
        (&range, Some("1"), Some("1Gi")),
        (&range, Some("1025Mi"), Some("1536Mi")),
        (&range, Some("4097Mi"), None),
        (&values, Some("2G"), Some("4G")),
        (&values, Some("5G"), None),
        (&json!({"validRange": {"min": "100m", "step": "250m"}}), Some("0.5"), Some("600m")),
        (&json!({"validRange": {"min": "1", "step": "0"}}), Some("3"), Some("3")),
    ] {
        let capacity = json!({"memory": {"value": "8Gi", "requestPolicy": policy}});
        let device = json!({"name": "d0", "allowMultipleAllocations": true, "capacity": capacity});
        let request =
            exactly("r", json!({"capacity": {"requests": requested.map(|it| json!({"gpu.test/memory": it}))}}));
        let (mut cluster, pod) =
            (Cluster::newest([slice("a", vec![device])], [claim("c", vec![request])]), pod("p", &["c"]));
        let writes = (cluster.outcome(&pod, 0) == "r=d0").then(|| cluster.reserve(&pod, 0));
        let result = writes.iter().flat_map(|writes| &writes.claims[0].allocation).flat_map(results_of).next();
        let consumed = result.map(|result| result["consumedCapacity"]["memory"].as_str().unwrap());
        assert_eq!(consumed, expected, "{policy} {requested:?}");
    }
}

#[test]
fn a_share_counts_once_while_both_its_reservation_and_its_claim_hold_it() {
    let device = json!({"name": "d0", "allowMultipleAllocations": true, "capacity": {"lanes": {"value": "2"}}});
    let claims =
        ["c", "d", "e"].map(|name| claim(name, vec![exactly("r", json!({"capacity": {"requests": {"lanes": "1"}}}))]));
    let mut cluster = Cluster::newest([slice("a", vec![device])], claims);
    let writes = cluster.reserve(&pod("p", &["c"]), 0);
    cluster.server.carry_out(&writes);
    cluster.deliver();
    assert_eq!(granted(&cluster.reserve(&pod("q", &["d"]), 0)), ["r=d0"]);
    assert_eq!(cluster.outcome(&pod("r", &["e"]), 0), "cannot allocate all claims");
}

#[test]
fn a_device_that_spans_nodes_takes_counters_from_those_of_each() {
    let on = |device, node: &str| with(device, [("/nodeName", json!(node))]);
    let both = with(partition("both", 2), [("/allNodes", json!(true))]);
    let devices = vec![on(partition("on-b", 1), "b"), both, on(partition("on-a", 1), "a")];
    let per_device = [("/spec/nodeName", Value::Null), ("/spec/perDeviceNodeSelection", json!(true))];
    let slices = [with(part_of(2, "devices", devices), per_device), counters(2, "counters", 2)];
    let mut cluster = Cluster::newest(slices, ["c", "d"].map(claim_of_one));
    assert_eq!(cluster.outcome(&pod("q", &["d"]), 0), "r=both");
    let writes = cluster.reserve(&pod("p", &["c"]), 1);
    let term = &writes.claims[0].allocation.as_ref().unwrap()["nodeSelector"]["nodeSelectorTerms"][0];
    assert_eq!((granted(&writes), &term["matchFields"][0]["values"]), (vec!["r=on-b".into()], &json!(["b"])));
    assert_eq!(cluster.outcome(&pod("q", &["d"]), 0), "r=on-a");
}

#[test]
fn a_pool_with_missing_or_repeated_counters_is_unusable() {
    let devices = |pool_size| part_of(pool_size, "devices", vec![partition("d0", 1)]);
    for (slices, cause) in [
        (vec![devices(2)], "resource pool gpu.test/a is currently being updated"),
        (vec![devices(1)], "pool a is invalid: counter memory not found in counter set card"),
        (
            vec![devices(3), counters(3, "x", 1), counters(3, "y", 1)],
            "pool a is invalid: duplicate counter set name card",
        ),
    ] {
        let outcome = Cluster::newest(slices, [claim_of_one("c")]).outcome(&pod("p", &["c"]), 0);
        assert_eq!(outcome, format!("cannot allocate all claims: {cause}"));
    }
}

#[test]
fn an_incomplete_pool_serves_only_older_releases() {
    let (slices, claims, pod) = ([part_of(2, "half", numbered([1]))], [claim_of_one("c")], pod("p", &["c"]));
    assert_eq!(Cluster::new(slices.clone(), claims.clone()).outcome(&pod, 0), "r=d0");
    assert!(Cluster::newest(slices, claims).outcome(&pod, 0).ends_with("is currently being updated"));
}

#[test]
fn counters_that_shrink_during_a_search_are_not_overbooked() {
    let slices = [part_of(2, "devices", vec![partition("d0", 2)]), counters(2, "counters", 2)];
    let (mut cluster, pod) = (Cluster::newest(slices, [claim_of_one("c")]), pod("p", &["c"]));
    let (_, findings) = cluster.search(&pod);
    assert!(cluster.devices.is_free(&findings, &cluster.nodes[0]));
    cluster.publish(&counters(2, "counters", 1));
    assert_eq!(cluster.devices.reserve(&pod, &cluster.nodes[0], &findings).err(), Some(Stale));
}
