//! Rules that came after Kubernetes 1.34, where the property test does not reach.

use std::collections::HashMap;
use std::sync::Arc;

use features::{Features, NEWEST, OLDEST, Release};
use model::Pod;
use serde_json::json;
use volumes::StorageChange;
use volumes::Update::Applied;

use super::objects::{edited, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::{Config, Note, Plugin};

/// The node `a` has room for one pod, and `p` has been given it but needs a volume to be provisioned.
fn provisioning(release: Release) -> (Story, Arc<Pod>) {
    let mut story = Story::new(Config { features: Features::of(release), ..Config::default() }, &[node("a", "1")], &[]);
    let class =
        json!({"metadata": metadata("", "slow"), "provisioner": "x", "volumeBindingMode": "WaitForFirstConsumer"});
    story.engine.storage_changed(StorageChange::Class(Applied(record(&class))));
    let claim = json!({"metadata": metadata("default", "data"), "spec": {"storageClassName": "slow"}});
    story.engine.storage_changed(StorageChange::Claim(Applied(record(&claim))));
    let p = pod("p", "1", json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}));
    story.add(&p);
    (story, p)
}

#[test]
fn a_pod_names_its_node_for_as_long_as_it_waits_for_a_volume() {
    assert_eq!(provisioning(OLDEST).0.run(), ["write volumes of p"]);
    let (mut story, p) = provisioning(NEWEST);
    assert_eq!(story.run(), ["write volumes of p", "expect p on a"]);
    story.update(&p, &edited(&p, |p| p.pending.as_mut().unwrap().nominated_node = Some("a".into())));
    assert_eq!(story.run(), NOTHING);
    assert!(story.engine.world.nominations.is_empty(), "the pod takes its room twice");
    story.wait(600_000);
    assert_eq!(story.run(), ["displace p", "refuse p"]);

    story.add(&pod("plain", "1", json!({})));
    assert_eq!(story.run(), ["bind plain to a"]);
}

#[test]
fn a_victim_that_waits_for_a_volume_is_requeued_and_not_deleted() {
    let requeued = ["refuse urgent", "displace p", "refuse p", "requeue p", "bind urgent to a"];
    for (release, expected) in [(OLDEST, &["refuse urgent", "evict p"][..]), (NEWEST, &requeued)] {
        let (mut story, _) = provisioning(release);
        story.run();
        story.add(&pod("urgent", "1", json!({"priority": 9})));
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn without_preemption_a_refused_pod_gives_up_a_former_leaders_nomination() {
    let mut config = Config::default();
    config.profiles[0].post_filter.retain(|plugin| *plugin != Plugin::DefaultPreemption);
    let large =
        edited(&pod("large", "2", json!({})), |p| p.pending.as_mut().unwrap().nominated_node = Some("a".into()));
    let mut story = Story::new(config, &[node("a", "1")], &[&large, &pod("small", "1", json!({}))]);
    assert_eq!(story.run(), ["refuse large", "bind small to a"]);
}

#[test]
fn waiting_pods_are_counted_by_plugin_until_they_move_on() {
    let gated = pod("gated", "1", json!({"schedulingGates": [{"name": "quota"}]}));
    let [p, q] = ["p", "q"].map(|name| pod(name, "2", json!({})));
    let (mut story, mut counts) = (Story::new(Config::default(), &[node("a", "1")], &[&gated, &p, &q]), HashMap::new());
    let mut count = |story: &mut Story| {
        story.run();
        for note in story.engine.take_notes() {
            if let Note::Blocked { plugin, change, .. } = note {
                *counts.entry(plugin).or_insert(0) += change;
            }
        }
        [Plugin::SchedulingGates, Plugin::NodeResourcesFit].map(|plugin| counts[&plugin])
    };
    assert_eq!(count(&mut story), [1, 2]);
    story.add_node(node("b", "2"));
    assert_eq!(count(&mut story), [1, 1]);
    [&gated, &p, &q].into_iter().for_each(|pod| story.delete(pod));
    assert_eq!(count(&mut story), [0, 0]);
}
