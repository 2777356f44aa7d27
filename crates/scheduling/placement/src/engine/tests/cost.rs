//! What events cost beside many parked pods, counted in attempts and in hints checked.

use std::sync::Arc;

use model::{Labels, Pod};
use serde_json::{Value, json};

use super::objects::{HOST, REQUIRED, ZONE, bound, edited, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::Config;
use crate::hints::CHECKS;

fn indexed(index: usize, cpu: &str, spec: Value) -> Arc<Pod> {
    let labels = Labels::from_iter([("job", "train".to_owned()), ("index", index.to_string())]);
    edited(&pod(&format!("p{index}"), cpu, spec), |pod| pod.labels = labels)
}

fn avoiding(name: &str, selector: Value) -> Arc<Pod> {
    let term = json!({"labelSelector": selector, "topologyKey": HOST});
    bound(&pod(name, "0", json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})), "a")
}

#[test]
fn pods_that_come_and_go_cost_the_same_beside_ten_times_as_many_parked_pods() {
    let workloads: [fn(usize) -> Arc<Pod>; 3] = [
        |index| indexed(index, "8", json!({"priority": 9})),
        |index| indexed(index, &format!("{}m", 8000 + index), json!({"priority": 9})),
        |index| edited(&indexed(index, "8", json!({})), |pod| pod.meta.namespace = format!("team-{index}").into()),
    ];
    for parked_pod in workloads {
        let checks = [30, 300].map(|parked| {
            let mut story = Story::new(Config::default(), &[node("a", "4")], &[]);
            (0..parked).for_each(|index| story.add(&parked_pod(index)));
            assert_eq!(story.run().len(), parked);
            CHECKS.set(0);
            let web = bound(&pod("web", "1", json!({})), "a");
            story.add(&web);
            story.delete(&web);
            assert_eq!(story.run(), NOTHING);
            CHECKS.get()
        });
        assert_eq!(checks, [2, 2]);
    }
}

#[test]
fn pods_with_a_label_of_their_own_share_a_class() {
    let hog = bound(&pod("hog", "1", json!({})), "a");
    let bystander = avoiding("bystander", json!({"matchLabels": {"index": "none"}}));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&hog, &bystander]);
    (0..100).for_each(|index| story.add(&indexed(index, "1", json!({}))));
    assert_eq!(story.run().len(), 100);
    story.delete(&hog);
    assert_eq!(story.run(), ["bind p0 to a", "refuse p1"]);
}

#[test]
fn a_class_splits_when_a_rule_appears_that_reads_the_label() {
    let all_but_the_last = json!({"matchExpressions": [{"key": "index", "operator": "NotIn", "values": ["2"]}]});
    let the_first_two = json!({"matchExpressions": [{"key": "index", "operator": "In", "values": ["0", "1"]}]});
    for selector in [all_but_the_last, the_first_two] {
        let hog = bound(&pod("hog", "1", json!({})), "a");
        let mut story = Story::new(Config::default(), &[node("a", "1")], &[&hog]);
        (0..3).for_each(|index| story.add(&indexed(index, "1", json!({}))));
        assert_eq!(story.run().len(), 3);
        story.add(&avoiding("loner", selector));
        story.delete(&hog);
        assert_eq!(story.run(), ["refuse p0", "refuse p1", "bind p2 to a"]);
    }
}

#[test]
fn the_smallest_of_many_different_pods_is_woken_by_the_room_that_it_needs() {
    let [small, large] = [("small", "1"), ("large", "3")].map(|(name, cpu)| bound(&pod(name, cpu, json!({})), "a"));
    let mut story = Story::new(Config::default(), &[node("a", "4")], &[&small, &large]);
    ["3", "1", "2"].iter().enumerate().for_each(|(index, cpu)| story.add(&indexed(index, cpu, json!({}))));
    assert_eq!(story.run().len(), 3);
    story.delete(&small);
    assert_eq!(story.run(), ["bind p1 to a"]);
}

#[test]
fn a_new_claim_costs_the_same_beside_ten_times_as_many_pods_that_wait_for_theirs() {
    for parked in [30, 300] {
        let mut story = Story::new(Config::default(), &[node("a", "4")], &[]);
        for index in 0..parked {
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{index}")}});
            story.add(&indexed(index, "1", json!({"volumes": [volume]})));
        }
        assert_eq!(story.run().len(), parked);
        CHECKS.set(0);
        let claim = record(&json!({"metadata": metadata("default", "data-7"), "spec": {}}));
        story.engine.storage_changed(volumes::StorageChange::Claim(volumes::Update::Applied(claim)));
        assert_eq!((story.run(), CHECKS.get()), (vec!["refuse p7".to_owned()], 1));
    }
}

#[test]
fn freed_room_costs_attempts_only_for_the_classes_that_get_it_in_order_of_priority_and_age() {
    for waited in [0, 60_000] {
        let hog = bound(&pod("hog", "4", json!({"priority": 9})), "a");
        let mut story = Story::new(Config::default(), &[node("a", "4")], &[&hog]);
        (0..100).for_each(|index| story.add(&indexed(index, &format!("{}m", 1600 - index), json!({}))));
        story.add(&pod("urgent", "2", json!({"priority": 5})));
        story.add(&pod("small", "450m", json!({})));
        assert_eq!(story.run().len(), 102);
        story.delete(&hog);
        story.wait(waited);
        assert_eq!(story.run(), ["bind urgent to a", "bind p0 to a"]);
        story.add_node(node("b", "3700m"));
        assert_eq!(story.run(), ["bind p1 to b", "bind p2 to b", "bind small to b"]);
    }
}

#[test]
fn a_class_that_is_offered_room_keeps_its_place_before_a_newcomer() {
    let hog = bound(&pod("hog", "1", json!({})), "a");
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&hog, &pod("old", "1", json!({}))]);
    assert_eq!(story.run(), ["refuse old"]);
    story.delete(&hog);
    story.add(&pod("new", "900m", json!({})));
    story.wait(5000);
    assert_eq!(story.run(), ["bind old to a", "refuse new"]);
}

#[test]
fn a_pod_that_leaves_room_and_a_whole_zone_wakes_its_rival_even_if_another_takes_the_room() {
    let in_zone = |name| edited(&node(name, "1"), |node| node.labels = Labels::from_iter([(ZONE, "x")]));
    let labelled = |pod: &Arc<Pod>| edited(pod, |pod| pod.labels = Labels::from_iter([("app", "db")]));
    let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE});
    let rival = pod("rival", "1", json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}));
    let db = labelled(&bound(&pod("db", "1", json!({})), "a"));
    let mut story = Story::new(Config::default(), &["a", "b"].map(in_zone), &[&db, &rival]);
    assert_eq!(story.run(), ["refuse rival"]);
    story.delete(&db);
    story.add(&bound(&pod("other", "1", json!({})), "a"));
    assert_eq!(story.run(), ["bind rival to b"]);
}
