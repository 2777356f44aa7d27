//! Extended resources from device classes, and the scores that depend on devices.

use std::sync::Arc;
use std::time::Duration;

use devices::DeviceChange;
use features::{Features, NEWEST, OLDEST, Release};
use model::{Node, Pod};
use serde_json::{Value, json};

use super::objects::{bound, metadata, node, pod, record};
use super::story::Story;
use crate::{Action, ActionResult, Config, ObjectChange, ScoringStrategy};

const GPU: &str = "gpu.test/gpu";

fn config(release: Release) -> Config {
    Config { features: Features::of(release), ..Config::default() }
}

fn add_class(story: &mut Story) {
    let class = json!({"metadata": metadata("", "gpu"), "spec": {"extendedResourceName": GPU}});
    story.engine.devices_changed(DeviceChange::Class(record(&class)));
}

fn publish(story: &mut Story, node: &str, devices: usize) {
    let devices: Value = (0..devices).map(|index| json!({"name": format!("d{index}")})).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.test", "nodeName": node, "pool": pool, "devices": devices});
    story.engine.devices_changed(DeviceChange::Slice(record(&json!({"metadata": metadata("", node), "spec": spec}))));
}

fn with_plugin(name: &str, gpus: &str) -> Arc<Node> {
    let allocatable = json!({"cpu": "8", "memory": "8G", "pods": "110", GPU: gpus});
    record(&json!({"metadata": metadata("", name), "status": {"allocatable": allocatable}}))
}

fn wanting_a_gpu(name: &str) -> Arc<Pod> {
    pod(name, "", json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": "1", GPU: "1"}}}]}))
}

/// Runs the searches, and gives each binding with its number of claims, and each refusal's message.
fn settle(story: &mut Story) -> Vec<String> {
    story.wait(60_000);
    let mut told = Vec::new();
    loop {
        let actions: Vec<_> = story.engine.take_actions().collect();
        if actions.is_empty() && !story.engine.schedule_next() {
            return told;
        }
        for action in actions {
            match action {
                Action::SearchDevices { ticket, search, .. } => {
                    story.engine.reply(ticket, ActionResult::Devices(search.run(Duration::ZERO, &|| Duration::ZERO)));
                }
                Action::Bind { pod, node, claims, .. } => {
                    told.push(format!("{} on {node} with {}", pod.meta.name, claims.map_or(0, |it| it.claims.len())));
                }
                Action::Report(report) => told.push(report.message.split(['.', ':']).nth(1).unwrap().trim().into()),
                _ => {}
            }
        }
    }
}

#[test]
fn a_node_has_a_resource_from_its_device_plugin_or_else_from_a_class() {
    let mut story = Story::new(config(NEWEST), &[node("dynamic", "8"), with_plugin("plugin", "1")], &[]);
    ["dynamic", "plugin"].into_iter().for_each(|node| publish(&mut story, node, 1));
    ["p", "q", "r"].into_iter().for_each(|name| story.add(&wanting_a_gpu(name)));
    assert_eq!(settle(&mut story), ["p on plugin with 0", "2 Insufficient gpu", "2 Insufficient gpu"]);
    add_class(&mut story);
    assert_eq!(settle(&mut story), ["q on dynamic with 1", "1 Insufficient gpu"]);
    assert!(story.engine.is_pending(&"r".into()));
    publish(&mut story, "dynamic", 2);
    assert_eq!(settle(&mut story), ["r on dynamic with 1"]);
}

#[test]
fn a_pod_without_devices_is_woken_by_a_device_plugin() {
    let mut story = Story::new(config(NEWEST), &[with_plugin("a", "0")], &[&wanting_a_gpu("p")]);
    add_class(&mut story);
    assert_eq!(settle(&mut story), ["1 cannot allocate all claims"]);
    story.engine.node_changed(ObjectChange { old: Some(with_plugin("a", "0")), new: Some(with_plugin("a", "1")) });
    assert_eq!(settle(&mut story), ["p on a with 0"]);
}

#[test]
fn a_pod_that_another_scheduler_gave_the_last_device_fits_its_node() {
    let mut story = Story::new(config(NEWEST), &[node("a", "8")], &[]);
    add_class(&mut story);
    let theirs = bound(&wanting_a_gpu("p"), "a");
    story.add(&theirs);
    assert!(story.engine.make_way_for(&theirs));
}

#[test]
fn a_scored_resource_counts_the_devices_of_its_class() {
    for (strategy, expected) in [(ScoringStrategy::MostAllocated, "few"), (ScoringStrategy::LeastAllocated, "many")] {
        let mut config = config(NEWEST);
        (config.profiles[0].fit.strategy, config.profiles[0].fit.resources) = (strategy, vec![(GPU.into(), 1)]);
        let mut story = Story::new(config, &[node("few", "8"), node("many", "8")], &[&wanting_a_gpu("p")]);
        add_class(&mut story);
        [("few", 2), ("many", 8)].into_iter().for_each(|(node, devices)| publish(&mut story, node, devices));
        assert_eq!(settle(&mut story), [format!("p on {expected} with 1")]);
    }
}

#[test]
fn an_earlier_alternative_outscores_an_emptier_node_in_newer_releases() {
    for (release, expected) in [(OLDEST, "empty"), (NEWEST, "equipped")] {
        let mut story = Story::new(config(release), &[node("empty", "64"), node("equipped", "1")], &[]);
        add_class(&mut story);
        [("empty", 1), ("equipped", 2)].into_iter().for_each(|(node, devices)| publish(&mut story, node, devices));
        let counts = [2, 1].map(|count| json!({"name": format!("n{count}"), "deviceClassName": "gpu", "count": count}));
        let spec = json!({"devices": {"requests": [{"name": "gpu", "firstAvailable": counts}]}});
        story
            .engine
            .devices_changed(DeviceChange::Claim(record(&json!({"metadata": metadata("default", "c"), "spec": spec}))));
        story.add(&pod("p", "200m", json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]})));
        assert_eq!(settle(&mut story), [format!("p on {expected} with 1")]);
    }
}
