//! The binder on the simulated cluster.

use std::{collections::HashMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    details::{BOUND_BY_CONTROLLER, MIGRATED_TO, PROVISIONER},
    fixtures::*,
};

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

fn spec(object: Value, changes: Value) -> Value {
    with(object, json!({"spec": changes}))
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {key: value}}}))
}

fn locked(volume: Value, claim: &Value) -> Value {
    let meta = &claim["metadata"];
    spec(volume, json!({"claimRef": {"namespace": "default", "name": meta["name"], "uid": meta["uid"]}}))
}

async fn running(volumes: impl IntoIterator<Item = Value>) -> Rig {
    let rig = Rig::new();
    volumes.into_iter().for_each(|volume| drop(rig.add(VOLUMES, volume)));
    rig.run(binder);
    settle().await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_claim_gets_the_fewest_modes_and_then_the_smallest_volume_that_fits() {
    let rig = running([
        volume("small", 1),
        volume("large", 9),
        spec(volume("right", 5), json!({"novel": true})),
        with(volume("labelled", 20), json!({"metadata": {"labels": {"a": "b"}}})),
        spec(volume("versatile", 3), json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]})),
        spec(volume("read-only", 3), json!({"accessModes": ["ReadOnlyMany"]})),
        spec(volume("block", 3), json!({"volumeMode": "Block"})),
        spec(volume("gold", 3), json!({"storageClassName": "gold"})),
        spec(volume("fast", 3), json!({"volumeAttributesClassName": "fast"})),
        spec(volume("reserved", 30), json!({"claimRef": {"namespace": "default", "name": "c2"}})),
    ])
    .await;
    for (index, expected) in ["right", "labelled", "reserved", "large", "versatile", ""].into_iter().enumerate() {
        let (name, selector) = (format!("c{index}"), (index == 1).then(|| json!({"matchLabels": {"a": "b"}})));
        rig.add(CLAIMS, spec(claim(&name, 3), json!({"selector": selector})));
        settle().await;
        assert_eq!(rig.get(CLAIMS, &name)["spec"]["volumeName"].as_str().unwrap_or_default(), expected);
    }
    let status = &rig.get(CLAIMS, "c0")["status"];
    assert_eq!(*status, json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "5Gi"}}));
    assert_eq!(rig.get(VOLUMES, "right")["spec"]["novel"], true);
    assert!(rig.get(VOLUMES, "reserved")["metadata"]["annotations"][BOUND_BY_CONTROLLER].is_null());
    assert_eq!(rig.reasons("c5"), ["FailedBinding"]);
    rig.add(VOLUMES, volume("late", 3));
    settle().await;
    assert_eq!(rig.phase(CLAIMS, "c5"), "Bound");
}

#[tokio::test(start_paused = true)]
async fn a_burst_takes_four_requests_a_claim_and_a_new_leader_writes_nothing() {
    let rig = Rig::new();
    (0..30).for_each(|index| drop(rig.add(VOLUMES, volume(&format!("v{index}"), 1))));
    let faults = simulator::Faults { watch_lag: Duration::from_secs(1), ..Default::default() };
    let leader = tokio::spawn(binder(&rig.context(faults, 1)));
    settle().await;
    rig.requests();
    (0..30).for_each(|index| drop(rig.add(CLAIMS, claim(&format!("c{index}"), 1))));
    settle().await;
    assert!(rig.cluster.list(CLAIMS).iter().all(|claim| claim["status"]["phase"] == "Bound"));
    let requests = rig.requests();
    assert_eq!(requests.iter().filter(|it| it.contains("/persistentvolumes/v") && !it.ends_with("status")).count(), 30);
    assert_eq!(requests.iter().filter(|it| it.contains("/persistentvolumeclaims/")).count(), 60);
    leader.abort();
    let writes = rig.cluster.history().len();
    rig.run(binder);
    settle().await;
    assert_eq!(rig.cluster.history().len(), writes);
}

#[tokio::test(start_paused = true)]
async fn a_named_volume_must_fit_and_be_free_and_its_loss_is_reported() {
    let rig = running([volume("v", 2)]).await;
    for (name, size) in [("greedy", 3), ("first", 1), ("second", 1)] {
        rig.add(CLAIMS, spec(claim(name, size), json!({"volumeName": "v"})));
        settle().await;
    }
    assert_eq!(rig.phase(CLAIMS, "first"), "Bound");
    assert_eq!(rig.reasons("greedy"), ["FailedBinding", "VolumeMismatch"]);
    assert_eq!(rig.reasons("second"), ["FailedBinding"]);
    rig.delete(VOLUMES, "v");
    settle().await;
    assert_eq!(rig.get(CLAIMS, "first")["status"], json!({"phase": "Lost"}));
    assert_eq!(rig.reasons("first"), ["ClaimLost"]);
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_cannot_be_written_is_retried_slowly() {
    let rig = running([volume("v", 1)]).await;
    rig.stall(Some("persistentvolumes/v"));
    rig.requests();
    rig.add(CLAIMS, claim("c", 1));
    settle().await;
    assert!((1..100).contains(&rig.requests().len()));
    rig.stall(None);
    settle().await;
    assert_eq!(rig.phase(CLAIMS, "c"), "Bound");
}

/// kubernetes/kubernetes#83177.
#[tokio::test(start_paused = true)]
async fn a_volume_that_is_seen_before_its_claim_is_not_released() {
    let rig = running([]).await;
    rig.add(CLAIMS, claim("reused", 1));
    settle().await;
    rig.stall(Some("persistentvolumeclaims"));
    rig.delete(CLAIMS, "reused");
    for name in ["new", "reused"] {
        rig.add(VOLUMES, locked(volume(name, 1), &rig.add(CLAIMS, claim(name, 1))));
    }
    settle().await;
    assert_eq!([rig.phase(VOLUMES, "new"), rig.phase(VOLUMES, "reused")], [Value::Null, Value::Null]);
    rig.stall(None);
    settle().await;
    assert_eq!([rig.phase(CLAIMS, "new"), rig.phase(CLAIMS, "reused")], ["Bound", "Bound"]);
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_is_seen_before_its_volume_is_not_lost() {
    let rig = running([]).await;
    rig.stall(Some("persistentvolumes"));
    rig.add(VOLUMES, volume("v", 1));
    let restored = annotated(spec(claim("c", 1), json!({"volumeName": "v"})), "pv.kubernetes.io/bind-completed", "yes");
    rig.add(CLAIMS, restored);
    settle().await;
    assert_eq!(rig.phase(CLAIMS, "c"), Value::Null);
    rig.stall(None);
    settle().await;
    assert_eq!(rig.phase(CLAIMS, "c"), "Bound");
}

#[tokio::test(start_paused = true)]
async fn provisioning_waits_for_the_default_class_and_the_scheduler() {
    let rig = running([spec(volume("spare", 1), json!({"storageClassName": "new"}))]).await;
    rig.add(CLAIMS, claim("c", 1));
    rig.add(CLAIMS, spec(claim("classless", 1), json!({"storageClassName": ""})));
    rig.add(CLAIMS, spec(claim("local", 1), json!({"storageClassName": "host"})));
    rig.add(CLASSES, json!({"metadata": {"name": "host"}, "provisioner": "kubernetes.io/host-path"}));
    let class = json!({
        "metadata": {"name": "new"}, "provisioner": "kubernetes.io/aws-ebs", "volumeBindingMode": "WaitForFirstConsumer",
    });
    settle().await;
    rig.add(CLASSES, annotated(class, "storageclass.kubernetes.io/is-default-class", "true"));
    settle().await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}]);
    rig.add(PODS, json!({"metadata": {"name": "p"}, "spec": {"volumes": volumes}}));
    settle().await;
    assert_eq!(rig.reasons("c"), ["FailedBinding", "WaitForFirstConsumer", "WaitForPodScheduled"]);
    assert_eq!(rig.reasons("local"), ["ProvisioningFailed"]);
    assert_eq!(rig.get(CLAIMS, "classless")["spec"]["storageClassName"], "");
    assert!(rig.get(CLAIMS, "c")["metadata"]["annotations"].is_null());
    rig.patch(CLAIMS, "c", annotated(json!({}), "volume.kubernetes.io/selected-node", "a"));
    settle().await;
    assert_eq!(rig.get(CLAIMS, "c")["metadata"]["annotations"][PROVISIONER], "ebs.csi.aws.com");
    assert_eq!(rig.phase(VOLUMES, "spare"), "Available");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_no_one_will_carry_out_fails_the_volume() {
    let gone = json!({"metadata": {"name": "gone", "uid": "1"}});
    let of = |name, policy| locked(spec(volume(name, 1), json!({"persistentVolumeReclaimPolicy": policy})), &gone);
    let on_host = |name| spec(of(name, "Delete"), json!({"csi": null, "hostPath": {"path": "/tmp/v"}}));
    let in_tree = with(of("in-tree", "Delete"), json!({"metadata": {"finalizers": ["kubernetes.io/pv-controller"]}}));
    let rig = running([
        of("retain", "Retain"),
        of("csi", "Delete"),
        of("recycle", "Recycle"),
        on_host("host"),
        annotated(on_host("external"), PROVISIONED_BY, "example.test/local-path"),
        annotated(in_tree, PROVISIONED_BY, "kubernetes.io/gce-pd"),
    ])
    .await;
    for name in ["retain", "csi", "external", "in-tree"] {
        assert_eq!((rig.phase(VOLUMES, name), rig.reasons(name)), (json!("Released"), vec![]), "{name}");
    }
    for (name, reason) in [("recycle", "VolumeFailedRecycle"), ("host", "VolumeFailedDelete")] {
        assert_eq!((rig.phase(VOLUMES, name), rig.reasons(name)), (json!("Failed"), vec![reason.to_owned()]));
    }
    let migrated = &rig.get(VOLUMES, "in-tree")["metadata"];
    assert_eq!(migrated["annotations"][MIGRATED_TO], "pd.csi.storage.gke.io");
    assert_eq!(migrated["finalizers"], json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_second_volume_for_one_claim_is_given_back() {
    let rig = running([volume("v", 1)]).await;
    let bound = rig.add(CLAIMS, claim("c", 1));
    settle().await;
    rig.add(VOLUMES, annotated(locked(volume("chosen", 1), &bound), BOUND_BY_CONTROLLER, "yes"));
    rig.add(VOLUMES, locked(volume("reserved", 1), &bound));
    let made = spec(locked(volume("made", 1), &bound), json!({"persistentVolumeReclaimPolicy": "Delete"}));
    rig.add(VOLUMES, annotated(made, PROVISIONED_BY, "csi.example.test"));
    settle().await;
    let phases = ["v", "chosen", "reserved", "made"].map(|name| rig.phase(VOLUMES, name));
    assert_eq!(phases, ["Bound", "Available", "Available", "Released"]);
    assert!(rig.get(VOLUMES, "chosen")["spec"]["claimRef"].is_null());
    assert_eq!(rig.get(VOLUMES, "reserved")["spec"]["claimRef"], json!({"namespace": "default", "name": "c"}));
}

/// Claims come and go, a scheduler takes volumes too, and leaders change, with lagging watches and lost replies.
#[tokio::test(start_paused = true)]
async fn no_volume_is_bound_twice_or_released_while_its_claim_exists() {
    for seed in 0..12 {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let mut leader = tokio::spawn(binder(&rig.context(FAULTS, seed)));
        for step in 0..50 {
            let (name, fresh) = (format!("c{}", random.u8(..8)), format!("v{step}"));
            let existing = rig.get(CLAIMS, &name);
            match random.u8(..10) {
                0..=2 => drop(rig.add(VOLUMES, volume(&fresh, 1))),
                3 if !existing.is_null() => rig.delete(CLAIMS, &name),
                4 if random.bool() => {
                    leader.abort();
                    leader = tokio::spawn(binder(&rig.context(FAULTS, random.u64(..))));
                }
                _ if !existing.is_null() => {}
                5 => drop(rig.add(VOLUMES, locked(volume(&fresh, 1), &rig.add(CLAIMS, claim(&name, 1))))),
                6 => {
                    let scheduled = rig.add(CLAIMS, claim(&name, 1));
                    if let Some(free) = rig.cluster.list(VOLUMES).iter().find(|it| it["spec"]["claimRef"].is_null()) {
                        let lock = annotated(locked(json!({}), &scheduled), BOUND_BY_CONTROLLER, "yes");
                        rig.patch(VOLUMES, free["metadata"]["name"].as_str().unwrap(), lock);
                    }
                }
                _ => drop(rig.add(CLAIMS, claim(&name, 1))),
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..2000))).await;
        }
        tokio::time::sleep(Duration::from_secs(600)).await;
        leader.abort();
        check_history(&rig, seed);
        let (claims, volumes) = (rig.cluster.list(CLAIMS), rig.cluster.list(VOLUMES));
        let count = |all: &[Value], phase: &str| all.iter().filter(|it| it["status"]["phase"] == phase).count();
        let [bound, available, released] = ["Bound", "Available", "Released"].map(|phase| count(&volumes, phase));
        assert_eq!((count(&claims, "Bound"), bound + available + released), (bound, volumes.len()), "seed {seed}");
        assert!(bound > 0 && (available == 0 || bound == claims.len()), "seed {seed}");
    }
}

fn check_history(rig: &Rig, seed: u64) {
    // Each claim's volume by its UID, and each volume's claim by its name.
    let (mut claims, mut volumes) = (HashMap::<String, Value>::new(), HashMap::<String, Value>::new());
    for change in rig.cluster.history() {
        let object = change.new.as_ref().or(change.old.as_ref()).unwrap();
        let (meta, spec) = (&object["metadata"], &object["spec"]);
        match change.resource.as_str() {
            "persistentvolumeclaims" if change.new.is_none() => drop(claims.remove(&meta["uid"].to_string())),
            "persistentvolumeclaims" => {
                claims.insert(meta["uid"].to_string(), spec["volumeName"].clone());
                let owner = volumes.get(&spec["volumeName"].to_string());
                assert!(owner.is_none_or(|uid| *uid == meta["uid"]), "seed {seed}: {object} lacks the lock");
                assert_ne!(object["status"]["phase"], "Lost", "seed {seed}");
            }
            "persistentvolumes" => {
                let owner = &spec["claimRef"]["uid"];
                if let Some(old) = volumes.insert(meta["name"].to_string(), owner.clone()).filter(|it| !it.is_null()) {
                    let has_another =
                        claims.get(&old.to_string()).is_none_or(|it| it.is_string() && *it != meta["name"]);
                    assert!(old == *owner || (owner.is_null() && has_another), "seed {seed}: {object} was taken");
                }
                let is_released = object["status"]["phase"] == "Released";
                assert!(!is_released || !claims.contains_key(&owner.to_string()), "seed {seed}: {object} has a claim");
            }
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees() {
    let rig = Rig::new();
    rig.run_with_shadow(binder).await;
    rig.add(VOLUMES, volume("v", 1));
    rig.add(CLAIMS, claim("c", 1));
    settle().await;
    rig.delete(CLAIMS, "c");
    assert_shadow_agrees("persistentvolume-binder").await;
}
