//! Objects that are inconsistent, malformed or from a later release hold up only the pods that need them.

use serde_json::{Value, json};

use super::fixtures::*;

fn unsupported(path: &str) -> String {
    format!("sets {path}, which sternpost does not support")
}

#[test]
fn a_claim_with_a_field_we_lack_keeps_its_pod_pending() {
    let request = |more| claim("c", vec![exactly("r", more)]);
    let spec = |field, value| with(claim_of_one("c"), [(field, value)]);
    let sub = wanting(json!({"name": "s", "derivedAttributes": [{"name": "a/b"}]}));
    for (claim, path) in [
        (request(json!({"derivedAttributes": [{"name": "a/b"}]})), "requests[].exactly.derivedAttributes"),
        (request(json!({"allocationMode": "Half"})), "requests[].exactly.allocationMode to \"Half\""),
        (request(json!({"selectors": [{"wasm": {}}]})), "requests[].exactly.selectors[].wasm"),
        (
            claim("c", vec![json!({"name": "r", "firstAvailable": [sub]})]),
            "requests[].firstAvailable[].derivedAttributes",
        ),
        (claim("c", vec![json!({"name": "r", "cheapest": {}})]), "requests[].cheapest"),
        (spec("/spec/devices/config", json!([{"typed": {}}])), "config[].typed"),
    ] {
        let mut cluster = Cluster::new([slice("a", numbered([1, 2]))], [claim, claim_of_one("sound")]);
        let expected = format!("resource claim ns/c {}", unsupported(&format!("spec.devices.{path}")));
        assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), expected);
        assert_eq!(cluster.outcome(&pod("q", &["sound"]), 0), "r=d0");
    }
}

#[test]
fn empty_and_harmless_fields_are_not_refused() {
    let request = exactly("r", json!({"tolerations": [], "capacity": {}, "selectors": null, "comment": "new"}));
    let device = json!({"name": "d0", "taints": null, "allowMultipleAllocations": false});
    let slice = with(slice("a", vec![device]), [("/spec/perDeviceNodeSelection", json!(false))]);
    let mut cluster = Cluster::new([slice], [claim("c", vec![request])]);
    cluster.add_class(&class("gpu", json!({"extendedResourceName": "gpu.test/gpu"})));
    assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), "r=d0");
}

#[test]
fn a_device_with_a_field_we_lack_is_never_allocated_and_is_named_to_pods_that_want_it() {
    let device =
        |field: &str| (format!("/spec/devices/0{field}"), format!("spec.devices[]{}", field.replace('/', ".")));
    let whole = |field: &str| (format!("/spec/{field}"), format!("spec.{field}"));
    let nested = |pointer: &str, path: &str| (device(pointer).0, format!("spec.devices[].{path}"));
    for ((pointer, path), value) in [
        (device("/nodeAllocatableResourceMappings"), json!({"cpu": {}})),
        (device("/nodeAllocatableResources"), json!({"cpu": {}})),
        (
            nested("/consumesCounters", "consumesCounters[].compatibilityGroups"),
            json!([{"counterSet": "card", "compatibilityGroups": ["mig"]}]),
        ),
        (nested("/attributes/links", "attributes[].ints"), json!({"ints": [1, 2]})),
        (whole("partitionTypeAttribute"), json!("a/b")),
        (whole("skipNodeOperations"), json!(["*"])),
    ] {
        let mut flawed = slice("a", numbered([1]));
        let (parent, field) = pointer.rsplit_once('/').unwrap();
        flawed.pointer_mut(parent).unwrap()[field] = value;
        let picky = claim("picky", vec![exactly("r", json!({"selectors": selecting("n == 2")}))]);
        let all = claim("all", vec![exactly("r", json!({"allocationMode": "All"}))]);
        let mut cluster = Cluster::new([flawed, slice("b", numbered([1]))], [claim_of_one("c"), picky, all]);
        let expected = format!("cannot allocate all claims: a ResourceSlice of driver gpu.test {}", unsupported(&path));
        assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), expected);
        assert_eq!(cluster.outcome(&pod("p", &["all"]), 0), expected);
        assert_eq!(cluster.outcome(&pod("p", &["picky"]), 0), "cannot allocate all claims");
        assert_eq!(cluster.outcome(&pod("p", &["c"]), 1), "r=d0");
    }
}

#[test]
fn a_device_whose_feature_is_off_is_not_allocated_and_the_gate_is_named() {
    for (field, value, gate) in [
        ("/consumesCounters", card("counterSet", 1), "DRAPartitionableDevices"),
        ("/allowMultipleAllocations", json!(true), "DRAConsumableCapacity"),
        ("/bindingConditions", json!(["Ready"]), "DRADeviceBindingConditions"),
    ] {
        let mut cluster =
            Cluster::new([slice("a", vec![with(json!({"name": "d0"}), [(field, value)])])], [claim_of_one("c")]);
        let expected = format!("cannot allocate all claims: a device of driver gpu.test needs the feature gate {gate}");
        assert_eq!(cluster.outcome(&pod("p", &["c"]), 0), expected);
    }
}

#[test]
fn a_malformed_value_spoils_only_its_device() {
    let bad = json!({"name": "bad", "attributes": {"n": {"version": "one"}}});
    let claims = ["c", "d"].map(|name| claim(name, vec![exactly("r", json!({"selectors": selecting("n == 1")}))]));
    let mut cluster = Cluster::new([slice("a", [vec![bad], numbered([1])].concat())], claims);
    assert_eq!(granted(&cluster.reserve(&pod("p", &["c"]), 0)), ["r=d0"]);
    assert!(cluster.outcome(&pod("q", &["d"]), 0).ends_with("cannot be read: \"one\" is not a semantic version"));
}

#[test]
fn an_unreadable_spec_is_reported_and_its_allocation_still_holds() {
    let held = json!({"devices": {"results": [{"driver": "gpu.test", "pool": "a", "device": "d0"}]}});
    let broken = with(claim("c", vec![exactly("r", json!({"count": "two"}))]), [("/status/allocation", held)]);
    let mut cluster = Cluster::new([slice("a", numbered([1, 2]))], [broken, claim_of_one("d")]);
    assert!(cluster.outcome(&pod("p", &["c"]), 0).starts_with("resource claim ns/c cannot be read: invalid type"));
    assert_eq!(cluster.outcome(&pod("q", &["d"]), 0), "r=d1");
    cluster.add_class(&class("gpu", json!({"selectors": [{"wasm": {}}]})));
    let expected = format!("request r: device class gpu {}", unsupported("spec.selectors[].wasm"));
    assert_eq!(cluster.outcome(&pod("q", &["d"]), 0), expected);
}

#[test]
fn a_pool_with_a_duplicate_name_is_unusable_until_it_is_mended() {
    let half = |name: &str, devices| {
        with(slice("a", devices), [("/metadata/name", json!(name)), ("/spec/pool/resourceSliceCount", json!(2))])
    };
    let slices = [half("a1", numbered([1, 2])), half("a2", numbered([1])), slice("b", numbered([1]))];
    let mut cluster = Cluster::new(slices, [claim_of_one("c")]);
    let pod = pod("p", &["c"]);
    assert_eq!(cluster.outcome(&pod, 0), "cannot allocate all claims: pool a is invalid: duplicate device name d0");
    assert_eq!(cluster.outcome(&pod, 1), "r=d0");
    cluster.publish(&half("a2", vec![json!({"name": "other"})]));
    assert_eq!(cluster.outcome(&pod, 0), "r=d0");
}

#[test]
fn a_failing_selector_is_an_error_only_once_the_search_reaches_it() {
    let selecting_from = |test: &str| claim("c", vec![exactly("r", json!({"selectors": selecting(test)}))]);
    let outcome = |claim: Value, class_spec: Value| {
        let mut cluster = Cluster::new([slice("a", numbered([1, 0]))], [claim]);
        cluster.add_class(&class("gpu", class_spec));
        cluster.outcome(&pod("p", &["c"]), 0)
    };
    assert_eq!(outcome(selecting_from("1 / n == 1"), json!({})), "r=d0");
    assert!(
        outcome(selecting_from("1 / n == 2"), json!({}))
            .starts_with("error: claim ns/c: selector #0: CEL runtime error: ")
    );
    assert_eq!(
        outcome(selecting_from("1 / n == 2"), json!({"selectors": selecting("n > 0")})),
        "cannot allocate all claims"
    );
    let invalid = json!({"selectors": selecting("n >")});
    assert!(outcome(claim_of_one("c"), invalid).starts_with("error: class gpu: selector #0: CEL compile error: "));
}
