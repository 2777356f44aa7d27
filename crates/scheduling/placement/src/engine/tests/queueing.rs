use model::{Labels, ScheduledCondition};
use serde_json::json;

use super::objects::{HOST, REQUIRED, bound, edited, node, pod};
use super::story::{NOTHING, Story};
use crate::{ActionResult, Config};

#[test]
fn higher_priority_goes_first_and_then_the_earlier_pod() {
    let [first, second, urgent] = [("first", 0), ("second", 0), ("urgent", 9)]
        .map(|(name, priority)| pod(name, "1", json!({"priority": priority})));
    let mut story = Story::new(Config::default(), &[node("a", "4")], &[&first, &second, &urgent]);
    assert_eq!(story.run(), ["bind urgent to a", "bind first to a", "bind second to a"]);
}

#[test]
fn ties_fall_evenly_with_and_without_a_ranking() {
    let free = json!([{"resources": {"requests": {"cpu": "0", "memory": "0"}}}]);
    let preference = json!({"nodeAffinity": {super::objects::PREFERRED: [{"weight": 1, "preference": {}}]}});
    for affinity in [json!({}), preference] {
        let mut story = Story::new(Config::default(), &["a", "b", "c"].map(|name| node(name, "1")), &[]);
        (0..240).for_each(|n| story.add(&pod(&format!("p{n}"), "", json!({"containers": free, "affinity": affinity}))));
        let binds = story.run();
        for name in ["a", "b", "c"] {
            assert!((55..105).contains(&binds.iter().filter(|bind| bind.ends_with(name)).count()), "{binds:?}");
        }
    }
}

#[test]
fn a_failed_bind_frees_the_node_and_backs_off_twice_as_long_each_time_up_to_the_limit() {
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&pod("p", "1", json!({}))]);
    assert_eq!(story.run(), ["bind p to a"]);
    for backoff in [1000, 2000, 4000, 8000, 10_000, 10_000] {
        story.reply("p", ActionResult::Written(Err("no".into())));
        assert_eq!(story.run(), ["refuse p"]);
        story.wait(backoff);
        assert_eq!(story.run(), NOTHING);
        story.wait(1000);
        assert_eq!(story.run(), ["bind p to a"]);
    }
}

#[test]
fn a_bind_without_a_reply_keeps_its_node_for_ever() {
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&pod("p", "1", json!({}))]);
    assert_eq!(story.run(), ["bind p to a"]);
    story.wait(86_400_000);
    story.add(&pod("q", "1", json!({})));
    assert_eq!(story.run(), ["refuse q"]);
}

#[test]
fn freed_room_costs_a_parked_class_one_attempt_more_than_it_can_use_and_keeps_its_order() {
    let old = ["x", "y", "z"].map(|name| bound(&pod(name, "1", json!({})), "a"));
    let mut story = Story::new(Config::default(), &[node("a", "3")], &old.each_ref());
    (0..100).for_each(|n| story.add(&pod(&format!("p{n}"), "1", json!({}))));
    assert_eq!(story.run().len(), 100);
    story.delete(&old[0]);
    assert_eq!(story.run(), ["bind p0 to a", "refuse p1"]);
    story.delete(&old[1]);
    story.delete(&old[2]);
    assert_eq!(story.run(), ["bind p1 to a", "bind p2 to a", "refuse p3"]);
}

#[test]
fn an_event_that_cannot_help_wakes_nobody_until_the_flush() {
    let small = bound(&pod("small", "100m", json!({})), "a");
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&small, &pod("p", "2", json!({}))]);
    assert_eq!(story.run(), ["refuse p"]);
    story.delete(&small);
    story.add_node(node("b", "1"));
    story.wait(300_000);
    assert_eq!(story.run(), NOTHING);
    story.wait(30_000);
    assert_eq!(story.run(), ["refuse p"]);
    assert!(story.last_message.starts_with("0/2 nodes are available: 2 Insufficient cpu."));
}

#[test]
fn a_status_is_written_only_when_it_changes() {
    let waiting = pod("p", "2", json!({}));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&waiting]);
    assert_eq!(story.run(), ["refuse p"]);
    let condition = ScheduledCondition {
        reason: "Unschedulable".into(),
        message: story.last_message.clone(),
        observed_generation: 0,
    };
    story.update(&waiting, &edited(&waiting, |pod| pod.pending.as_mut().unwrap().condition = Some(condition)));
    assert_eq!(story.run(), NOTHING);
    story.wait(400_000);
    assert_eq!(story.run(), ["remind p"]);
}

#[test]
fn a_pod_without_terms_wakes_when_the_pod_that_repels_it_goes() {
    let term = json!({"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": HOST});
    let loner = bound(&pod("loner", "1", json!({"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})), "a");
    let repelled = edited(&pod("p", "1", json!({})), |pod| pod.labels = Labels::from_iter([("app", "x")]));
    let mut story = Story::new(Config::default(), &[node("a", "4")], &[&loner, &repelled]);
    assert_eq!(story.run(), ["refuse p"]);
    story.delete(&loner);
    assert_eq!(story.run(), ["bind p to a"]);
}

#[test]
fn absurd_requests_never_wrap_and_leave_nothing_behind() {
    let huge = |name| pod(name, "", json!({"containers": [{"resources": {"requests": {"memory": "50E"}}}]}));
    let hogs = ["x", "y"].map(|name| bound(&huge(name), "a"));
    let modest = pod("modest", "", json!({"containers": [{"resources": {"requests": {"memory": "8G"}}}]}));
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[&hogs[0], &hogs[1], &huge("p"), &modest]);
    assert_eq!(story.run(), ["refuse p", "refuse modest"]);
    hogs.iter().for_each(|hog| story.delete(hog));
    assert_eq!(story.run(), ["bind modest to a"]);
}

#[test]
fn a_name_that_returns_with_a_new_uid_and_node_is_another_pod() {
    let before = bound(&pod("web", "1", json!({})), "a");
    let mut story = Story::new(Config::default(), &[node("a", "1"), node("b", "1")], &[&before]);
    story.delete(&before);
    story.add(&edited(&bound(&before, "b"), |pod| pod.meta.uid = "new".into()));
    story.add(&pod("p", "1", json!({})));
    assert_eq!(story.run(), ["bind p to a"]);
}

#[test]
fn pods_that_must_not_be_placed_say_why() {
    let conflicting = ["a", "b"].map(|name| json!({"key": "metadata.name", "operator": "In", "values": [name]}));
    let affinity = json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": conflicting}]}}});
    let plain = pod("p", "1", json!({}));
    for (pod, action, message) in [
        (edited(&plain, |pod| pod.meta.deleting = true), "remind p", "skip schedule deleting pod: default/p"),
        (
            edited(&plain, |pod| pod.unreadable = true),
            "refuse p",
            "sternpost cannot decode this pod; its log gives the cause",
        ),
        (
            pod("p", "1", json!({"schedulingGroup": {}})),
            "refuse p",
            "sternpost does not support spec.schedulingGroup (gang scheduling)",
        ),
        (
            pod("p", "1", json!({"affinity": affinity})),
            "refuse p",
            "0/1 nodes are available: pod affinity terms conflict. not found",
        ),
    ] {
        let mut story = Story::new(Config::default(), &[node("a", "4")], &[&pod]);
        assert_eq!(story.run(), [action]);
        assert_eq!(story.last_message, message);
    }
}

#[test]
fn a_class_hears_of_a_new_reason_that_a_newcomer_met_before_its_representative() {
    let [p, q, newcomer] = ["p", "q", "newcomer"].map(|name| pod(name, "1", json!({})));
    let mut story = Story::new(Config::default(), &[], &[&p, &q]);
    assert_eq!(story.run(), ["refuse p", "refuse q"]);
    story.add_node(node("a", "500m"));
    story.add(&newcomer);
    assert_eq!(story.run()[..3], ["refuse newcomer", "refuse p", "refuse q"]);
}

#[test]
fn nothing_is_kept_of_refused_pods_once_they_are_deleted() {
    let mut story = Story::new(Config::default(), &[node("a", "1")], &[]);
    for cpu in ["2", "3", "4"] {
        let p = pod("p", cpu, json!({}));
        story.add(&p);
        assert_eq!(story.run(), ["refuse p"]);
        story.delete(&p);
    }
    assert!(story.engine.known_failures.is_empty());
}
