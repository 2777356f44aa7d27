//! Features whose gates are off in Kubernetes 1.34. They share one control plane that has them on.

use serde_json::{Value, json};
use testbed::objects::{Edit, items, text};
use testbed::{ControlPlane, Fault, Process, Proxy, Tool, When};

use super::{
    API, DRIVER, NO_DEVICES, add_class, add_pod_with_claim, claim_path, claims, devices_of, publish, selecting, set_up,
    slice, status,
};
use crate::harness::{Fixture, skip};
use crate::scheduler::scene::{Scene, pod};

const GATES: &str =
    "DRADeviceTaints=true,DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRAExtendedResource=true";

pub(super) async fn the_features_of_later_releases() {
    // An older server would not start with a gate that it does not know, so it cannot be asked for its APIs.
    let server = Process::run(Tool::ApiServer.path(), ["--version"]);
    let version = server.until_logged("Kubernetes v1.").await;
    if version.split('.').nth(1).unwrap().parse::<u32>().unwrap() < 34 {
        skip(&format!("{version} does not serve {API}"));
    }
    let scene = &Scene::set_up(ControlPlane::builder().feature_gates(GATES).start().await).await;
    set_up(scene, &[("a", 0)]).await;
    let mut slice = slice(scene, "a", 4);
    let devices = &mut slice["spec"]["devices"];
    devices[0]["taints"] = json!([{"key": "gpu.test/broken", "effect": "NoSchedule"}]);
    devices[1]["allowMultipleAllocations"] = true.into();
    devices[1]["capacity"] = json!({"bandwidth": {"value": "10G"}});
    devices[2]["bindingConditions"] = json!(["Attached"]);
    devices[2]["bindingFailureConditions"] = json!(["Lost"]);
    publish(scene, slice).await;
    let proxy = scene.proxy().await;
    let config = json!({"clientConnection": {"kubeconfig": proxy.kubeconfig()}});
    let _scheduler = scene.scheduler_with_flags(config, &[&format!("--feature-gates={GATES}")]);
    a_tainted_device_needs_a_toleration(scene).await;
    shares_stay_within_the_capacity(scene).await;
    a_pod_waits_for_binding_conditions(scene).await;
    failed_attempts_leave_no_claim_for_extended_resources(scene, &proxy).await;
}

async fn a_tainted_device_needs_a_toleration(scene: &Scene) {
    add_pod_with_claim(scene, "plain", selecting("n == 0")).await;
    scene.refused("plain", NO_DEVICES).await;
    add_pod_with_claim(scene, "tolerant", json!({"tolerations": [{"operator": "Exists"}]})).await;
    scene.bound("tolerant").await;
    assert_eq!(devices_of(scene, "tolerant").await, ["r=a/d0"]);
}

async fn shares_stay_within_the_capacity(scene: &Scene) {
    let share = json!({"capacity": {"requests": {"bandwidth": "4G"}}});
    for name in ["first", "second"] {
        add_pod_with_claim(scene, name, share.clone()).await;
        scene.bound(name).await;
    }
    add_pod_with_claim(scene, "third", share).await;
    scene.refused("third", NO_DEVICES).await;
}

async fn a_pod_waits_for_binding_conditions(scene: &Scene) {
    let path = claim_path(scene, "remote");
    let report = async |kind: &str| {
        let is_awaited =
            |claim: &Value| claim["status"]["reservedFor"].is_array() && claim["status"]["devices"].is_null();
        scene.api.until(&path, "awaits its device", is_awaited).await;
        let condition =
            json!({"type": kind, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let pool = format!("{}/a", scene.namespace);
        let devices = json!([{"driver": DRIVER, "pool": pool, "device": "d2", "conditions": [condition]}]);
        scene.api.patch(&format!("{path}/status"), json!({"status": {"devices": devices}})).await;
    };
    add_pod_with_claim(scene, "remote", selecting("n == 2")).await;
    scene.event("remote", "BindingConditionsPending").await;
    report("Lost").await;
    scene.stays_pending("remote").await;
    report("Attached").await;
    scene.bound("remote").await;
    assert!(status(scene, "remote").await["allocation"]["allocationTimestamp"].is_string());
}

async fn failed_attempts_leave_no_claim_for_extended_resources(scene: &Scene, proxy: &Proxy) {
    add_class(scene, "last", selecting("n == 3").with(json!({"extendedResourceName": "gpu.test/gpu"}))).await;
    proxy.inject(When::post("*/resourceclaims").times(1), Fault::LoseReply);
    proxy.inject(When::post("*/binding").times(1), Fault::Status(403));
    let mut wanting = pod("extended", "10m");
    wanting["spec"]["containers"][0]["resources"] = json!({"limits": {"gpu.test/gpu": "1"}});
    scene.add_pod(wanting).await;
    scene.bound("extended").await;
    let recorded = scene.pod("extended").await["status"]["extendedResourceClaimStatus"].take();
    let (name, all) = (text(&recorded["resourceClaimName"]), scene.api.get(&claims(scene)).await);
    let names = items(&all["items"]).iter().map(|claim| text(&claim["metadata"]["name"]));
    assert_eq!(Vec::from_iter(names.filter(|name| name.starts_with("extended-"))), [name]);
    assert_eq!(devices_of(scene, name).await, ["container-0-request-0=a/d3"]);
    assert_eq!(proxy.count(&When::post("*/resourceclaims")), 3);
}
