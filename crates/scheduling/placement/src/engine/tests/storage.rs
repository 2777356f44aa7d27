//! Preempting for an attachment slot, and choosing a node to provision for.

use std::sync::Arc;
use std::time::Duration;

use model::Pod;
use model::storage::VolumeAttachment;
use serde_json::{Value, json};
use volumes::StorageChange;
use volumes::Update::{Applied, Deleted};

use super::objects::{bound, edited, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::{Action, ActionResult, Config, Extender, ExtenderVerdict};

const DRIVER: &str = "example.test";

fn user_of(name: &str, priority: i32) -> Arc<Pod> {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    pod(name, "1", json!({"priority": priority, "volumes": volumes}))
}

fn put_claim(story: &mut Story, name: &str, annotations: Value, spec: Value) {
    let mut claim = json!({"metadata": metadata("default", name), "spec": spec});
    claim["metadata"]["annotations"] = annotations;
    story.engine.storage_changed(StorageChange::Claim(Applied(record(&claim))));
}

/// A pod with a claim and a volume of the same name.
fn with_disk(story: &mut Story, name: &str, priority: i32) -> Arc<Pod> {
    let volume = json!({"metadata": metadata("", name), "spec": {"csi": {"driver": DRIVER, "volumeHandle": name}}});
    story.engine.storage_changed(StorageChange::Volume(Applied(record(&volume))));
    put_claim(story, name, json!({"pv.kubernetes.io/bind-completed": "yes"}), json!({"volumeName": name}));
    user_of(name, priority)
}

fn attachment(volume: &str) -> Arc<VolumeAttachment> {
    let spec = json!({"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": volume}});
    record(&json!({"metadata": metadata("", volume), "spec": spec}))
}

/// The node `a`, whose three slots are taken by the pods `x`, `y` and `z`.
fn full() -> (Story, [Arc<Pod>; 3]) {
    let mut story = Story::new(Config::default(), &[node("a", "9")], &[]);
    let drivers = json!([{"name": DRIVER, "nodeID": "a", "allocatable": {"count": 3}}]);
    let limits = json!({"metadata": metadata("", "a"), "spec": {"drivers": drivers}});
    story.engine.storage_changed(StorageChange::CsiNode(Applied(record(&limits))));
    let holders = [("x", 0), ("y", 1), ("z", 2)].map(|(name, priority)| {
        let holder = bound(&with_disk(&mut story, name, priority), "a");
        story.add(&holder);
        story.engine.storage_changed(StorageChange::Attachment(Applied(attachment(name))));
        holder
    });
    (story, holders)
}

/// The pod `x` has been evicted from the full node for `first` and is gone, but its volume is still attached.
fn detaching() -> Story {
    let (mut story, [x, ..]) = full();
    let first = with_disk(&mut story, "first", 9);
    story.add(&first);
    assert_eq!(story.run(), ["refuse first", "evict x"]);
    story.end_writes();
    story.delete(&x);
    assert_eq!(story.run(), ["refuse first"]);
    assert!(story.last_message.ends_with("has yet to be detached from the nominated node."), "{}", story.last_message);
    story
}

#[test]
fn a_preemptor_waits_for_its_victims_attachment_and_evicts_nobody_else() {
    let mut story = detaching();
    story.wait(170_000);
    story.add_node(node("a", "10"));
    assert_eq!(story.run(), ["refuse first"]);
    story.engine.storage_changed(StorageChange::Attachment(Deleted(attachment("x"))));
    assert_eq!(story.run(), ["bind first to a"]);
}

fn fail_detach(story: &mut Story, volume: &str) {
    let failed = edited(&attachment(volume), |attachment| attachment.detach_error = Some("busy".into()));
    story.engine.storage_changed(StorageChange::Attachment(Applied(failed)));
}

#[test]
fn a_preemptor_chooses_again_when_the_detach_times_out() {
    let mut story = detaching();
    story.wait(179_000);
    assert_eq!(story.run(), NOTHING);
    assert_eq!(story.engine.next_deadline(), Some(Duration::from_secs(180)));
    story.wait(1000);
    assert_eq!(story.run(), ["refuse first", "evict y"]);
}

#[test]
fn a_preemptor_chooses_again_when_the_detach_fails_but_does_not_empty_the_node() {
    let mut story = detaching();
    fail_detach(&mut story, "x");
    assert_eq!(story.run(), ["refuse first", "evict y"]);
    story.end_writes();
    story.delete(&bound(&user_of("y", 1), "a"));
    fail_detach(&mut story, "y");
    assert_eq!(story.run(), ["refuse first"]);
    assert!(story.engine.world.nominations.is_empty());
}

#[test]
fn nobody_is_evicted_for_a_slot_that_is_being_freed() {
    type Sequel = fn(&mut Story);
    let sequels: [(Sequel, &[&str]); 3] = [
        (|story| story.engine.storage_changed(StorageChange::Attachment(Deleted(attachment("x")))), &["bind p to a"]),
        (|story| story.wait(180_000), &["refuse p", "evict y"]),
        (|story| story.add(&bound(&user_of("x", 9), "a")), &["refuse p", "evict y"]),
    ];
    for (sequel, expected) in sequels {
        let (mut story, [x, ..]) = full();
        story.delete(&x);
        let p = with_disk(&mut story, "p", 9);
        story.add(&p);
        assert_eq!(story.run(), ["refuse p"]);
        assert!(story.last_message.ends_with("detached from a suitable node."), "{}", story.last_message);
        sequel(&mut story);
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn a_second_preemptor_does_not_evict_for_the_slot_that_the_first_is_waiting_for() {
    let mut story = detaching();
    let second = with_disk(&mut story, "second", 9);
    story.add(&second);
    assert_eq!(story.run(), ["refuse second", "evict y"]);
}

#[test]
fn provisioning_tries_every_other_node_before_it_returns_to_one_that_failed() {
    let all = [node("best", "64"), node("fair", "4"), node("poor", "2")];
    for (nodes, expected) in [(&all[..], ["best", "fair", "poor", "best", "fair"]), (&all[..1], ["best"; 5])] {
        let mut story = Story::new(Config::default(), nodes, &[]);
        let class = json!({"metadata": metadata("", "late"), "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
        story.engine.storage_changed(StorageChange::Class(Applied(record(&class))));
        let annotate =
            |story: &mut Story, annotations| put_claim(story, "p", annotations, json!({"storageClassName": "late"}));
        annotate(&mut story, json!({}));
        story.add(&user_of("p", 0));
        for expected in expected {
            assert!(story.engine.schedule_next());
            let Some(Action::WriteVolumes { writes, .. }) = story.engine.take_actions().next() else {
                panic!("no write")
            };
            assert!(
                matches!(&writes[..], [volumes::Write::SelectNode { node, .. }] if *node == expected),
                "{writes:?}"
            );
            annotate(&mut story, json!({"volume.kubernetes.io/selected-node": expected}));
            assert_eq!(story.run(), NOTHING);
            annotate(&mut story, json!({}));
            assert_eq!(story.run(), ["refuse p"]);
            story.wait(20_000);
        }
    }
}

#[test]
fn an_extender_is_asked_about_every_other_node_before_one_where_provisioning_failed() {
    let nodes: Vec<_> = (0..130).map(|n| node(&format!("n{n}"), if n == 0 { "64" } else { "2" })).collect();
    let extenders = vec![Extender { filters_or_scores: true, ..Extender::default() }];
    let mut story = Story::new(Config { extenders, ..Config::default() }, &nodes, &[]);
    let class =
        json!({"metadata": metadata("", "late"), "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
    story.engine.storage_changed(StorageChange::Class(Applied(record(&class))));
    for annotations in [json!({"volume.kubernetes.io/selected-node": "n0"}), json!({})] {
        put_claim(&mut story, "p", annotations, json!({"storageClassName": "late"}));
    }
    story.add(&user_of("p", 0));
    for batch in [100, 29, 1] {
        assert_eq!(story.run(), [format!("ask about p on {batch}")]);
        story.reply("p", ActionResult::Extenders(Ok(vec![("n0".into(), ExtenderVerdict::Accepted(0))])));
    }
    assert_eq!(story.run(), ["write volumes of p"]);
}
