use std::sync::Arc;
use std::time::Duration;

use model::Pod;
use serde_json::{Value, json};

use super::objects::{bound, metadata, node, pod, record};
use super::story::Story;
use crate::{Action, ActionResult, Config, ObjectChange};

/// Adds a claim with the given `spec` and `status`, and gives a pod of the same name that uses it.
fn claimant(story: &mut Story, name: &str, priority: i32, mut claim: Value) -> Arc<Pod> {
    claim["metadata"] = metadata("default", name);
    story.engine.devices_changed(devices::DeviceChange::Claim(record(&claim)));
    pod(name, "1", json!({"priority": priority, "resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}))
}

fn allocated_on(node: &str) -> Value {
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    json!({"status": {"allocation": {"nodeSelector": {"nodeSelectorTerms": [here]}}}})
}

#[test]
fn a_claim_is_deallocated_only_for_a_node_that_passed_the_other_filters() {
    let [x, y] = [("x", "a"), ("y", "b")].map(|(name, node)| bound(&pod(name, "1", json!({})), node));
    for (residents, priority, expected) in [
        (&[&x][..], 0, &["deallocate p", "refuse p"][..]),
        (&[&x, &y], 0, &["refuse p"]),
        (&[&x, &y], 9, &["refuse p", "evict x"]),
    ] {
        let mut story = Story::new(Config::default(), &[node("a", "1"), node("b", "1")], &[]);
        // This leaves findings about both nodes behind.
        let earlier = claimant(&mut story, "earlier", 0, allocated_on("a"));
        story.add(&earlier);
        assert_eq!(story.run(), ["bind earlier to a"]);
        story.delete(&earlier);

        residents.iter().for_each(|resident| story.add(resident));
        let p = claimant(&mut story, "p", priority, allocated_on("a"));
        story.add(&p);
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn findings_do_not_keep_a_deleted_node() {
    let gone = node("b", "1");
    let mut story = Story::new(Config::default(), &[node("a", "2"), gone.clone()], &[]);
    let place = |story: &mut Story, name: &str| {
        let pod = claimant(story, name, 0, allocated_on("a"));
        story.add(&pod);
        assert_eq!(story.run(), [format!("bind {name} to a")]);
    };
    place(&mut story, "first");
    story.engine.node_changed(ObjectChange { old: Some(gone.clone()), new: None });
    place(&mut story, "second");
    assert_eq!(Arc::strong_count(&gone), 1);
}

#[test]
fn a_workload_with_slow_searches_does_not_keep_another_from_searching() {
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[]);
    story
        .engine
        .devices_changed(devices::DeviceChange::Class(record(&json!({"metadata": metadata("", "gpu"), "spec": {}}))));
    let add = |story: &mut Story, name: &str, count: u8| {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}});
        let pod = claimant(story, name, 0, json!({"spec": {"devices": {"requests": [request]}}}));
        story.add(&pod);
    };
    (0..70).for_each(|n| add(&mut story, &format!("hard{n}"), 16));
    story.run();
    story.wait(100);
    assert_eq!(story.run().len(), 63);
    add(&mut story, "easy", 1);
    assert_eq!(story.run(), ["search for easy"]);
}

#[test]
fn a_postponed_node_is_searched_once_the_node_that_fitted_is_gone() {
    let nodes = [node("quick", "1"), node("slow", "1")];
    let mut story = Story::new(Config::default(), &nodes, &[]);
    story
        .engine
        .devices_changed(devices::DeviceChange::Class(record(&json!({"metadata": metadata("", "gpu"), "spec": {}}))));
    for name in ["quick", "slow"] {
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.test", "nodeName": name, "pool": pool, "devices": [{"name": "d"}]});
        story.engine.devices_changed(devices::DeviceChange::Slice(record(
            &json!({"metadata": metadata("", name), "spec": spec}),
        )));
    }
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    let pod = claimant(&mut story, "p", 0, json!({"spec": {"devices": {"requests": [request]}}}));
    story.add(&pod);
    story.engine.schedule_next();
    // Each search settles its first node, and is interrupted on any other.
    for _ in 0..2 {
        let Some(Action::SearchDevices { ticket, mut search, .. }) = story.engine.take_actions().next() else {
            panic!("no search");
        };
        let mut interrupt = false;
        while search.step(Duration::ZERO, &|| Duration::ZERO, &|| interrupt) != devices::Progress::Finished {
            interrupt = true;
        }
        story.engine.node_changed(ObjectChange { old: Some(nodes[0].clone()), new: None });
        story.engine.reply(ticket, ActionResult::Devices(search.finish()));
    }
    assert_eq!(story.run(), ["bind p to slow"]);
}
