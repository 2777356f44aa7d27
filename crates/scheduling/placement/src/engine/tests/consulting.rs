use model::Labels;
use serde_json::json;

use super::objects::{bound, edited, node, pod};
use super::story::{NOTHING, Story};
use crate::{ActionResult, Config, Extender, ExtenderVerdict};

fn with_extender(extender: Extender) -> Config {
    Config { extenders: vec![extender], ..Config::default() }
}

fn filtering() -> Config {
    with_extender(Extender { filters_or_scores: true, ..Extender::default() })
}

fn accepted(scores: &[(&str, i64)]) -> ActionResult {
    ActionResult::Extenders(Ok(scores
        .iter()
        .map(|(node, score)| ((*node).into(), ExtenderVerdict::Accepted(*score)))
        .collect()))
}

#[test]
fn an_extenders_score_adds_to_that_of_the_nodes_real_load() {
    for (bonus, expected) in [(0, "bind p to idle"), (500, "bind p to busy")] {
        let pods = [&bound(&pod("hog", "3", json!({})), "busy"), &pod("p", "1", json!({}))];
        let mut story = Story::new(filtering(), &[node("busy", "4"), node("idle", "4")], &pods);
        assert_eq!(story.run(), ["ask about p on 2"]);
        story.reply("p", accepted(&[("busy", bonus), ("idle", 0), ("unknown", 9000)]));
        assert_eq!(story.run(), [expected]);
    }
}

#[test]
fn every_node_is_offered_before_the_pod_is_refused() {
    let nodes: Vec<_> = (0..130).map(|n| node(&format!("n{n}"), "4")).collect();
    let mut story = Story::new(filtering(), &nodes, &[&pod("p", "1", json!({}))]);
    let refuse_all = || {
        let refusal = ExtenderVerdict::Refused { reason: "no licence".into(), unresolvable: true };
        ActionResult::Extenders(Ok(nodes.iter().map(|node| (node.name.clone(), refusal.clone())).collect()))
    };
    assert_eq!(story.run(), ["ask about p on 100"]);
    story.reply("p", refuse_all());
    assert_eq!(story.run(), ["ask about p on 30"]);
    story.reply("p", refuse_all());
    assert_eq!(story.run(), ["refuse p"]);
    assert!(story.last_message.starts_with("0/130 nodes are available: 130 no licence."), "{}", story.last_message);
}

#[test]
fn a_slow_answer_delays_others_only_briefly_and_cannot_overbook() {
    let (slow, next) = (pod("slow", "1", json!({})), pod("next", "1", json!({})));
    let mut story = Story::new(filtering(), &[node("a", "1")], &[&slow, &next]);
    assert_eq!(story.run(), ["ask about slow on 1"]);
    story.wait(100);
    assert_eq!(story.run(), ["ask about next on 1"]);
    story.reply("next", accepted(&[("a", 0)]));
    story.reply("slow", accepted(&[("a", 0)]));
    assert_eq!(story.run(), ["bind next to a", "refuse slow"]);
}

#[test]
fn an_event_during_the_wait_is_replayed_against_the_refusal() {
    for (event, expected) in [(false, &["refuse p"][..]), (true, &["refuse p", "ask about p on 1"])] {
        let mut story = Story::new(filtering(), &[node("a", "4")], &[&pod("p", "1", json!({}))]);
        story.run();
        if event {
            story.add(&bound(&pod("other", "1", json!({})), "a"));
        }
        story.reply("p", accepted(&[]));
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn pods_beyond_the_limit_on_questions_get_their_turn() {
    let mut story = Story::new(filtering(), &[node("a", "100")], &[&pod("first", "1", json!({}))]);
    story.run();
    story.wait(100);
    (0..64).for_each(|n| story.add(&pod(&format!("p{n}"), "1", json!({}))));
    assert_eq!(story.run().len(), 63);
    assert_eq!(story.run(), NOTHING);
    story.wait(100);
    story.reply("first", ActionResult::Extenders(Err("timed out".into())));
    assert_eq!(story.run(), ["refuse first", "ask about p63 on 1"]);
}

#[test]
fn an_extender_chooses_among_the_candidates_or_vetoes_them_all() {
    let victims = [("low", 0, "a"), ("mid", 5, "b")]
        .map(|(name, priority, node)| bound(&pod(name, "1", json!({"priority": priority})), node));
    for (approved, expected) in
        [(vec![("b".into(), vec!["mid".into()])], &["refuse p", "evict mid"][..]), (vec![], &["refuse p"])]
    {
        let config = with_extender(Extender { preempts: true, ..Extender::default() });
        let pods = [&victims[0], &victims[1], &pod("p", "1", json!({"priority": 9}))];
        let mut story = Story::new(config, &[node("a", "1"), node("b", "1")], &pods);
        assert_eq!(story.run(), ["ask about victims on 2"]);
        story.reply("p", ActionResult::Victims(Ok(approved)));
        assert_eq!(story.run(), expected);
        assert_eq!(story.last_message.ends_with("no candidate node for preemption"), expected.len() == 1);
    }
}

#[test]
fn a_hanging_extender_holds_up_only_its_own_pods_and_those_in_order_of_priority() {
    let managing = |resource: &str| Extender {
        managed_resources: vec![resource.into()],
        filters_or_scores: true,
        preempts: false,
    };
    let mut config = Config { extenders: vec![managing("x.test/slow"), managing("x.test/fast")], ..Config::default() };
    config.profiles[0].fit.ignored_resource_groups = vec!["x.test".into()];
    let wanting = |name: &str, resource: &str, priority: i32| {
        pod(name, "", json!({"priority": priority, "containers": [{"resources": {"requests": {resource: "1"}}}]}))
    };
    let mut story = Story::new(config, &[node("a", "1")], &[]);
    (0..70).for_each(|n| story.add(&wanting(&format!("p{n}"), "x.test/slow", 0)));
    story.run();
    story.wait(100);
    assert_eq!(story.run().len(), 63);

    story.add(&wanting("urgent", "x.test/slow", 9));
    story.add(&wanting("other", "x.test/fast", 0));
    assert_eq!(story.run(), ["ask about other on 1"]);
    story.wait(100);
    story.reply("p0", ActionResult::Extenders(Err("timed out".into())));
    assert_eq!(story.run(), ["refuse p0", "ask about urgent on 1"]);
}

#[test]
fn an_extender_that_labels_the_pod_is_asked_once() {
    let p = pod("p", "1", json!({}));
    let mut story = Story::new(filtering(), &[node("a", "4"), node("b", "4")], &[&p]);
    assert_eq!(story.run(), ["ask about p on 2"]);
    story.update(&p, &edited(&p, |pod| pod.labels = Labels::from_iter([("host", "b")])));
    story.engine.extender_input_changed(None);
    story.wait(100);
    assert_eq!(story.run(), NOTHING);
    story.reply("p", accepted(&[("b", 0)]));
    assert_eq!(story.run(), ["bind p to b"]);
}

#[test]
fn a_change_that_only_an_extender_reads_retries_its_refusals_after_their_backoff() {
    let (p, large) = (pod("p", "1", json!({})), pod("large", "8", json!({})));
    let mut story = Story::new(filtering(), &[node("a", "4")], &[&large, &p]);
    assert_eq!(story.run(), ["refuse large", "ask about p on 1"]);
    story.reply("p", accepted(&[]));
    story.engine.extender_input_changed(Some(&p.meta.uid));
    story.wait(10_000);
    assert_eq!(story.run(), ["refuse p"]);

    story.engine.extender_input_changed(None);
    assert_eq!(story.run(), ["ask about p on 1"]);
    // The extender notes its refusal on the pod, and the watches show that before and after the reply.
    story.engine.extender_input_changed(None);
    story.reply("p", accepted(&[]));
    story.update(&p, &edited(&p, |pod| pod.labels = Labels::from_iter([("refused", "twice")])));
    assert_eq!(story.run(), ["refuse p"]);
    story.wait(3000);
    assert_eq!(story.run(), ["ask about p on 1"]);
}

#[test]
fn an_extender_names_the_victims_for_what_only_it_counts() {
    let [low, peer] =
        [("low", 0), ("peer", 9)].map(|(name, rank)| bound(&pod(name, "1", json!({"priority": rank})), "a"));
    for (chosen, expected) in
        [(&["low"][..], &["refuse p", "evict low"][..]), (&[], &["refuse p"]), (&["low", "peer"], &["refuse p"])]
    {
        let config = with_extender(Extender { filters_or_scores: true, preempts: true, ..Extender::default() });
        let mut story = Story::new(config, &[node("a", "4")], &[&low, &peer, &pod("p", "1", json!({"priority": 9}))]);
        assert_eq!(story.run(), ["ask about p on 1"]);
        let no_card = ExtenderVerdict::Refused { reason: "no card".into(), unresolvable: false };
        story.reply("p", ActionResult::Extenders(Ok(vec![("a".into(), no_card)])));
        assert_eq!(story.run(), ["ask about victims on 1"]);
        story.reply(
            "p",
            ActionResult::Victims(Ok(vec![("a".into(), chosen.iter().map(|uid| (*uid).into()).collect())])),
        );
        assert_eq!(story.run(), expected);
    }
}

#[test]
fn nominated_pods_that_an_extender_labels_and_refuses_wait_out_their_backoff() {
    let nominated = |name| {
        edited(&pod(name, "1", json!({})), |pod| pod.pending.as_mut().unwrap().nominated_node = Some("a".into()))
    };
    let mut config = filtering();
    // Without preemption, a refused pod keeps its nomination.
    config.profiles[0].post_filter.clear();
    let mut story = Story::new(config, &[node("a", "4")], &[]);
    for name in ["p", "q"] {
        let pod = nominated(name);
        story.add(&pod);
        assert_eq!(story.run(), [format!("ask about {name} on 1")]);
        story.update(&pod, &edited(&pod, |pod| pod.labels = Labels::from_iter([("refused", "once")])));
        story.reply(name, accepted(&[]));
        assert_eq!(story.run(), [format!("refuse {name}")]);
    }
    story.wait(3000);
    assert_eq!(story.run(), ["ask about p on 1"]);
}
