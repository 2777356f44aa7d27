//! The controller on the simulated cluster.

use std::time::Duration;

use controller::Context;
use features::{Features, NEWEST};
use serde_json::{Value, json};

use super::{Options, pod::name_prefix};
use crate::{
    fixtures::{FAULTS, PODS, Rig, Work, assert_shadow_agrees, settle},
    object::items,
};

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const TEMPLATES: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates";

fn start_as(context: &Context, features: Features) -> impl Work + use<> {
    super::start(context, &Options { concurrent_resourceclaim_syncs: 50.try_into().unwrap() }, features)
}

fn start(context: &Context) -> impl Work + use<> {
    start_as(context, Features::default())
}

fn add_template(rig: &Rig) {
    rig.add(TEMPLATES, json!({"metadata": {"name": "t"}, "spec": {"spec": {"novel": 1}}}));
}

fn add_wanting_pod(rig: &Rig, name: &str) -> Value {
    let entries = ["a", "b"].map(|name| json!({"name": name, "resourceClaimTemplateName": "t"}));
    rig.add(PODS, json!({"metadata": {"name": name}, "spec": {"resourceClaims": entries}}))
}

fn add_sharer(rig: &Rig, name: &str) -> Value {
    let entries = json!([{"name": "gpu", "resourceClaimName": "shared"}]);
    let pod = rig.add(PODS, json!({"metadata": {"name": name}, "spec": {"nodeName": "a", "resourceClaims": entries}}));
    json!({"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]})
}

fn add_shared_claim(rig: &Rig, consumers: Value) {
    let metadata = json!({"name": "shared", "finalizers": ["resource.kubernetes.io/delete-protection"]});
    rig.add(CLAIMS, json!({"metadata": metadata, "status": {"allocation": {}, "reservedFor": consumers}}));
}

async fn consumers(rig: &Rig) -> Vec<Value> {
    settle().await;
    items(&rig.get(CLAIMS, "shared")["status"]["reservedFor"]).map(|it| it["name"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_entry_gets_exactly_one_claim_whatever_is_lost() {
    for seed in 0..8 {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        add_template(&rig);
        let mut leader = tokio::spawn(start(&rig.context(FAULTS, seed)));
        for index in 0..10 {
            add_wanting_pod(&rig, &format!("p{index}"));
            tokio::time::sleep(Duration::from_millis(random.u64(..6000))).await;
            if random.u8(..4) == 0 {
                leader.abort();
                leader = tokio::spawn(start(&rig.context(FAULTS, random.u64(..))));
            }
        }
        tokio::time::sleep(Duration::from_secs(600)).await;
        leader.abort();
        assert_eq!(rig.cluster.list(CLAIMS).len(), 20, "seed {seed}");
        for (pod, index) in rig.cluster.list(PODS).iter().flat_map(|pod| [(pod, 0), (pod, 1)]) {
            let status = &pod["status"]["resourceClaimStatuses"][index];
            let claim = &rig.get(CLAIMS, status["resourceClaimName"].as_str().unwrap())["metadata"];
            assert_eq!(claim["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
            assert_eq!(claim["annotations"][super::records::POD_CLAIM_NAME], status["name"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn claims_wait_for_their_template_are_replaced_and_end_with_their_pod_and_a_shadow_agrees() {
    let rig = Rig::new();
    rig.run_with_shadow(start).await;
    add_wanting_pod(&rig, "p");
    settle().await;
    assert_eq!(rig.reasons("p"), ["FailedResourceClaimCreation"]);
    add_template(&rig);
    settle().await;
    let recorded =
        |index: usize| rig.get(PODS, "p")["status"]["resourceClaimStatuses"][index]["resourceClaimName"].take();
    let before = [0, 1].map(recorded);
    rig.delete(CLAIMS, before[0].as_str().unwrap());
    settle().await;
    assert_eq!(recorded(1), before[1]);
    assert_eq!(rig.get(CLAIMS, recorded(0).as_str().unwrap())["spec"], json!({"novel": 1}));
    rig.patch(PODS, "p/status", json!({"status": {"phase": "Failed"}}));
    assert_shadow_agrees("resourceclaim").await;
    assert!(rig.cluster.list(CLAIMS).is_empty());
}

#[tokio::test(start_paused = true)]
async fn devices_are_freed_only_after_the_last_pod() {
    let rig = Rig::new();
    add_shared_claim(&rig, json!([add_sharer(&rig, "first"), {"resource": "pods", "name": "gone", "uid": "1"}]));
    add_sharer(&rig, "second");
    rig.run(start);
    assert_eq!(consumers(&rig).await, ["first", "second"]);
    rig.force_delete(PODS, "first");
    rig.delete(PODS, "second");
    assert_eq!(consumers(&rig).await, ["second"]);
    assert!(rig.get(CLAIMS, "shared")["status"]["allocation"].is_object());
    rig.force_delete(PODS, "second");
    assert!(consumers(&rig).await.is_empty());
    let claim = rig.get(CLAIMS, "shared");
    assert_eq!((&claim["status"]["allocation"], &claim["metadata"]["finalizers"]), (&Value::Null, &json!([])));
}

#[tokio::test(start_paused = true)]
async fn pods_that_the_watch_has_not_shown_and_other_consumers_keep_their_reservations() {
    let rig = Rig::new();
    add_sharer(&rig, "reused");
    rig.run(start);
    settle().await;
    rig.stall(Some("pods"));
    rig.force_delete(PODS, "reused");
    let other = json!({"apiGroup": "example.test", "resource": "pods", "name": "other", "uid": "1"});
    add_shared_claim(&rig, json!([add_sharer(&rig, "new"), add_sharer(&rig, "reused"), other]));
    settle().await;
    rig.stall(None);
    assert_eq!(consumers(&rig).await, ["new", "reused", "other"]);
}

#[tokio::test(start_paused = true)]
async fn only_older_releases_let_a_claim_block_its_pod() {
    for (features, blocks) in [(Features::default(), json!(true)), (Features::of(NEWEST), Value::Null)] {
        let rig = Rig::new();
        add_template(&rig);
        add_wanting_pod(&rig, "p");
        rig.run(|context| start_as(context, features));
        settle().await;
        assert_eq!(rig.cluster.list(CLAIMS)[0]["metadata"]["ownerReferences"][0]["blockOwnerDeletion"], blocks);
    }
}

#[tokio::test(start_paused = true)]
async fn the_claim_for_extended_resources_ends_with_a_pod_whose_spec_does_not_name_it() {
    let rig = Rig::new();
    let uid = rig.add(PODS, json!({"metadata": {"name": "p"}, "spec": {"nodeName": "a"}}))["metadata"]["uid"].take();
    add_shared_claim(&rig, json!([{"resource": "pods", "name": "p", "uid": uid}]));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": uid, "controller": true});
    let annotations = json!({"resource.kubernetes.io/extended-resource-claim": "true"});
    rig.patch(CLAIMS, "shared", json!({"metadata": {"ownerReferences": [owner], "annotations": annotations}}));
    rig.run(start);
    assert_eq!(consumers(&rig).await, ["p"]);
    assert!(metrics::encode().contains(r#"{allocated="true",admin_access="false",source="extended_resource"} 1"#));
    rig.patch(PODS, "p/status", json!({"status": {"phase": "Succeeded"}}));
    settle().await;
    assert!(rig.cluster.list(CLAIMS).is_empty());
}

#[test]
fn long_names_are_shortened_to_a_valid_prefix() {
    assert_eq!(name_prefix("p", "gpu"), "p-gpu-");
    assert_eq!(name_prefix(&"p".repeat(56), &"c".repeat(56)), format!("{}-{}", "p".repeat(28), "c".repeat(28)));
    assert!(name_prefix("p", &"c".repeat(63)).starts_with("p-c"));
    assert!(!name_prefix(&"p.".repeat(28), &"c".repeat(56)).contains(".-"));
}
