use std::sync::Arc;

use model::{DisruptionBudget, Pod};
use serde_json::json;

use super::objects::{bound, edited, metadata, node, pod, record};
use super::story::{NOTHING, Story};
use crate::{ActionResult, Config, EvictionFailure, ObjectChange};

const EVICTED: ActionResult = ActionResult::Evicted { failed: Vec::new() };

fn ranked(name: &str, priority: i32) -> Arc<Pod> {
    pod(name, "1", json!({"priority": priority}))
}

fn one_victim() -> (Story, Arc<Pod>) {
    let victim = bound(&ranked("victim", 0), "a");
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&victim, &ranked("urgent", 9)]);
    assert_eq!(story.run(), ["refuse urgent", "evict victim"]);
    (story, victim)
}

#[test]
fn a_victim_that_goes_before_the_eviction_returns_still_wakes_the_preemptor() {
    let (mut story, victim) = one_victim();
    story.delete(&victim);
    assert_eq!(story.run(), NOTHING);
    story.reply("urgent", EVICTED);
    assert_eq!(story.run(), ["bind urgent to a"]);
}

#[test]
fn no_second_preemption_starts_while_the_watch_has_yet_to_show_the_first() {
    let (mut story, victim) = one_victim();
    let other = bound(&ranked("other", 0), "b");
    story.add(&other);
    story.add_node(node("b", "1"));
    story.reply("urgent", EVICTED);
    story.wait(400_000);
    assert_eq!(story.run(), ["refuse urgent"]);
    assert!(story.last_message.ends_with("not eligible due to a terminating pod on the nominated node."));
    story.delete(&victim);
    assert_eq!(story.run(), ["bind urgent to a"]);
}

#[test]
fn a_failed_eviction_is_tried_again_after_a_backoff() {
    let (mut story, victim) = one_victim();
    story.reply("urgent", ActionResult::Evicted { failed: vec![(victim.meta.uid.clone(), EvictionFailure::Blocked)] });
    assert_eq!(story.run(), NOTHING);
    story.wait(2000);
    assert_eq!(story.run(), ["refuse urgent", "evict victim"]);
}

#[test]
fn nominated_room_is_kept_from_equals_and_lost_to_betters() {
    let (mut story, victim) = one_victim();
    story.reply("urgent", EVICTED);
    story.add(&ranked("equal", 9));
    assert_eq!(story.run(), ["refuse equal"]);
    story.add(&ranked("better", 20));
    assert_eq!(story.run()[..3], ["displace urgent", "refuse better", "evict victim"]);
    story.reply("better", EVICTED);
    story.delete(&victim);
    assert_eq!(story.run(), ["bind better to a"]);
}

#[test]
fn a_nomination_in_a_pods_status_holds_after_a_restart() {
    let nominated =
        edited(&ranked("nominated", 0), |pod| pod.pending.as_mut().unwrap().nominated_node = Some("a".into()));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&ranked("earlier", 0), &nominated]);
    assert_eq!(story.run(), ["refuse earlier", "bind nominated to a"]);
}

/// The budget's empty selector covers the unlabelled pods `x` and `y`, which would otherwise be the cheapest victims.
#[test]
fn an_allowance_stays_spent_until_the_budget_shows_the_deletion() {
    let budget = |healthy: i32| -> Option<Arc<DisruptionBudget>> {
        let status = json!({"disruptionsAllowed": 1, "currentHealthy": healthy});
        Some(record(&json!({"metadata": metadata("default", "all"), "spec": {"selector": {}}, "status": status})))
    };
    for (healthy_afterwards, second_victim) in [(9, "evict free"), (8, "evict y")] {
        let free = edited(&bound(&ranked("free", 5), "c"), |pod| pod.meta.namespace = "other".into());
        let pods = [&bound(&ranked("x", 0), "a"), &bound(&ranked("y", 1), "b"), &free, &ranked("first", 9)];
        let mut story = Story::new(Config::default(), &["a", "b", "c"].map(|name| node(name, "1")), &pods);
        story.engine.budget_changed(ObjectChange { old: None, new: budget(9) });
        assert_eq!(story.run(), ["refuse first", "evict x"]);
        story.reply("first", EVICTED);
        story.engine.budget_changed(ObjectChange { old: budget(9), new: budget(healthy_afterwards) });
        story.add(&ranked("second", 9));
        assert_eq!(story.run(), ["refuse second", second_victim]);
    }
}
