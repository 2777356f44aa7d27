//! The controller on the simulated cluster.

use serde_json::{Value, json};
use simulator::Interception;
use tokio::task::JoinSet;

use super::{records::NO_EXECUTE, *};
use crate::fixtures::*;

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";
const RULES: &str = "/apis/resource.k8s.io/v1beta2/devicetaintrules";

/// Dropping it stops the controller.
fn start(context: &Context) -> JoinSet<anyhow::Result<()>> {
    JoinSet::from_iter([options::<Options>("").start(context, Features::of(features::NEWEST))])
}

fn with_rules() -> Rig {
    let rig = Rig::new();
    rig.cluster.add_to_discovery("resource.k8s.io/v1beta2", "devicetaintrules", "DeviceTaintRule", false);
    rig
}

/// A pod, and its claim on the device of the same name.
fn add_user(rig: &Rig, name: &str, tolerations: Value) {
    rig.add_pod(name, "node", json!([]));
    let device = json!({"driver": "gpu", "pool": "node", "device": name, "tolerations": tolerations});
    let consumer = json!({"resource": "pods", "name": name, "uid": rig.pod(name)["metadata"]["uid"]});
    let status = json!({"allocation": {"devices": {"results": [device]}}, "reservedFor": [consumer]});
    rig.cluster.create(CLAIMS, json!({"metadata": {"name": name}, "status": status})).unwrap();
}

fn taint(rig: &Rig, effect: &str) -> Value {
    json!({"key": "health", "value": "bad", "effect": effect, "timeAdded": rig.cluster.now()})
}

fn add_slice(rig: &Rig, name: &str, generation: u32, devices: &str, effect: &str) {
    let devices = Value::from_iter(devices.split(' ').map(|it| json!({"name": it, "taints": [taint(rig, effect)]})));
    let spec = json!({"driver": "gpu", "pool": {"name": "node", "generation": generation}, "devices": devices});
    rig.cluster.create(SLICES, json!({"metadata": {"name": name}, "spec": spec})).unwrap();
}

fn add_rule(rig: &Rig, name: &str, selector: Value, effect: &str) {
    let spec = json!({"deviceSelector": selector, "taint": taint(rig, effect)});
    rig.cluster.create(RULES, json!({"metadata": {"name": name}, "spec": spec})).unwrap();
}

fn remove(rig: &Rig, collection: &str, name: &str) {
    rig.cluster.delete(&format!("{collection}/{name}"), json!({})).unwrap();
}

fn progress(rig: &Rig, rule: &str) -> String {
    let rule = rig.cluster.get(&format!("{RULES}/{rule}")).unwrap();
    ["status", "reason", "message"].map(|field| condition(&rule, records::CONDITION)[field].as_str().unwrap()).join("|")
}

fn tolerating(seconds: u64) -> Value {
    json!([{"key": "health", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}

#[tokio::test(start_paused = true)]
async fn tolerations_decide_who_goes_and_when_without_the_api_of_rules() {
    let rig = Rig::new();
    add_user(&rig, "any", json!([{"operator": "Exists"}, tolerating(1)[0]]));
    add_user(&rig, "brief", json!([tolerating(500)[0], tolerating(60)[0]]));
    add_user(&rig, "longest", tolerating(i64::MAX as u64));
    add_user(&rig, "other-effect", json!([{"operator": "Exists", "effect": "NoSchedule"}]));
    add_user(&rig, "other-value", json!([{"key": "health", "value": "poor"}]));
    ["plain", "unschedulable", "unbound"].into_iter().for_each(|name| add_user(&rig, name, json!([])));
    rig.patch_pod("unbound", json!({"spec": {"nodeName": null}}));
    let _running = start(&rig.context());
    add_slice(&rig, "a", 1, "any brief longest other-effect other-value plain unbound", NO_EXECUTE);
    add_slice(&rig, "b", 1, "unschedulable", "NoSchedule");
    pass(55).await;
    assert_eq!(rig.evicted(), "other-effect other-value plain");
    assert_eq!(condition(&rig.pod("plain"), "DisruptionTarget")["reason"], "DeletionByDeviceTaintManager");
    rig.patch_pod("unbound", json!({"spec": {"nodeName": "node"}}));
    pass(10).await;
    assert_eq!(rig.evicted(), "brief other-effect other-value plain unbound");
    assert_eq!(rig.events("DeviceTaintManagerEviction"), ["Marking for deletion"; 5]);
}

#[tokio::test(start_paused = true)]
async fn a_newer_generation_of_the_pool_lifts_the_taints_of_the_old() {
    let rig = Rig::new();
    add_user(&rig, "p", tolerating(60));
    add_slice(&rig, "old", 1, "p", NO_EXECUTE);
    let _running = start(&rig.context());
    pass(10).await;
    add_slice(&rig, "new", 2, "q", "None");
    pass(100).await;
    assert_eq!(rig.events("DeviceTaintManagerEviction"), ["Cancelling deletion"]);
    remove(&rig, SLICES, "new");
    pass(1).await;
    assert_eq!(rig.evicted(), "p");
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_was_lifted_unseen_evicts_nothing() {
    let rig = with_rules();
    ["a", "b"].into_iter().for_each(|name| add_user(&rig, name, tolerating(60)));
    add_slice(&rig, "slice", 1, "a", NO_EXECUTE);
    add_rule(&rig, "rule", json!({"device": "b"}), NO_EXECUTE);
    let _running = start(&rig.faulty_context(STALLED, 1));
    pass(30).await;
    assert!(progress(&rig, "rule").starts_with("True"));
    remove(&rig, SLICES, "slice");
    remove(&rig, RULES, "rule");
    pass(300).await;
    assert_eq!(rig.evicted(), "");
}

#[tokio::test(start_paused = true)]
async fn a_device_that_was_given_up_unseen_evicts_nothing() {
    let rig = Rig::new();
    ["a", "b"].into_iter().for_each(|name| add_user(&rig, name, tolerating(60)));
    add_slice(&rig, "slice", 1, "a b", NO_EXECUTE);
    let _running = start(&rig.faulty_context(STALLED, 1));
    pass(30).await;
    for allocation in [Value::Null, json!({"devices": {"results": [{"driver": "gpu", "pool": "node", "device": "c"}]}})]
    {
        rig.cluster.patch(&format!("{CLAIMS}/a/status"), json!({"status": {"allocation": allocation}})).unwrap();
    }
    pass(300).await;
    assert_eq!(rig.evicted(), "b");
}

#[tokio::test(start_paused = true)]
async fn rules_report_what_they_would_do_and_have_done_and_a_shadow_agrees() {
    let rig = with_rules();
    add_user(&rig, "a", json!([]));
    add_user(&rig, "b", tolerating(100));
    add_slice(&rig, "slice", 1, "a b c", "None");
    let (_shadow, leader) = (start(&rig.shadow()), start(&rig.context()));
    pass(5).await;
    add_rule(&rig, "absent", Value::Null, NO_EXECUTE);
    add_rule(&rig, "novel", json!({"deviceClassName": "gpu"}), NO_EXECUTE);
    add_rule(&rig, "other", json!({}), "NoSchedule");
    add_rule(&rig, "rule", json!({"driver": "gpu"}), "None");
    pass(20).await;
    assert_eq!(["absent", "novel"].map(|rule| progress(&rig, rule)), ["False|NotStarted|"; 2]);
    assert!(progress(&rig, "other").starts_with("False|OtherEffect|"));
    let forecast = "3 published devices selected. 2 allocated devices selected. 2 pods would be evicted in 1 namespace";
    assert!(progress(&rig, "rule").starts_with(&format!("False|NoEffect|{forecast} if")));
    assert_eq!(rig.evicted(), "");

    rig.cluster.patch(&format!("{RULES}/rule"), json!({"spec": {"taint": taint(&rig, NO_EXECUTE)}})).unwrap();
    pass(30).await;
    let pending = "1 pod needs to be evicted in 1 namespace. 1 pod evicted since starting the controller.";
    assert_eq!(progress(&rig, "rule"), format!("True|PodsPendingEviction|{pending}"));
    pass(600).await;
    assert_eq!(progress(&rig, "rule"), "False|Completed|2 pods evicted since starting the controller.");
    assert_shadow_agreed("device-taint-eviction");

    drop(leader);
    let (writes, _successor) = (rig.cluster.history().len(), start(&rig.context()));
    pass(60).await;
    assert_eq!(rig.cluster.history().len(), writes);
}

#[tokio::test(start_paused = true)]
async fn rules_apply_whenever_their_api_is_served() {
    let rig = Rig::new();
    add_user(&rig, "a", json!([]));
    add_user(&rig, "b", json!([]));
    add_rule(&rig, "first", json!({"device": "a"}), NO_EXECUTE);
    let _running = start(&rig.context());
    pass(60).await;
    rig.cluster.add_to_discovery("resource.k8s.io/v1beta2", "devicetaintrules", "DeviceTaintRule", false);
    pass(60).await;
    assert_eq!(rig.evicted(), "a");

    rig.cut(Some(("/v1beta2/", Interception::Refuse(404, ""))));
    rig.cluster.remove_from_discovery("devicetaintrules");
    rig.cluster.add_to_discovery("resource.k8s.io/v1", "devicetaintrules", "DeviceTaintRule", false);
    add_rule(&rig, "second", json!({"device": "b"}), NO_EXECUTE);
    pass(120).await;
    assert_eq!(rig.evicted(), "a b");
    assert!(progress(&rig, "second").starts_with("False|Completed|"));
}

#[tokio::test(start_paused = true)]
async fn each_pod_goes_at_its_time_and_no_sooner_whatever_befalls_the_leaders() {
    for seed in 0..8 {
        let (rig, mut rng) = (with_rules(), fastrand::Rng::with_seed(seed));
        add_user(&rig, "spared", json!([]));
        let limits = ["a", "b", "c", "d"].map(|name| (name, rng.u64(..300)));
        limits.iter().for_each(|(name, limit)| add_user(&rig, name, tolerating(*limit)));
        add_slice(&rig, "slice", 1, "a b", NO_EXECUTE);
        ["c", "d"].into_iter().for_each(|name| add_rule(&rig, name, json!({"device": name}), NO_EXECUTE));
        let mut _running = start(&rig.faulty_context(UNRELIABLE, seed));
        for elapsed in (10..=400).step_by(10) {
            pass(10).await;
            let evicted = rig.evicted();
            assert!(limits.iter().all(|(name, limit)| *limit <= elapsed || !evicted.contains(name)), "seed {seed}");
            if rng.u8(..6) == 0 {
                _running = start(&rig.faulty_context(UNRELIABLE, rng.u64(..)));
            }
        }
        pass(60).await;
        assert_eq!(rig.evicted(), "a b c d", "seed {seed}");
        assert!(["c", "d"].iter().all(|rule| progress(&rig, rule).starts_with("False")), "seed {seed}");
    }
}
