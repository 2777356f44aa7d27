//! The controller on the simulated cluster.

mod histories;
mod newer_releases;

use std::time::Duration;

use serde_json::{Value, json};
use simulator::Faults;
use tokio::time::sleep;

use crate::history::testing::*;

/// A set with a claim for each pod, whose leader has just started.
fn start(spec: Value) -> Rig {
    let claim = json!({"metadata": {"name": "data", "labels": {"own": "label"}}, "spec": {"fromTheFuture": 1}});
    let mut rig = Rig::new("statefulsets", json!({"serviceName": "peers", "volumeClaimTemplates": [claim]}));
    rig.edit(spec);
    rig.lead(Faults::default(), 0);
    rig
}

fn retention(when_scaled: &str, when_deleted: &str) -> Value {
    json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled, "whenDeleted": when_deleted}})
}

fn created(rig: &Rig) -> Vec<String> {
    rig.created("pods").iter().map(|pod| name(pod).to_owned()).collect()
}

fn owners(rig: &Rig, claim: &str) -> Vec<String> {
    let claim = rig.cluster.get(&format!("{CLAIMS}/{claim}")).unwrap();
    let owners = claim["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.map(|owner| owner["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_pod_gets_its_identity_its_claims_and_the_whole_template() {
    let volumes = json!([{"name": "tmp", "emptyDir": {}}, {"name": "data", "emptyDir": {}}]);
    let rig = start(json!({"ordinals": {"start": 7}, "template": {"spec": {"volumes": volumes}}}));
    rig.cluster.patch(&format!("{}/status", rig.path()), json!({"status": {"fromTheFuture": 1}})).unwrap();
    rig.run(10).await;
    let (pod, claim) = (rig.cluster.list(PODS).remove(0), rig.cluster.list(CLAIMS).remove(0));
    let labels = json!({
        "app": "app", "apps.kubernetes.io/pod-index": "7", "statefulset.kubernetes.io/pod-name": "app-7",
        "controller-revision-hash": rig.names(REVISIONS)[0],
    });
    let spec = json!({
        "containers": [{"image": "1"}], "fromTheFuture": [1], "hostname": "app-7", "subdomain": "peers", "nodeName": "any",
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-app-7"}}, volumes[0]],
    });
    assert_eq!((&pod["metadata"]["labels"], &pod["spec"]), (&labels, &spec));
    assert_eq!(claim["metadata"]["labels"], json!({"app": "app", "own": "label"}));
    assert_eq!((name(&claim), &claim["spec"]), ("data-app-7", &json!({"fromTheFuture": 1})));
    assert_eq!(rig.status(["availableReplicas", "fromTheFuture"]), [1, 1]);

    let unlabeled = json!({"metadata": {"labels": {"statefulset.kubernetes.io/pod-name": null}}});
    rig.cluster.patch(&format!("{PODS}/app-7"), unlabeled).unwrap();
    rig.run(5).await;
    assert_eq!(rig.cluster.list(PODS)[0]["metadata"]["labels"], labels);
}

#[tokio::test(start_paused = true)]
async fn pods_below_the_partition_come_back_at_the_current_revision() {
    let rig =
        start(json!({"replicas": 3, "ordinals": {"start": 5}, "updateStrategy": {"rollingUpdate": {"partition": 2}}}));
    rig.run(15).await;
    rig.set_image("2");
    rig.run(15).await;
    rig.fail_pod("app-6");
    rig.run(15).await;
    assert_eq!(rig.images(), ["1", "1", "2"]);
    assert_eq!(rig.status(["currentReplicas", "updatedReplicas"]), [2, 1]);

    rig.edit(json!({"updateStrategy": {"rollingUpdate": null}}));
    rig.run(15).await;
    assert_eq!(created(&rig), ["app-5", "app-6", "app-7", "app-7", "app-6", "app-6", "app-5"]);
    let [current, update] = rig.status(["currentRevision", "updateRevision"]);
    assert_eq!((current, rig.images()), (update, vec!["2".to_owned(); 3]));
}

#[tokio::test(start_paused = true)]
async fn an_ordered_rollout_stays_stuck_on_a_broken_pod_and_on_delete_waits() {
    let rig = start(json!({"replicas": 2}));
    rig.run(10).await;
    for image in ["unready", "2"] {
        rig.set_image(image);
        rig.run(10).await;
        assert_eq!(rig.images(), ["1", "unready"]);
    }
    rig.edit(json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}));
    rig.cluster.delete(&format!("{PODS}/app-1"), Value::Null).unwrap();
    rig.run(20).await;
    assert_eq!(rig.images(), ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn the_next_pod_waits_for_min_ready_seconds() {
    let rig = start(json!({"replicas": 2, "minReadySeconds": 100}));
    rig.run(100).await;
    assert_eq!(rig.status(["replicas", "readyReplicas", "availableReplicas"]), [1, 1, 0]);
    rig.run(10).await;
    assert_eq!(rig.status(["replicas", "readyReplicas", "availableReplicas"]), [2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn parallel_pods_wait_for_nothing_but_their_own_name_and_claims() {
    let rig = start(json!({"replicas": 4, "podManagementPolicy": "Parallel"}));
    rig.set_image("unready");
    rig.cluster
        .create(PODS, json!({"metadata": {"name": "app-0"}, "spec": {"containers": [{"image": "other"}]}}))
        .unwrap();
    rig.cluster.create(CLAIMS, json!({"metadata": {"name": "data-app-1", "finalizers": ["held"]}})).unwrap();
    rig.cluster.delete(&format!("{CLAIMS}/data-app-1"), Value::Null).unwrap();
    rig.run(60).await;
    assert_eq!(rig.names(PODS), ["app-0", "app-2", "app-3"]);
    rig.cluster.patch(&format!("{CLAIMS}/data-app-1"), json!({"metadata": {"finalizers": null}})).unwrap();
    rig.run(60).await;
    assert_eq!(rig.images(), ["other", "unready", "unready", "unready"]);
    rig.cluster.delete(&format!("{PODS}/app-0"), Value::Null).unwrap();
    rig.run(5).await;
    assert_eq!(rig.images(), ["unready"; 4]);
    rig.edit(json!({"replicas": 1}));
    rig.run(2).await;
    assert_eq!(rig.names(PODS), ["app-0"]);
}

#[tokio::test(start_paused = true)]
async fn a_parallel_rollout_replaces_one_pod_at_a_time_and_gets_past_a_broken_one() {
    let rig = start(json!({"replicas": 3, "podManagementPolicy": "Parallel"}));
    rig.run(5).await;
    rig.set_image("unready");
    rig.run(20).await;
    assert_eq!(rig.images(), ["1", "1", "unready"]);
    rig.set_image("2");
    rig.run(20).await;
    assert_eq!(created(&rig)[3..], ["app-2", "app-2", "app-1", "app-0"]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_set_costs_only_the_pods_that_it_gets() {
    let mut rig = start(json!({"replicas": i32::MAX, "ordinals": {"start": i32::MAX}, "volumeClaimTemplates": null}));
    rig.run(7).await;
    assert_eq!(rig.names(PODS).len(), 4);

    rig.edit(json!({"podManagementPolicy": "Parallel"}));
    rig.lead(Faults { latency: Duration::from_millis(100), ..Faults::default() }, 0);
    while rig.status(["observedGeneration"]) != [4] {
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(rig.names(PODS).len(), 504);
}

#[tokio::test(start_paused = true)]
async fn claims_follow_the_retention_policy() {
    let rig = start(json!({"replicas": 3}));
    let other = |controller| json!([{"kind": "Other", "name": "other", "uid": "o", "controller": controller}]);
    for (name, controller) in [("data-app-0", false), ("data-app-1", true)] {
        rig.cluster.create(CLAIMS, json!({"metadata": {"name": name, "ownerReferences": other(controller)}})).unwrap();
    }
    rig.edit(retention("Delete", "Delete"));
    rig.run(15).await;
    let all_owners = || ["data-app-0", "data-app-1", "data-app-2"].map(|claim| owners(&rig, claim).join(" "));
    assert_eq!(all_owners(), ["other app", "other", "app"]);

    // The pod is on its way out when it is wanted again.
    rig.edit(json!({"replicas": 2}));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(all_owners(), ["other app", "other", "app-2"]);
    rig.edit(json!({"replicas": 3}));
    rig.edit(retention("Delete", "Retain"));
    rig.run(15).await;
    assert_eq!(all_owners(), ["other", "other", ""]);
    assert_eq!(rig.created("persistentvolumeclaims").len(), 3);

    rig.edit(json!({"replicas": 1}));
    rig.run(15).await;
    assert_eq!(rig.names(CLAIMS), ["data-app-0", "data-app-1"]);
}

#[tokio::test(start_paused = true)]
async fn a_surplus_pod_stays_until_it_owns_its_claim() {
    let mut rig = start(json!({"replicas": 8, "podManagementPolicy": "Parallel"}));
    rig.edit(json!({"template": {"spec": {"terminationGracePeriodSeconds": 0}}}));
    rig.edit(retention("Delete", "Retain"));
    rig.run(5).await;
    rig.lead(Faults { failed_writes: 0.3, ..Faults::default() }, 0);
    rig.edit(json!({"replicas": 1}));
    rig.run(200).await;
    assert_eq!(rig.names(CLAIMS), ["data-app-0"]);
}

#[tokio::test(start_paused = true)]
async fn no_pod_is_given_a_claim_that_goes_with_its_predecessor() {
    let rig = start(retention("Delete", "Retain"));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "app-0", "uid": "gone", "controller": true});
    rig.cluster.create(CLAIMS, json!({"metadata": {"name": "data-app-0", "ownerReferences": [owner]}})).unwrap();
    sleep(Duration::from_secs(60)).await;
    assert!(rig.names(PODS).is_empty());
    rig.run(5).await;
    assert_eq!((rig.names(PODS).len(), owners(&rig, "data-app-0").len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_orphaned_claim_is_not_tied_to_its_set_again() {
    for seed in 0..10 {
        let mut rig = start(retention("Retain", "Delete"));
        rig.lead(Faults { watch_lag: Duration::from_secs(5), ..Faults::default() }, seed);
        rig.run(60).await;
        assert_eq!(owners(&rig, "data-app-0"), ["app"]);
        rig.orphan_set();
        rig.run(20).await;
        assert!(owners(&rig, "data-app-0").is_empty(), "seed {seed}");
    }
}
