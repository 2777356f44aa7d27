//! The three protections on the simulated cluster.

use std::time::Duration;

use controller::Context;
use features::{Features, NEWEST};
use serde_json::{Value, json};

use super::{attributes_class, claim as claims, volume as volumes};
use crate::{fixtures::*, object::items};

const CLASSES: &str = "/apis/storage.k8s.io/v1/volumeattributesclasses";

fn protection(context: &Context) -> impl Work + use<> {
    claims::start(context, Features::default())
}

fn reporting(context: &Context) -> impl Work + use<> {
    claims::start(context, Features::of(NEWEST))
}

fn unused(rig: &Rig, claim: &str) -> Value {
    let claim = rig.get(CLAIMS, claim);
    items(&claim["status"]["conditions"]).find(|it| it["type"] == "Unused").cloned().unwrap_or_default()
}

fn pod(name: &str, node: Option<&str>, claim: &str) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    with(json!({"metadata": {"name": name}, "spec": {"volumes": volumes}}), json!({"spec": {"nodeName": node}}))
}

#[tokio::test(start_paused = true)]
async fn a_terminating_pod_keeps_its_claim_volume_and_class_and_a_shadow_agrees() {
    let (rig, fast) = (Rig::new(), json!({"spec": {"volumeAttributesClassName": "fast"}}));
    rig.run(binder);
    rig.run_with_shadow(protection).await;
    rig.run_with_shadow(volumes::start).await;
    rig.run_with_shadow(attributes_class::start).await;
    rig.add(CLASSES, json!({"metadata": {"name": "fast"}}));
    rig.add(VOLUMES, with(volume("v", 1), fast.clone()));
    rig.add(CLAIMS, with(claim("c", 1), fast));
    rig.add(CLAIMS, with(claim("idle", 9), json!({"metadata": {"finalizers": ["example.test/other"]}})));
    rig.add(PODS, pod("user", Some("a"), "c"));
    rig.add(PODS, pod("unscheduled", None, "idle"));
    settle().await;
    let all = [(PODS, "user"), (CLAIMS, "c"), (VOLUMES, "v"), (CLASSES, "fast")];
    all.into_iter().chain([(CLAIMS, "idle")]).for_each(|(collection, name)| rig.delete(collection, name));
    settle().await;
    assert_eq!(all.map(|(collection, name)| rig.get(collection, name).is_null()), [false; 4]);
    assert_eq!(rig.get(CLAIMS, "idle")["metadata"]["finalizers"], json!(["example.test/other"]));
    rig.force_delete(PODS, "user");
    settle().await;
    assert_eq!(all.map(|(collection, name)| rig.get(collection, name).is_null()), [true; 4]);
    for controller in ["pvc-protection", "pv-protection", "volumeattributesclass-protection"] {
        assert_shadow_agrees(controller).await;
    }
}

/// kubernetes/kubernetes#76703.
#[tokio::test(start_paused = true)]
async fn a_pod_that_the_watch_has_not_shown_keeps_its_claim() {
    let rig = Rig::new();
    rig.add(CLAIMS, claim("c", 1));
    rig.run(protection);
    settle().await;
    rig.stall(Some("pods"));
    rig.add(PODS, pod("p", Some("a"), "c"));
    rig.delete(CLAIMS, "c");
    settle().await;
    assert!(!rig.get(CLAIMS, "c").is_null());
    rig.force_delete(PODS, "p");
    settle().await;
    assert!(rig.get(CLAIMS, "c").is_null());
}

#[tokio::test(start_paused = true)]
async fn one_list_of_pods_serves_many_claims() {
    let (rig, names) = (Rig::new(), (0..20).map(|index| format!("c{index}")));
    names.clone().for_each(|name| drop(rig.add(CLAIMS, claim(&name, 1))));
    rig.run(protection);
    settle().await;
    names.for_each(|name| rig.delete(CLAIMS, &name));
    settle().await;
    assert!(rig.cluster.list(CLAIMS).is_empty());
    assert!((1..=2).contains(&rig.requests().iter().filter(|it| it.ends_with(PODS)).count()));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_shut_down_lets_go_of_its_ephemeral_claim() {
    let rig = Rig::new();
    let pod = rig.add(PODS, with(ephemeral_pod("p"), json!({"metadata": {"finalizers": ["foregroundDeletion"]}})));
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": pod["metadata"]["uid"], "controller": true});
    rig.add(CLAIMS, with(claim("p-scratch", 1), json!({"metadata": {"ownerReferences": [owner]}})));
    rig.run(protection);
    settle().await;
    rig.delete(PODS, "p");
    rig.delete(CLAIMS, "p-scratch");
    settle().await;
    assert!(!rig.get(CLAIMS, "p-scratch").is_null());
    rig.force_delete(PODS, "p");
    settle().await;
    assert!(rig.get(CLAIMS, "p-scratch").is_null() && !rig.get(PODS, "p").is_null());
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_the_watch_has_not_shown_keeps_the_class_that_it_is_moving_to() {
    let rig = Rig::new();
    rig.add(CLASSES, json!({"metadata": {"name": "fast"}}));
    rig.run(attributes_class::start);
    settle().await;
    rig.stall(Some("persistentvolumeclaims"));
    let status = json!({"modifyVolumeStatus": {"status": "Pending", "targetVolumeAttributesClassName": "fast"}});
    rig.add(CLAIMS, with(claim("c", 1), json!({"status": status})));
    rig.delete(CLASSES, "fast");
    settle().await;
    rig.stall(None);
    settle().await;
    assert!(!rig.get(CLASSES, "fast").is_null());
    rig.delete(CLAIMS, "c");
    settle().await;
    assert!(rig.get(CLASSES, "fast").is_null());
}

#[tokio::test(start_paused = true)]
async fn a_claim_reports_since_when_no_pod_wants_it_and_a_shadow_agrees() {
    let rig = Rig::new();
    rig.run_with_shadow(reporting).await;
    let resizing = json!({"type": "Resizing", "status": "True"});
    rig.add(CLAIMS, with(claim("c", 1), json!({"status": {"conditions": [resizing]}})));
    settle().await;
    assert_eq!(unused(&rig, "c")["reason"], "NoPodsUsingPVC");
    rig.add(PODS, pod("waiting", None, "c"));
    rig.add(PODS, pod("running", Some("a"), "c"));
    settle().await;
    rig.patch(PODS, "running/status", json!({"status": {"phase": "Succeeded"}}));
    settle().await;
    assert_eq!(unused(&rig, "c")["status"], "False");
    rig.delete(PODS, "waiting");
    let since = json!(rig.cluster.now() + Duration::from_secs(1));
    settle().await;
    rig.delete(PODS, "running");
    assert_shadow_agrees("pvc-protection").await;
    assert_eq!((&unused(&rig, "c")["status"], &unused(&rig, "c")["lastTransitionTime"]), (&json!("True"), &since));
    assert_eq!(rig.get(CLAIMS, "c")["status"]["conditions"][0], resizing);
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_not_reported_unused_while_its_pod_is_unseen_nor_by_older_releases() {
    let rig = Rig::new();
    rig.add(CLAIMS, claim("idle", 1));
    rig.run(protection);
    settle().await;
    assert!(unused(&rig, "idle").is_null());
    rig.run(reporting);
    settle().await;
    rig.stall(Some("pods"));
    rig.add(PODS, pod("p", Some("a"), "c"));
    rig.add(CLAIMS, claim("c", 1));
    settle().await;
    assert!(unused(&rig, "c").is_null());
    rig.stall(None);
    settle().await;
    assert_eq!(["idle", "c"].map(|claim| unused(&rig, claim)["status"].take()), ["True", "False"]);
}

#[tokio::test(start_paused = true)]
async fn reports_end_up_right_whatever_befalls_the_leaders() {
    for seed in 0..5 {
        let (rig, mut random, names) = (Rig::new(), fastrand::Rng::with_seed(seed), ["a", "b", "c"]);
        names.iter().for_each(|name| drop(rig.add(CLAIMS, claim(name, 1))));
        let mut leader = tokio::spawn(reporting(&rig.context(FAULTS, seed)));
        for _ in 0..20 {
            match names[random.usize(..3)] {
                name if rig.get(PODS, name).is_null() => drop(rig.add(PODS, pod(name, None, name))),
                name => rig.delete(PODS, name),
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..8000))).await;
            if random.u8(..5) == 0 {
                leader.abort();
                leader = tokio::spawn(reporting(&rig.context(FAULTS, random.u64(..))));
            }
        }
        settle().await;
        leader.abort();
        let expected = names.map(|name| if rig.get(PODS, name).is_null() { "True" } else { "False" });
        assert_eq!(names.map(|name| unused(&rig, name)["status"].take()), expected, "seed {seed}");
    }
}
