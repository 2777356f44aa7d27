//! Device taints and taint rules.

use serde_json::{Value, json};

use super::fixtures::*;
use crate::{DeviceChange, Stale};

#[test]
fn a_taint_bars_a_device_unless_it_is_tolerated_or_has_no_effect() {
    for (effect, toleration, expected) in [
        ("NoSchedule", Value::Null, "r=d1"),
        ("NoExecute", Value::Null, "r=d1"),
        ("None", Value::Null, "r=d0"),
        ("Later", Value::Null, "r=d0"),
        ("NoSchedule", json!([{"key": "hot", "value": "very"}]), "r=d0"),
        ("NoSchedule", json!([{"key": "hot", "operator": "Equal"}]), "r=d1"),
        ("NoSchedule", json!([{"key": "cold", "operator": "Exists"}]), "r=d1"),
        ("NoSchedule", json!([{"operator": "Exists", "effect": "NoExecute"}]), "r=d1"),
        ("NoExecute", json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]), "r=d0"),
    ] {
        let mut devices = numbered([1, 2]);
        devices[0]["taints"] = json!([{"key": "hot", "value": "very", "effect": effect}]);
        let request = exactly("r", json!({"tolerations": toleration}));
        let writes = Cluster::new([slice("a", devices)], [claim("c", vec![request])]).reserve(&pod("p", &["c"]), 0);
        assert_eq!(granted(&writes), [expected], "{effect} {toleration}");
        assert_eq!(writes.claims[0].allocation.as_ref().unwrap()["devices"]["results"][0]["tolerations"], toleration);
    }
}

#[test]
fn a_rule_taints_the_devices_that_it_selects() {
    let (mut cluster, pod) = (Cluster::newest([slice("a", numbered([1, 2]))], [claim_of_one("c")]), pod("p", &["c"]));
    for (selector, expected) in [
        (json!({}), "cannot allocate all claims"),
        (Value::Null, "r=d0"),
        (json!({"driver": "gpu.test", "pool": "a", "device": "d0"}), "r=d1"),
        (json!({"pool": "b"}), "r=d0"),
        (json!({"driver": "nic.test"}), "r=d0"),
        (json!({"device": "d0"}), "r=d1"),
    ] {
        assert!(cluster.devices.apply(DeviceChange::Rule(rule(selector.clone()))).helps(&pod));
        assert_eq!(cluster.outcome(&pod, 0), expected, "{selector}");
    }
}

#[test]
fn a_rule_that_comes_during_a_search_counts_where_rules_are_on() {
    let (slices, claims, pod) = ([slice("a", numbered([1]))], [claim_of_one("c")], pod("p", &["c"]));
    let older = Cluster::new(slices.clone(), claims.clone());
    for (mut cluster, expected) in [(older, None), (Cluster::newest(slices, claims), Some(Stale))] {
        let (_, findings) = cluster.search(&pod);
        drop(cluster.devices.apply(DeviceChange::Rule(rule(json!({})))));
        assert_eq!(cluster.devices.reserve(&pod, &cluster.nodes[0], &findings).err(), expected);
    }
}
