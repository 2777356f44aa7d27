//! Pods whose writes are slow, fail or are overwritten.

use std::sync::Arc;

use model::{Pod, ScheduledCondition};
use serde_json::json;

use super::objects::{bound, edited, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::{ActionResult, Config, EvictionFailure, Stage};

fn pod_in(namespace: &str, name: &str, priority: i32) -> Arc<Pod> {
    edited(&pod(name, "1", json!({"priority": priority})), |pod| pod.meta.namespace = namespace.into())
}

#[test]
fn pods_whose_writes_are_backed_up_are_passed_over_but_not_for_less_important_ones() {
    let is_slow = |pod: &Pod| pod.meta.namespace == "slow";
    let [first, second, urgent] = [("first", 0), ("second", 0), ("urgent", 9)].map(|(n, p)| pod_in("slow", n, p));
    let mut story = Story::new(Config::default(), &[node("a", "9")], &[&first, &second, &urgent]);
    assert_eq!(story.run_unless(&is_slow), NOTHING);
    story.add(&pod_in("healthy", "equal", 9));
    assert_eq!(story.run_unless(&is_slow), ["bind equal to a"]);
    story.add(&pod_in("healthy", "lesser", 0));
    assert_eq!(story.run_unless(&is_slow), ["bind urgent to a", "bind lesser to a"]);
    assert_eq!(story.engine.pending_pods(Stage::Active), 2);
    story.add(&pod_in("healthy", "later", 0));
    assert_eq!(story.run(), ["bind first to a", "bind second to a", "bind later to a"]);
    assert_eq!(story.engine.pending_pods(Stage::Active), 0);
}

#[test]
fn more_important_pods_that_can_never_be_bound_do_not_take_turns_at_the_room_for_ever() {
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[]);
    (0..6).for_each(|n| story.add(&pod_in(["broken", "also-broken"][n % 2], &format!("p{n}"), 9)));
    story.add(&pod_in("healthy", "healthy", 0));
    let mut placed = Vec::new();
    while placed.len() < 10 {
        let actions = story.run();
        let name = actions.iter().find_map(|action| action.strip_prefix("bind ")?.strip_suffix(" to a")).unwrap();
        if name == "healthy" {
            break;
        }
        story.wait(30_000);
        story.reply(name, ActionResult::Written(Err("the webhook timed out".into())));
        placed.push(name.to_owned());
    }
    // Each of the two workloads fails twice.
    assert_eq!(placed.len(), 4, "{placed:?}");
}

#[test]
fn a_status_that_another_has_overwritten_is_restored_once() {
    let waiting = pod("p", "2", json!({}));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&waiting]);
    assert_eq!(story.run(), ["refuse p"]);
    let [ours, stale] = [story.last_message.clone(), "stale".into()].map(|message| {
        let condition = ScheduledCondition { reason: "Unschedulable".into(), message, observed_generation: 0 };
        edited(&waiting, |pod| pod.pending.as_mut().unwrap().condition = Some(condition))
    });
    for (old, new, expected) in
        [(&waiting, &ours, &[][..]), (&ours, &stale, &["refuse p"]), (&stale, &ours, &[]), (&ours, &stale, &[])]
    {
        story.update(old, new);
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn a_preemptor_tries_another_namespace_only_if_its_victims_deletion_was_blocked() {
    let victims = [("guarded", "first", 0, "a"), ("guarded", "second", 1, "b"), ("open", "third", 2, "c")]
        .map(|(namespace, name, priority, node)| bound(&pod_in(namespace, name, priority), node));
    for (cause, next) in [(EvictionFailure::Blocked, "evict third"), (EvictionFailure::Unrelated, "evict first")] {
        let mut story =
            Story::new(Config::default(), &["a", "b", "c"].map(|name| node(name, "1")), &victims.each_ref());
        story.add(&pod_in("default", "p", 9));
        assert_eq!(story.run(), ["refuse p", "evict first"]);
        story.reply("p", ActionResult::Evicted { failed: vec![("first".into(), cause)] });
        story.wait(2000);
        assert_eq!(story.run().last().unwrap(), next);
    }
}

fn owned_by(owner: &str, name: &str) -> Arc<Pod> {
    let mut meta = metadata("default", name);
    meta["ownerReferences"] =
        json!([{"apiVersion": "batch/v1", "kind": "Job", "name": owner, "uid": owner, "controller": true}]);
    record(&json!({"metadata": meta, "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]}}))
}

/// Pauses the owner's pods, as two failed bindings do.
fn fail_twice(story: &mut Story, owner: &str) {
    (0..2).for_each(|_| story.engine.queue.binding_failed(&owned_by(owner, "gone")));
}

#[test]
fn a_paused_pod_holds_up_no_other_workload_of_its_class_and_its_own_follows_later() {
    let pods = [("broken", "b1"), ("broken", "b2"), ("broken", "b3"), ("broken", "b4"), ("healthy", "h")];
    let mut story = Story::new(Config::default(), &[node("a", "0")], &pods.map(|(o, n)| owned_by(o, n)).each_ref());
    assert_eq!(story.run().len(), 5);
    story.wait(10_000);
    fail_twice(&mut story, "broken");
    story.add_node(node("b", "9"));
    assert_eq!(story.run(), ["bind h to b"]);
    story.wait(2000);
    let mut rest = story.run();
    rest.sort();
    assert_eq!(rest, ["bind b1 to b", "bind b2 to b", "bind b3 to b", "bind b4 to b"]);
}

#[test]
fn a_workload_that_failed_a_while_ago_is_not_paused_by_anothers_failures() {
    for (millis, expected) in [(30_000, &[][..]), (120_000, &["bind p to a"])] {
        let mut story = Story::new(Config::default(), &[node("a", "9")], &[]);
        fail_twice(&mut story, "recovered");
        story.wait(millis);
        fail_twice(&mut story, "broken");
        story.add(&owned_by("recovered", "p"));
        assert_eq!(story.run(), expected);
    }
}
