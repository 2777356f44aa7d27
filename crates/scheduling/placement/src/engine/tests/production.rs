//! What the engine notes, how it lives beside other writers, and what it keeps.

use std::sync::Arc;
use std::time::Duration;

use model::{Pod, Text};
use serde_json::{Value, json};
use volumes::Update::Applied;

use super::objects::{HOST, REQUIRED, bound, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::{ActionResult, Config, Engine, Note, ObjectChange, Rating, Stage};

fn pending(story: &Story) -> [usize; 4] {
    Stage::ALL.map(|stage| story.engine.pending_pods(stage))
}

fn binding(pod: &Arc<Pod>, node: &str) -> ObjectChange<Pod> {
    ObjectChange { old: Some(pod.clone()), new: Some(bound(pod, node)) }
}

#[test]
fn pods_are_counted_where_they_wait() {
    let gated = pod("gated", "1", json!({"schedulingGates": [{"name": "g"}]}));
    let [large, small] = [("large", "2"), ("small", "1")].map(|(name, cpu)| pod(name, cpu, json!({})));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&gated, &large, &small]);
    assert_eq!(pending(&story), [3, 0, 0, 0]);
    assert_eq!(story.run(), ["refuse large", "bind small to a"]);
    assert_eq!(pending(&story), [0, 0, 1, 1]);
    story.reply("small", ActionResult::Written(Err("refused".into())));
    assert_eq!(pending(&story), [0, 1, 1, 1]);
    story.wait(2000);
    assert_eq!(pending(&story), [1, 0, 1, 1]);
    [&gated, &large, &small].into_iter().for_each(|pod| story.delete(pod));
    assert_eq!(pending(&story), [0; 4]);
}

#[test]
fn a_bound_pod_is_noted_with_its_attempts_and_their_times() {
    let p = pod("p", "1", json!({}));
    let mut story = Story::new(Config::default(), &[], &[&p]);
    story.wait(500);
    assert_eq!(story.run(), ["refuse p"]);
    story.wait(3000);
    story.add_node(node("a", "1"));
    assert_eq!(story.run(), ["bind p to a"]);
    story.wait(20);
    story.engine.pod_changed(binding(&p, "a"));
    let mut moves = Vec::new();
    let mut bindings = Vec::new();
    for note in story.engine.take_notes() {
        match note {
            Note::Queued(stage, trigger) => moves.push(format!("{stage:?} by {}", trigger.0)),
            Note::Bound { attempts, waited, since_first_attempt, .. } => {
                bindings.push((attempts, waited, since_first_attempt));
            }
            _ => {}
        }
    }
    assert_eq!(
        moves,
        ["Active by UnschedulablePodAdd", "Unschedulable by ScheduleAttemptFailure", "Active by NodeAdd"]
    );
    assert_eq!(bindings, [(2, Duration::from_millis(20), Duration::from_millis(3020))]);
}

#[test]
fn only_a_binding_of_our_pod_that_we_did_not_choose_is_foreign() {
    let [chosen, parked] = ["chosen", "parked"].map(|name| pod(name, "1", json!({})));
    let other = pod("other", "1", json!({"schedulerName": "other"}));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&chosen, &parked, &other]);
    assert_eq!(story.run(), ["bind chosen to a", "refuse parked"]);
    let born_bound = ObjectChange { old: None, new: Some(bound(&parked, "a")) };
    let changes =
        [binding(&chosen, "a"), binding(&other, "a"), born_bound, binding(&chosen, "b"), binding(&parked, "a")];
    let foreign = changes.map(|change| story.engine.bound_by_another(&change).is_some());
    assert_eq!(foreign, [false, false, false, true, true]);

    let finished = Arc::new(Pod { finished: true, ..Pod::clone(&chosen) });
    story.engine.pod_changed(ObjectChange { old: Some(chosen), new: Some(finished.clone()) });
    assert_eq!(story.engine.bound_by_another(&binding(&finished, "a")), None);
}

/// Adds a pod that takes one CPU, and waits for a volume to be provisioned.
fn add_waiter(story: &mut Story, name: &str, mut spec: Value) {
    let class =
        json!({"metadata": metadata("", "late"), "provisioner": "x.test", "volumeBindingMode": "WaitForFirstConsumer"});
    story.engine.storage_changed(volumes::StorageChange::Class(Applied(record(&class))));
    let claim = json!({"metadata": metadata("default", name), "spec": {"storageClassName": "late"}});
    story.engine.storage_changed(volumes::StorageChange::Claim(Applied(record(&claim))));
    spec["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": name}}]);
    story.add(&pod(name, "1", spec));
    assert_eq!(story.run(), [format!("write volumes of {name}")]);
}

/// Binds a pod behind the engine's back, and returns whether it fits once way has been made.
fn bind_foreign(story: &mut Story, pod: &Arc<Pod>, node: &str) -> bool {
    let foreign = bound(pod, node);
    story.add(&foreign);
    story.engine.make_way_for(&foreign)
}

#[test]
fn as_few_waiting_pods_give_way_as_will_do_and_the_least_important_first() {
    for (cpu, fits, expected) in [
        ("1", true, &[][..]),
        ("2", true, &["refuse minor"]),
        ("3", true, &["refuse minor", "refuse major"]),
        ("4", false, &["refuse minor", "refuse major"]),
    ] {
        let mut story = Story::new(Config::default(), &[node("a", "3")], &[]);
        add_waiter(&mut story, "major", json!({"priority": 9}));
        add_waiter(&mut story, "minor", json!({}));
        assert_eq!(bind_foreign(&mut story, &pod("foreign", cpu, json!({})), "a"), fits);
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn a_waiting_pod_on_another_node_gives_way_only_if_a_foreign_binding_is_the_cause() {
    let apart = json!({"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}});
    let in_zone = |name: &str, unschedulable: bool| {
        let mut meta = metadata("", name);
        meta["labels"] = json!({"zone": "one"});
        let status = json!({"allocatable": {"cpu": "2", "pods": "9"}});
        record(&json!({"metadata": meta, "spec": {"unschedulable": unschedulable}, "status": status}))
    };
    for (foreign, cordoned, expected) in [
        (pod("repelling", "1", json!({"affinity": apart})), false, &["refuse waiter"][..]),
        (pod("large", "3", json!({})), true, &[]),
    ] {
        let mut story = Story::new(Config::default(), &[in_zone("a", false)], &[]);
        add_waiter(&mut story, "waiter", json!({}));
        story.add_node(in_zone("a", cordoned));
        story.add_node(in_zone("b", false));
        assert_eq!(bind_foreign(&mut story, &foreign, "b"), !cordoned);
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn a_foreign_binding_fits_in_nominated_room_and_the_preemptor_chooses_again() {
    let victim = bound(&pod("victim", "1", json!({})), "a");
    let urgent = pod("urgent", "2", json!({"priority": 9}));
    let mut story = Story::new(Config::default(), &[node("a", "2")], &[&victim, &urgent]);
    assert_eq!(story.run(), ["refuse urgent", "evict victim"]);
    story.end_writes();
    assert!(bind_foreign(&mut story, &pod("foreign", "1", json!({"priority": 9})), "a"));
    story.delete(&victim);
    story.wait(20_000);
    assert_eq!(story.run(), ["refuse urgent"]);
    assert!(story.engine.world.nominations.is_empty());
}

#[test]
fn a_rehearsal_reserves_nothing_and_changes_its_mind_when_the_room_is_taken() {
    let [p, q] = ["p", "q"].map(|name| pod(name, "2", json!({})));
    let urgent = pod("urgent", "2", json!({"priority": 9}));
    let mut story = Story::new(Config::default(), &[], &[]);
    story.engine = Engine::rehearsing(Config::default(), 1);
    let forecasts = |story: &mut Story| -> Vec<String> {
        let words = |note| match note {
            Note::WouldBind { pod, node } => Some(format!("{} to {node}", pod.meta.name)),
            Note::WouldPreempt { candidate, .. } => Some(format!("evict {}", candidate.victims[0].meta.name)),
            _ => None,
        };
        story.engine.take_notes().filter_map(words).collect()
    };
    story.add_node(node("a", "2"));
    [&p, &q].into_iter().for_each(|pod| story.add(pod));
    assert_eq!(story.run(), NOTHING);
    assert_eq!(forecasts(&mut story), ["p to a", "q to a"]);

    story.engine.pod_changed(binding(&q, "a"));
    assert!(matches!(story.engine.rate_its_node(&bound(&q, "a")), Some(Rating { score: Some(_), .. })));
    story.add(&urgent);
    story.wait(2000);
    assert_eq!(story.run(), ["refuse p"]);
    assert_eq!(forecasts(&mut story), ["evict q"]);
    assert!(story.engine.world.doomed.is_empty() && story.engine.world.nominations.is_empty());
}

/// The journal and the caches hold on to a fixed number of values, which is less than one round's.
#[test]
fn rounds_of_pods_with_fresh_labels_leave_nothing_behind() {
    let nodes: Vec<_> = (0..8).map(|n| node(&format!("n{n}"), "10")).collect();
    let mut story = Story::new(Config::default(), &nodes, &[]);
    let mut last_round: Vec<Text> = Vec::new();
    for round in 0..3 {
        // A pod's name, UID, label and selectors are all this one interned value.
        let names: Vec<Text> = (0..100).map(|n| format!("fresh-{round}-{n}").into()).collect();
        let mut pods = Vec::new();
        for (n, name) in names.iter().enumerate() {
            let rule = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"fresh": name}}});
            let mut spec = [
                json!({}),
                json!({"nodeSelector": {"fresh": name}}),
                json!({"schedulingGates": [{"name": name}]}),
                json!({"affinity": {"podAntiAffinity": {REQUIRED: [rule]}}}),
                json!({"topologySpreadConstraints": [{"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
                    "topologyKey": HOST, "labelSelector": rule["labelSelector"]}]}),
            ][n % 5]
                .clone();
            spec["priority"] = n.into();
            spec["containers"] = json!([{"name": "app", "resources": {"requests": {"cpu": "2"}}}]);
            let mut meta = metadata("default", name);
            meta["labels"] = json!({"fresh": name});
            let pod: Arc<Pod> = record(&json!({"metadata": meta, "spec": spec}));
            story.add(&pod);
            story.run();
            pods.push(pod);
        }
        assert!(!story.engine.world.nominations.is_empty(), "the later pods preempt");
        pods.iter().for_each(|pod| story.delete(pod));
        story.end_writes();
        story.engine.take_notes().for_each(drop);

        assert!(pods.iter().all(|pod| Arc::strong_count(pod) == 1));
        let kept: Vec<_> = last_round.iter().filter(|name| name.holders() > 1).collect();
        assert!(kept.is_empty(), "{kept:?}");
        last_round = names;
    }
}
