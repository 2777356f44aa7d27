//! Revisions, under both controllers on the simulated cluster.

use model::RevisionData;
use serde_json::{Value, json};
use simulator::Faults;

use super::{revision, testing::*};

const KINDS: [&str; 2] = ["statefulsets", "daemonsets"];

/// A set with two ready pods.
async fn running(plural: &'static str) -> Rig {
    let mut rig = Rig::new(plural, json!({"replicas": 2}));
    ["a", "b"].into_iter().for_each(|node| rig.add_node(node));
    rig.lead(Faults::default(), 0);
    rig.run(20).await;
    rig
}

/// Each revision's number and image, oldest first.
fn history(rig: &Rig) -> Vec<String> {
    let describe = |it: &Value| format!("{}:{}", it["revision"], image(&it["data"]["spec"]["template"]));
    let mut history: Vec<_> = rig.cluster.list(REVISIONS).iter().map(describe).collect();
    history.sort();
    history
}

/// Makes it look as if another release had written the only revision, with other data and under another name.
fn rewrite_revision(rig: &Rig, template: Value) {
    let mut old = rig.cluster.list(REVISIONS).remove(0);
    rig.cluster.delete(&format!("{REVISIONS}/{}", name(&old)), Value::Null).unwrap();
    old["metadata"]["name"] = "app-old".into();
    old["metadata"]["labels"] = json!({"app": "app", "controller-revision-hash": "app-old"});
    old["data"]["spec"]["template"] = template;
    rig.cluster.create(REVISIONS, old).unwrap();
    for pod in rig.names(PODS) {
        let labels = json!({"metadata": {"labels": {"controller-revision-hash": "app-old"}}});
        rig.cluster.patch(&format!("{PODS}/{pod}"), labels).unwrap();
    }
    let status = json!({"status": {"currentRevision": "app-old", "updateRevision": "app-old"}});
    rig.cluster.patch(&format!("{}/status", rig.path()), status).unwrap();
}

fn template(rig: &Rig) -> Value {
    rig.cluster.get(&rig.path()).unwrap()["spec"]["template"].take()
}

#[test]
fn the_hash_is_fnv_1_of_the_data_and_the_count() {
    // The sums of "a0" and "a1" are 1886858602 and 1886858603.
    let data = RevisionData::from(b"a".to_vec());
    assert_eq!([0, 1].map(|count| revision::hash(&data, count)), ["5ddbd9db46", "5ddbd9db47"]);
    assert_eq!(revision::name(&"x".repeat(253), "hash").len(), 228);
}

#[tokio::test(start_paused = true)]
async fn a_rollback_reuses_its_revision_and_the_oldest_go_beyond_the_limit() {
    for plural in KINDS {
        let rig = running(plural).await;
        rig.edit(json!({"revisionHistoryLimit": 2}));
        for image in ["2", "3", "1", "4"] {
            rig.set_image(image);
            rig.run(20).await;
        }
        assert_eq!(history(&rig), ["3:3", "4:1", "5:4"], "{plural}");
        assert_eq!(rig.created("controllerrevisions.apps").len(), 4, "{plural}");

        rig.set_image("unready");
        rig.edit(json!({"revisionHistoryLimit": 0}));
        rig.run(20).await;
        assert_eq!(history(&rig), ["5:4", "6:unready"], "{plural}: a revision that a pod runs stays");
    }
}

/// kubernetes/kubernetes#134773.
#[tokio::test(start_paused = true)]
async fn a_revision_from_an_older_release_rolls_no_pod() {
    for plural in KINDS {
        let mut rig = running(plural).await;
        rig.stop();
        let mut older = template(&rig);
        older["metadata"]["creationTimestamp"] = Value::Null;
        rewrite_revision(&rig, older);
        rig.edit(json!({"template": {"spec": {"dnsPolicy": "ClusterFirst"}}}));
        rig.lead(Faults::default(), 0);
        rig.run(20).await;
        assert_eq!((rig.names(REVISIONS), rig.created("pods").len()), (vec!["app-old".to_owned()], 2), "{plural}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_field_that_the_server_adds_rolls_no_pod_and_one_that_a_user_adds_does() {
    let mut rig = running("statefulsets").await;
    rig.stop();
    let mut older = template(&rig);
    older["spec"]["fromTheFuture"].take();
    rewrite_revision(&rig, older);
    rig.assert_settled().await;
    rig.edit(json!({"replicas": 3}));
    rig.run(20).await;
    assert_eq!((rig.names(REVISIONS).len(), rig.created("pods").len()), (1, 3));

    rig.edit(json!({"template": {"spec": {"hostNetwork": true}}}));
    rig.run(20).await;
    assert_eq!((rig.names(REVISIONS).len(), rig.created("pods").len()), (2, 6));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_other_content_has_raises_the_collision_count() {
    for plural in KINDS {
        let rig = running(plural).await;
        rig.set_image("2");
        let data = RevisionData::of_template(serde_json::from_value(template(&rig)).unwrap());
        let taken = revision::name("app", &revision::hash(&data, 0));
        rig.cluster.create(REVISIONS, json!({"metadata": {"name": taken}, "data": {"spec": 7}})).unwrap();
        rig.run(20).await;
        assert_eq!(rig.status(["collisionCount"]), [1], "{plural}");
        assert_eq!(rig.images(), ["2", "2"], "{plural}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_set_that_is_orphaned_and_made_again_adopts_everything() {
    for plural in KINDS {
        let mut rig = running(plural).await;
        rig.orphan_set();
        rig.run(5).await;
        rig.create_set();
        rig.edit(json!({"replicas": 2}));
        rig.run(20).await;
        let uid = rig.cluster.get(&rig.path()).unwrap()["metadata"]["uid"].take();
        let all = [rig.cluster.list(PODS), rig.cluster.list(REVISIONS)].concat();
        assert!(all.iter().all(|it| it["metadata"]["ownerReferences"][0]["uid"] == uid), "{plural}");
        assert_eq!((rig.created("controllerrevisions.apps").len(), rig.created("pods").len()), (1, 2), "{plural}");
        rig.assert_settled().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_daemon_sets_copies_of_a_revision_are_merged() {
    let rig = running("daemonsets").await;
    let mut copy = rig.cluster.list(REVISIONS).remove(0);
    copy["metadata"]["name"] = "app-copy".into();
    copy["metadata"]["labels"]["controller-revision-hash"] = "copy".into();
    copy["revision"] = 2.into();
    rig.run(70).await;
    rig.cluster.create(REVISIONS, copy).unwrap();
    rig.run(20).await;
    assert_eq!(rig.names(REVISIONS).len(), 2);
    rig.run(60).await;
    assert_eq!((rig.names(REVISIONS), rig.created("pods").len()), (vec!["app-copy".to_owned()], 2));
    assert!(rig.cluster.list(PODS).iter().all(|pod| pod["metadata"]["labels"]["controller-revision-hash"] == "copy"));
}
