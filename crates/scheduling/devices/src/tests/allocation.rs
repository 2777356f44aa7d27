//! Which devices a claim gets, and what its allocation says.

use std::cell::Cell;
use std::time::Duration;

use serde_json::{Value, json};

use super::fixtures::*;
use crate::{DeviceChange, DeviceFit};

const NO: &str = "cannot allocate all claims";

fn outcome(values: impl IntoIterator<Item = i64>, claim: Value) -> String {
    Cluster::new([slice("a", numbered(values))], [claim]).outcome(&pod("p", &["c"]), 0)
}

fn first_available(name: &str, subrequests: impl IntoIterator<Item = Value>) -> Value {
    json!({"name": name, "firstAvailable": subrequests.into_iter().map(wanting).collect::<Vec<_>>()})
}

fn all() -> Value {
    json!({"allocationMode": "All"})
}

fn part_of_pool(name: &str, generation: i64, count: i64, devices: &[&str]) -> Value {
    let devices = devices.iter().map(|name| json!({"name": name})).collect();
    let pool = json!({"name": "a", "generation": generation, "resourceSliceCount": count});
    with(slice("a", devices), [("/metadata/name", json!(name)), ("/spec/pool", pool)])
}

fn shared_slice(name: &str, reach: (&'static str, Value)) -> Value {
    with(slice(name, vec![json!({"name": name})]), [("/spec/nodeName", Value::Null), reach])
}

fn in_racks(racks: &[&str]) -> (&'static str, Value) {
    let racks = json!({"key": "rack", "operator": "In", "values": racks});
    let term = json!({"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["0"]}, racks]});
    ("/spec/nodeSelector", json!({"nodeSelectorTerms": [term]}))
}

#[test]
fn requests_are_met_in_order_with_backtracking() {
    let big = || json!({"selectors": selecting("n > 1")});
    for (values, requests, expected) in [
        (vec![1, 2, 3], vec![exactly("r", json!({"count": 2}))], "r=d0 r=d1"),
        (vec![1, 2, 3], vec![exactly("r", big())], "r=d1"),
        (vec![2, 1], vec![exactly("any", json!({})), exactly("big", big())], "any=d1 big=d0"),
        (vec![2, 1], vec![exactly("one", big()), exactly("two", big())], NO),
        (vec![1, 2, 3], vec![exactly("r", with(big(), [("/allocationMode", json!("All"))]))], "r=d1 r=d2"),
        (vec![1, 2], vec![exactly("one", json!({})), exactly("rest", all())], NO),
        (vec![], vec![exactly("r", all())], NO),
        (vec![], vec![], ""),
        (
            vec![1],
            vec![first_available("r", [with(big(), [("/name", json!("big"))]), json!({"name": "any"})])],
            "r/any=d0",
        ),
    ] {
        assert_eq!(outcome(values, claim("c", requests.clone())), expected, "{requests:?}");
    }
}

/// kubernetes/kubernetes#137347
#[test]
fn a_later_subrequest_for_all_devices_gets_them_all() {
    let request = first_available("r", [json!({"name": "many", "count": 3}), with(all(), [("/name", json!("all"))])]);
    assert_eq!(outcome([1, 2], claim("c", vec![request])), "r/all=d0 r/all=d1");
}

/// kubernetes/kubernetes#141829
#[test]
fn an_incomplete_pool_rejects_only_its_node_and_only_for_all() {
    let slices = [part_of_pool("a1", 1, 2, &["x"]), slice("b", numbered([1]))];
    let mut cluster = Cluster::new(slices, [claim("c", vec![exactly("r", all())]), claim_of_one("one")]);
    let cause = "request r asks for all devices, but resource pool gpu.test/a is currently being updated";
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), format!("{NO}: {cause}"));
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 1), "r=d0");
    assert_eq!(cluster.outcome(&pod("p", &["one"]), 0), "r=x");
    cluster.publish(&part_of_pool("a2", 1, 2, &["y"]));
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), "r=x r=y");
}

/// kubernetes/kubernetes#134789
#[test]
fn each_class_configuration_appears_once_and_names_its_requests() {
    let opaque = |name: &str| json!({"driver": "gpu.test", "parameters": {"of": name, "unset": null}});
    let requests = vec![
        exactly("one", json!({"deviceClassName": "x"})),
        first_available("two", [json!({"name": "no", "count": 9}), json!({"name": "yes", "deviceClassName": "y"})]),
        exactly("three", json!({"deviceClassName": "x"})),
    ];
    let own = |name: &str, requests: &[&str]| json!({"requests": requests, "opaque": opaque(name)});
    let configs = json!([own("all", &[]), own("unchosen", &["two/no"]), own("both", &["one", "two"])]);
    let claim = with(claim("c", requests), [("/spec/devices/config", configs)]);
    let mut cluster = Cluster::new([slice("a", numbered([1, 2, 3]))], [claim]);
    for name in ["x", "y"] {
        cluster.add_class(&class(name, json!({"config": [{"opaque": opaque(name)}]})));
    }
    let writes = cluster.reserve(&pod("p", &["c"]), 0);
    assert_eq!(
        writes.claims[0].allocation.as_ref().unwrap()["devices"]["config"],
        json!([
            {"source": "FromClass", "requests": ["one", "three"], "opaque": opaque("x")},
            {"source": "FromClass", "requests": ["two/yes"], "opaque": opaque("y")},
            {"source": "FromClaim", "requests": [], "opaque": opaque("all")},
            {"source": "FromClaim", "requests": ["one", "two"], "opaque": opaque("both")},
        ])
    );
}

#[test]
fn only_the_newest_generation_counts_wherever_its_slices_are() {
    let slices = [part_of_pool("a1", 1, 1, &["old"]), part_of_pool("a2", 2, 1, &["new"])];
    let (mut cluster, pod) = (Cluster::new(slices, [claim("c", vec![exactly("r", all())])]), pod("p", &["c"]));
    assert_eq!(cluster.outcome(&pod, 0), "r=new");

    let (_, before) = cluster.search(&pod);
    let moved = with(part_of_pool("b", 3, 1, &["far"]), [("/spec/nodeName", json!("b"))]);
    cluster.publish(&moved);
    assert_eq!([0, 1].map(|node| cluster.outcome(&pod, node)), [NO, "r=far"]);
    assert!(cluster.devices.reserve(&pod, &cluster.nodes[0], &before).is_err());

    let (_, before) = cluster.search(&pod);
    assert!(cluster.devices.apply(DeviceChange::SliceDeleted(decode(&moved))).helps(&pod));
    assert!(cluster.nodes.iter().all(|node| !cluster.devices.is_current(&before, node)));
    assert_eq!([0, 1].map(|node| cluster.outcome(&pod, node)), ["r=new", NO]);
}

#[test]
fn matched_attributes_need_equal_type_and_value() {
    let values = [json!({"string": "1.0.0"}), json!({"version": "1.0.0+a"}), json!({"version": "1.0.0"})];
    let mut devices: Vec<_> =
        (0..).zip(&values).map(|(i, v)| json!({"name": format!("d{i}"), "attributes": {"v": v}})).collect();
    devices.extend([json!({"name": "bare"}), json!({"name": "twin", "attributes": {"gpu.test/v": values[2]}})]);
    let matched = |request| {
        with(claim("c", vec![request]), [("/spec/devices/constraints", json!([{"matchAttribute": "gpu.test/v"}]))])
    };
    let outcome =
        |request| Cluster::new([slice("a", devices.clone())], [matched(request)]).outcome(&pod("p", &["c"]), 0);
    assert_eq!(outcome(exactly("r", json!({"count": 2}))), "r=d2 r=twin");
    assert_eq!(
        outcome(exactly("r", all())),
        format!("{NO}: request r asks for all devices, but a claim constraint would not be satisfied")
    );
}

#[test]
fn admin_access_ignores_occupancy_and_occupies_nothing() {
    let admin = |name| claim(name, vec![exactly("r", json!({"adminAccess": true}))]);
    let mut cluster = Cluster::new([slice("a", numbered([1]))], [admin("before"), claim_of_one("c"), admin("after")]);
    for name in ["before", "c", "after"] {
        let writes = cluster.reserve(&pod(name, &[name]), 0);
        let result = results_of(writes.claims[0].allocation.as_ref().unwrap()).next().unwrap();
        assert_eq!(result["adminAccess"].as_bool(), (name != "c").then_some(true));
        let receipt = cluster.server.carry_out(&writes);
        assert!(!cluster.devices.written(receipt).helps(&pod("other", &["other"])));
    }
}

#[test]
fn a_claim_holds_at_most_32_devices() {
    let count = |name, count: u64| exactly(name, json!({"count": count}));
    assert_eq!(outcome(0..40, claim("c", vec![count("r", 32)])).split(' ').count(), 32);
    assert_eq!(
        outcome(0..40, claim("c", vec![count("r", 30), count("s", 3)])),
        "error: claim ns/c: number of requested devices 33 exceeds the claim limit of 32"
    );
    assert!(outcome(0..1, claim("c", vec![count("r", u64::MAX), count("s", 3)])).contains("exceeds the claim limit"));
    assert!(outcome(0..33, claim("c", vec![exactly("r", all())])).ends_with("a claim cannot hold so many"));
    let fallback = first_available("s", [json!({"name": "three", "count": 3}), json!({"name": "one"})]);
    assert!(outcome(0..40, claim("c", vec![count("r", 30), fallback])).ends_with("r=d29 s/one=d30"));
}

#[test]
fn the_node_selector_is_as_narrow_as_the_devices() {
    let selector = |slices: Vec<Value>| {
        let mut cluster = Cluster::new(slices, [claim("c", vec![exactly("r", all())])]);
        cluster.reserve(&pod("p", &["c"]), 0).claims[0].allocation.as_ref().unwrap()["nodeSelector"].clone()
    };
    let everywhere = || shared_slice("everywhere", ("/spec/allNodes", json!(true)));
    assert_eq!(selector(vec![everywhere()]), Value::Null);
    assert_eq!(
        selector(vec![shared_slice("0", in_racks(&["1"])), slice("a", numbered([1]))]),
        json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]})
    );
    let racks =
        [("x", &["1", "2"][..]), ("y", &["1"]), ("z", &["2"])].map(|(name, racks)| shared_slice(name, in_racks(racks)));
    assert_eq!(
        selector([everywhere()].into_iter().chain(racks).collect())["nodeSelectorTerms"][0]["matchExpressions"],
        json!([
            {"key": "rack", "operator": "Gt", "values": ["0"]},
            {"key": "rack", "operator": "In", "values": ["1", "2"]},
            {"key": "rack", "operator": "In", "values": ["1"]},
        ])
    );
}

#[test]
fn a_pod_with_very_many_claims_needs_no_deep_stack() {
    let names: Vec<_> = (0..400).map(|index| format!("c{index}")).collect();
    let claims = names.iter().map(|name| claim(name, vec![exactly("r", json!({"count": 32, "adminAccess": true}))]));
    let mut cluster = Cluster::new([slice("a", numbered([1; 32]))], claims);
    let pod = pod("p", &names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(granted(&cluster.reserve(&pod, 0)).len(), 400 * 32);
}

#[test]
fn a_search_that_timed_out_is_not_reused() {
    let cluster = Cluster::new([slice("a", numbered(0..1))], [claim("c", vec![exactly("r", json!({}))])]);
    let prepared = cluster.devices.prepare(&pod("p", &["c"])).unwrap().unwrap();
    let now = Cell::new(Duration::ZERO);
    let stalling = || now.replace(now.get() + Duration::from_secs(60));
    let findings = cluster.devices.search(&prepared, cluster.nodes.clone()).run(Duration::from_secs(10), &stalling);
    let timed_out = DeviceFit::Rejected("timed out trying to allocate devices".into());
    assert_eq!(findings.fit(&prepared, &cluster.nodes[0]), timed_out);
    assert!(!cluster.devices.is_current(&findings, &cluster.nodes[0]));
}
