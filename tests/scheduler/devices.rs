//! Dynamic resource allocation.

mod gated;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, text, uid};
use testbed::{Fault, When, paths};

use self::gated::the_features_of_later_releases;
use super::scene::{Scene, pod};
use crate::harness::skip;

const API: &str = "/apis/resource.k8s.io/v1";
const DRIVER: &str = "gpu.test";
const NO_DEVICES: &str = "cannot allocate all claims";

scenarios! {
    a_selector_picks_the_device_and_a_freed_device_wakes_the_next_pod,
    a_pod_waits_for_its_claim_its_class_and_a_slice,
    a_burst_of_pods_gets_distinct_devices,
    pods_that_share_a_claim_join_it_on_its_node,
    a_claim_allocated_on_an_unusable_node_is_deallocated,
    a_failed_binding_gives_up_the_reservation,
    a_refused_write_undoes_the_others_and_frees_its_device,
    a_failing_selector_fails_only_its_pod,
    a_slow_search_holds_up_no_other_pod => "schedules nothing else during a search",
    a_slow_search_holds_up_no_node_that_fits => "waits for every node's search",
    stuck_claim_writes_hold_up_no_other_pod => "does not read a claim before it joins it",
    a_lost_reply_promises_no_device_twice => "does not repeat a write whose reply was lost",
    a_late_allocation_of_a_taken_device_is_taken_back => "reports no foreign write",
    a_pod_whose_claim_is_being_written_gives_way_to_a_late_binding => "reports no foreign write",
    subrequests_and_class_configs => "has issues 137347 and 134789",
    an_unsound_pool_rejects_only_its_node => "has issue 141829, and fails the attempt on an invalid pool",
    the_features_of_later_releases => "leaves a claim behind when the reply to its creation is lost",
}

fn claims(scene: &Scene) -> String {
    format!("{API}/namespaces/{}/resourceclaims", scene.namespace)
}

fn claim_path(scene: &Scene, name: &str) -> String {
    format!("{}/{name}", claims(scene))
}

/// Devices `d0`, `d1`, ..., whose attribute `n` is their number.
fn slice(scene: &Scene, node: &str, devices: usize) -> Value {
    let device = |n| json!({"name": format!("d{n}"), "attributes": {"n": {"int": n}}});
    json!({"metadata": {"generateName": "slice-"}, "spec": {
        "driver": DRIVER,
        "nodeName": node,
        "pool": {"name": format!("{}/{node}", scene.namespace), "generation": 1, "resourceSliceCount": 1},
        "devices": Value::from_iter((0..devices).map(device)),
    }})
}

async fn publish(scene: &Scene, slice: Value) -> Value {
    scene.api.create(&format!("{API}/resourceslices"), slice).await
}

async fn add_class(scene: &Scene, name: &str, spec: Value) {
    scene.api.create(&format!("{API}/deviceclasses"), json!({"metadata": {"name": name}, "spec": spec})).await;
}

/// Adds the class `gpu`, and these nodes with this many devices each.
async fn set_up(scene: &Scene, nodes: &[(&str, usize)]) {
    if scene.predates(34).await && !scene.api.exists(API).await {
        skip(&format!("this server does not serve {API}"));
    }
    add_class(scene, "gpu", json!({})).await;
    for (node, devices) in nodes {
        scene.add_node(objects::node(node)).await;
        if *devices > 0 {
            publish(scene, slice(scene, node, *devices)).await;
        }
    }
}

fn request(name: &str, exactly: Value) -> Value {
    json!({"name": name, "exactly": json!({"deviceClassName": "gpu"}).with(exactly)})
}

/// `test` is an expression in `n`.
fn selecting(test: &str) -> Value {
    json!({"selectors": [{"cel": {"expression": format!("cel.bind(n, device.attributes['{DRIVER}'].n, {test})")}}]})
}

async fn add_claim(scene: &Scene, name: &str, requests: Value) {
    scene
        .api
        .create(&claims(scene), json!({"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}))
        .await;
}

fn user_of(name: &str, claim: &str) -> Value {
    pod(name, "10m").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}))
}

/// A pod, and a claim of the same name with one request.
async fn add_pod_with_claim(scene: &Scene, name: &str, exactly: Value) -> Value {
    add_claim(scene, name, json!([request("r", exactly)])).await;
    scene.add_pod(user_of(name, name)).await
}

async fn status(scene: &Scene, claim: &str) -> Value {
    scene.api.get(&claim_path(scene, claim)).await["status"].take()
}

/// `<request>=<node>/<device>` for each device of the claim.
async fn devices_of(scene: &Scene, claim: &str) -> Vec<String> {
    let describe = |result: &Value| {
        let node = text(&result["pool"]).rsplit('/').next().unwrap();
        format!("{}={node}/{}", text(&result["request"]), text(&result["device"]))
    };
    items(&status(scene, claim).await["allocation"]["devices"]["results"]).iter().map(describe).collect()
}

fn only_on(node: &str) -> Value {
    json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]})
}

async fn a_selector_picks_the_device_and_a_freed_device_wakes_the_next_pod(scene: &Scene) {
    set_up(scene, &[("a", 1), ("b", 2)]).await;
    let _scheduler = scene.scheduler();
    let first = add_pod_with_claim(scene, "first", selecting("n > 0")).await;
    assert_eq!(scene.bound("first").await, "b");
    let claim = scene.api.get(&claim_path(scene, "first")).await;
    assert_eq!(claim["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
    let result = json!({"request": "r", "driver": DRIVER, "pool": format!("{}/b", scene.namespace), "device": "d1"});
    assert_eq!(
        claim["status"],
        json!({
            "allocation": {"devices": {"results": [result]}, "nodeSelector": only_on("b")},
            "reservedFor": [{"resource": "pods", "name": "first", "uid": uid(&first)}],
        })
    );

    add_pod_with_claim(scene, "second", selecting("n > 0")).await;
    assert_eq!(
        scene.refused("second", NO_DEVICES).await["message"],
        "0/2 nodes are available: 2 cannot allocate all claims. still not schedulable, \
         preemption: 0/2 nodes are available: 2 Preemption is not helpful for scheduling."
    );
    scene.api.patch_status(&claim_path(scene, "first"), json!({"allocation": null, "reservedFor": null})).await;
    assert_eq!(scene.bound("second").await, "b");
}

async fn a_pod_waits_for_its_claim_its_class_and_a_slice(scene: &Scene) {
    set_up(scene, &[("a", 0)]).await;
    let _scheduler = scene.scheduler();
    let from_template = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "template"}]});
    let waiting = scene.add_pod(pod("waiting", "10m").spec(from_template)).await;
    scene.add_pod(pod("plain", "10m")).await;
    scene.bound("plain").await;
    assert!(items(&scene.pod("waiting").await["status"]["conditions"]).is_empty(), "a gated pod is not attempted");

    let generated = json!({"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]});
    scene.api.patch_status(&scene.pod_path("waiting"), generated).await;
    let requests = [request("r", json!({"deviceClassName": "late"}))];
    let claim = json!({"metadata": {"name": "made"}, "spec": {"devices": {"requests": requests}}});
    scene.api.create(&claims(scene), claim.owners([objects::controller(&waiting)])).await;
    assert_eq!(
        scene.refused("waiting", "device class").await["message"],
        "0/1 nodes are available: request r: device class late does not exist. no new claims to deallocate, \
         preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."
    );
    add_class(scene, "late", json!({})).await;
    scene.refused("waiting", NO_DEVICES).await;
    publish(scene, slice(scene, "a", 1)).await;
    assert_eq!(scene.bound("waiting").await, "a");
}

async fn a_burst_of_pods_gets_distinct_devices(scene: &Scene) {
    set_up(scene, &[("a", 8), ("b", 8), ("c", 8)]).await;
    let names: Vec<_> = (0..24).map(|index| format!("p{index}")).collect();
    for name in &names {
        add_pod_with_claim(scene, name, json!({})).await;
    }
    let _scheduler = scene.scheduler();
    let mut given = BTreeSet::new();
    for name in &names {
        let node = scene.bound(name).await;
        let [device] = <[String; 1]>::try_from(devices_of(scene, name).await).unwrap();
        assert!(device.starts_with(&format!("r={node}/")), "{name} is on {node} with {device}");
        assert!(given.insert(device), "{name} has another pod's device");
    }
    add_pod_with_claim(scene, "extra", json!({})).await;
    scene.refused("extra", NO_DEVICES).await;
}

async fn pods_that_share_a_claim_join_it_on_its_node(scene: &Scene) {
    set_up(scene, &[("a", 1), ("b", 1)]).await;
    add_claim(scene, "shared", json!([request("r", json!({}))])).await;
    let names: BTreeSet<_> = (0..12).map(|index| format!("p{index}")).collect();
    for name in &names {
        scene.add_pod(user_of(name, "shared")).await;
    }
    let _scheduler = scene.scheduler();
    for name in &names {
        let node = scene.bound(name).await;
        assert_eq!(devices_of(scene, "shared").await, [format!("r={node}/d0")]);
    }
    let status = status(scene, "shared").await;
    assert_eq!(
        items(&status["reservedFor"]).iter().map(|user| text(&user["name"]).to_owned()).collect::<BTreeSet<_>>(),
        names
    );
}

async fn a_claim_allocated_on_an_unusable_node_is_deallocated(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let result = json!({"request": "r", "driver": DRIVER, "pool": "gone", "device": "d0"});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": only_on("gone")});
    for (name, users) in [("idle", json!([])), ("busy", json!([{"resource": "pods", "name": "other", "uid": "other"}]))]
    {
        add_pod_with_claim(scene, name, json!({})).await;
        scene.api.patch_status(&claim_path(scene, name), json!({"allocation": allocation, "reservedFor": users})).await;
    }
    let _scheduler = scene.scheduler();
    assert_eq!(scene.bound("idle").await, "a");
    assert_eq!(devices_of(scene, "idle").await, ["r=a/d0"]);
    assert!(
        text(&scene.event("idle", "FailedScheduling").await["message"])
            .contains("deallocation of ResourceClaim completed")
    );
    scene.refused("busy", "1 resourceclaim not available on the node. still not schedulable").await;
    assert_eq!(devices_of(scene, "busy").await, ["r=gone/d0"]);
}

async fn a_failed_binding_gives_up_the_reservation(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let proxy = scene.proxy().await;
    proxy.inject(When::post("*/binding").times(1), Fault::Status(403));
    let next_attempt = proxy.inject(When::write("*/resourceclaims/p/status").skip(2), Fault::Hold);
    let _scheduler = scene.scheduler_behind(&proxy);
    add_pod_with_claim(scene, "p", json!({})).await;
    next_attempt.until_hit().await;
    assert_eq!(status(scene, "p").await["reservedFor"], Value::Null);
    assert_eq!(devices_of(scene, "p").await, ["r=a/d0"]);
    next_attempt.release();
    assert_eq!(scene.bound("p").await, "a");
    assert_eq!(status(scene, "p").await["reservedFor"][0]["name"], "p");
}

async fn a_refused_write_undoes_the_others_and_frees_its_device(scene: &Scene) {
    set_up(scene, &[("a", 2)]).await;
    let proxy = scene.proxy().await;
    proxy.inject(When::write("*/resourceclaims/refused/status"), Fault::Status(403));
    // Keeps the pod's second attempt from reserving the claim again.
    let next_attempt = proxy.inject(When::write("*/resourceclaims/written/status").skip(2), Fault::Status(403));
    let _scheduler = scene.scheduler_behind(&proxy);
    for name in ["written", "refused"] {
        add_claim(scene, name, json!([request("r", json!({}))])).await;
    }
    let entries = ["written", "refused"].map(|name| json!({"name": name, "resourceClaimName": name}));
    scene.add_pod(pod("p", "10m").spec(json!({"resourceClaims": entries}))).await;
    assert_eq!(scene.refused("p", "running PreBind plugin \"DynamicResources\": ").await["reason"], "SchedulerError");
    next_attempt.until_hit().await;
    assert_eq!(status(scene, "written").await["reservedFor"], Value::Null);
    add_pod_with_claim(scene, "other", json!({})).await;
    scene.bound("other").await;
    assert_eq!(devices_of(scene, "other").await, ["r=a/d1"]);
}

async fn a_failing_selector_fails_only_its_pod(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let _scheduler = scene.scheduler();
    add_pod_with_claim(scene, "broken", selecting("device.attributes['gpu.test'].colour == 'red'")).await;
    let condition = scene.refused("broken", "CEL").await;
    assert_eq!(condition["reason"], "SchedulerError");
    let cause = format!("claim {}/broken: selector #0: CEL runtime error: no such key: colour", scene.namespace);
    assert_eq!(text(&condition["message"]), format!("running \"DynamicResources\" filter plugin: {cause}"));
    add_pod_with_claim(scene, "sound", json!({})).await;
    assert_eq!(scene.bound("sound").await, "a");
}

/// `groups` values of `n`, each shared by `size` devices.
fn grouped_slice(scene: &Scene, node: &str, groups: usize, size: usize) -> Value {
    let mut slice = slice(scene, node, groups * size);
    (0..groups * size)
        .for_each(|index| slice["spec"]["devices"][index]["attributes"]["n"]["int"] = (index / size).into());
    slice
}

/// Each pair must agree on `n`. Eleven groups of three have devices enough, so only trying shows that they will not do.
async fn add_claim_for_twelve_pairs(scene: &Scene, name: &str) {
    let requests = Value::from_iter((0..12).map(|n| request(&format!("r{n}"), json!({"count": 2}))));
    let matched = |n| json!({"requests": [format!("r{n}")], "matchAttribute": format!("{DRIVER}/n")});
    let devices = json!({"requests": requests, "constraints": Value::from_iter((0..12).map(matched))});
    scene.api.create(&claims(scene), json!({"metadata": {"name": name}, "spec": {"devices": devices}})).await;
}

async fn a_slow_search_holds_up_no_node_that_fits(scene: &Scene) {
    set_up(scene, &[("a", 0), ("b", 0), ("c", 0)]).await;
    for (node, groups, size) in [("a", 11, 3), ("b", 12, 2), ("c", 11, 3)] {
        publish(scene, grouped_slice(scene, node, groups, size)).await;
    }
    add_claim_for_twelve_pairs(scene, "p").await;
    scene.add_pod(user_of("p", "p")).await;
    let unlimited = json!([{"name": "DynamicResources", "args": {"filterTimeout": "0s"}}]);
    let _scheduler = scene.scheduler_with(json!({"profiles": [{"pluginConfig": unlimited}]}));
    assert_eq!(scene.bound("p").await, "b");
}

async fn a_slow_search_holds_up_no_other_pod(scene: &Scene) {
    set_up(scene, &[("a", 0)]).await;
    publish(scene, grouped_slice(scene, "a", 11, 3)).await;
    let profile = |name: &str, timeout: &str| json!({"schedulerName": name, "pluginConfig": [{"name": "DynamicResources", "args": {"filterTimeout": timeout}}]});
    for name in ["endless-0", "endless-1", "endless-2", "endless-3", "endless-4", "hasty"] {
        add_claim_for_twelve_pairs(scene, name).await;
        let profile = if name == "hasty" { name } else { "default-scheduler" };
        scene.add_pod(user_of(name, name).spec(json!({"schedulerName": profile}))).await;
    }
    let scheduler =
        scene.scheduler_with(json!({"profiles": [profile("default-scheduler", "1h"), profile("hasty", "30ms")]}));
    scene.refused("hasty", "1 timed out trying to allocate devices.").await;
    add_pod_with_claim(scene, "easy", json!({})).await;
    scene.add_pod(pod("plain", "10m")).await;
    assert_eq!([scene.bound("easy").await, scene.bound("plain").await], ["a", "a"]);
    assert!(scheduler.terminate().await.success(), "a search does not hold up the exit either");
}

async fn stuck_claim_writes_hold_up_no_other_pod(scene: &Scene) {
    const MORE_THAN_GO_AT_ONCE: usize = 260;
    set_up(scene, &[]).await;
    scene.add_node(objects::node("a").capacity(json!({"pods": "600", "cpu": "8"}))).await;
    let proxy = scene.proxy().await;
    let _scheduler = scene.scheduler_behind(&proxy);
    for name in ["shared-0", "shared-1"] {
        add_claim(scene, name, json!([])).await;
        scene.add_pod(user_of(name, name)).await;
        scene.bound(name).await;
    }
    // Pods with a claim of their own never learn what became of its write. The others wait for their turn.
    proxy.inject(When::any("*/resourceclaims/own-*"), Fault::Status(500));
    proxy.inject(When::get("*/resourceclaims/shared-*"), Fault::Hold);
    let own = || (0..MORE_THAN_GO_AT_ONCE).map(|n| format!("own-{n}"));
    scene.api.create_all(&claims(scene), own().map(|name| json!({"metadata": {"name": name}, "spec": {}}))).await;
    let sharing = (0..MORE_THAN_GO_AT_ONCE).map(|n| user_of(&format!("sharing-{n}"), &format!("shared-{}", n % 2)));
    let pods = own().map(|name| user_of(&name, &name)).chain(sharing);
    scene.api.create_all(&paths::pods(&scene.namespace), pods).await;
    scene.add_pod(pod("healthy", "1")).await;
    assert_eq!(scene.bound("healthy").await, "a");
}

async fn a_lost_reply_promises_no_device_twice(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let proxy = scene.proxy().await;
    let _scheduler = scene.scheduler_behind(&proxy);
    for name in ["first", "second"] {
        add_claim(scene, name, json!([request("r", json!({"count": 2}))])).await;
        scene.add_pod(user_of(name, name)).await;
        scene.refused(name, NO_DEVICES).await;
    }
    // From here the scheduler can learn of its writes only by asking.
    proxy.inject(When::watch("*/resourceclaims"), Fault::HoldReply);
    let lost = proxy.inject(When::write("*/resourceclaims/*/status").times(1), Fault::LoseReply);
    publish(scene, slice(scene, "a", 1).spec(json!({"pool": {"name": format!("{}/more", scene.namespace)}}))).await;
    lost.until_hit().await;
    let is_bound = async |name| scene.pod(name).await["spec"]["nodeName"] == "a";
    testbed::until("a pod is bound", async || is_bound("first").await || is_bound("second").await).await;
    let (winner, loser) = if is_bound("first").await { ("first", "second") } else { ("second", "first") };
    scene.stays_pending(loser).await;
    assert_eq!(devices_of(scene, winner).await, ["r=a/d0", "r=more/d0"]);
    assert_eq!(items(&status(scene, winner).await["reservedFor"]).len(), 1);
    assert_eq!(status(scene, loser).await, json!({}));
}

async fn a_late_allocation_of_a_taken_device_is_taken_back(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let scheduler = scene.scheduler();
    add_pod_with_claim(scene, "first", json!({})).await;
    scene.bound("first").await;
    let late = add_pod_with_claim(scene, "late", json!({})).await;
    scene.refused("late", NO_DEVICES).await;

    let consumers = json!({"reservedFor": [{"resource": "pods", "name": "late", "uid": uid(&late)}]});
    scene.api.patch_status(&claim_path(scene, "late"), status(scene, "first").await.with(consumers)).await;
    let report = scheduler.until_logged("a stale or foreign write landed").await;
    assert!(report.contains("kind=allocation") && report.contains(&format!("{}/late", scene.namespace)), "{report}");
    scene.api.until(&claim_path(scene, "late"), "is deallocated", |claim| claim["status"] == json!({})).await;
    publish(scene, slice(scene, "a", 1).spec(json!({"pool": {"name": format!("{}/more", scene.namespace)}}))).await;
    scene.bound("late").await;
    assert_eq!([devices_of(scene, "first").await, devices_of(scene, "late").await], [["r=a/d0"], ["r=more/d0"]]);
}

async fn a_pod_whose_claim_is_being_written_gives_way_to_a_late_binding(scene: &Scene) {
    set_up(scene, &[("a", 1)]).await;
    let proxy = scene.proxy().await;
    let write = proxy.inject(When::write("*/resourceclaims/ours/status"), Fault::Hold);
    let scheduler = scene.scheduler_behind(&proxy);
    add_pod_with_claim(scene, "ours", json!({})).await;
    write.until_hit().await;
    scene.add_pod(pod("intruder", "4")).await;
    scene.refused("intruder", "Insufficient cpu").await;

    scene.bind("intruder", "a").await;
    let report = scheduler.until_logged("a stale or foreign write landed").await;
    assert!(report.contains("kind=binding"), "{report}");
    write.release();
    let is_given_up =
        |claim: &Value| claim["status"]["allocation"].is_object() && claim["status"]["reservedFor"].is_null();
    scene.api.until(&claim_path(scene, "ours"), "is allocated and not reserved", is_given_up).await;
    scene.refused("ours", "Insufficient cpu").await;
    assert_eq!(proxy.count(&When::post("*/binding")), 0);
    scene.delete_pod("intruder").await;
    assert_eq!(scene.bound("ours").await, "a");
}

async fn subrequests_and_class_configs(scene: &Scene) {
    set_up(scene, &[("a", 3)]).await;
    let opaque = |class: &str| json!({"driver": DRIVER, "parameters": {"class": class, "unset": null}});
    for (class, test) in [("low", "n == 0"), ("high", "n > 0")] {
        let mut spec = selecting(test);
        spec["config"] = json!([{"opaque": opaque(class)}]);
        add_class(scene, class, spec).await;
    }
    let subrequests = json!([
        {"name": "many", "deviceClassName": "gpu", "count": 9},
        {"name": "all", "deviceClassName": "high", "allocationMode": "All"},
    ]);
    add_claim(
        scene,
        "p",
        json!([request("one", json!({"deviceClassName": "low"})), {"name": "rest", "firstAvailable": subrequests}]),
    )
    .await;
    let _scheduler = scene.scheduler();
    scene.add_pod(user_of("p", "p")).await;
    scene.bound("p").await;
    assert_eq!(devices_of(scene, "p").await, ["one=a/d0", "rest/all=a/d1", "rest/all=a/d2"]);
    assert_eq!(
        status(scene, "p").await["allocation"]["devices"]["config"],
        json!([
            {"source": "FromClass", "requests": ["one"], "opaque": opaque("low")},
            {"source": "FromClass", "requests": ["rest/all"], "opaque": opaque("high")},
        ])
    );
}

async fn an_unsound_pool_rejects_only_its_node(scene: &Scene) {
    set_up(scene, &[("incomplete", 0), ("invalid", 0), ("sound", 2)]).await;
    for node in ["incomplete", "invalid", "invalid"] {
        publish(scene, slice(scene, node, 1).spec(json!({"pool": {"resourceSliceCount": 2}}))).await;
    }
    let _scheduler = scene.scheduler();
    add_pod_with_claim(scene, "first", json!({"allocationMode": "All"})).await;
    assert_eq!(scene.bound("first").await, "sound");
    add_pod_with_claim(scene, "second", json!({"allocationMode": "All"})).await;
    let condition = scene.refused("second", "/incomplete is currently being updated").await;
    assert!(text(&condition["message"]).contains("/invalid is invalid: duplicate device name d0"), "{condition}");
}
