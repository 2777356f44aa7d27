//! The controller on the simulated cluster.

use serde_json::Value;
use simulator::Interception;

use super::*;
use crate::{UNREACHABLE, fixtures::*};

fn taint(rig: &Rig, keys: &[&str]) {
    let taints = keys.iter().map(|key| json!({"key": key, "value": "v", "effect": "NoExecute"}));
    rig.patch_node("a", json!({"spec": {"taints": Vec::from_iter(taints)}}));
}

fn tolerating(seconds: i64) -> Value {
    json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}

fn tainted_node() -> Rig {
    let rig = Rig::new();
    rig.add_node("a");
    taint(&rig, &["k"]);
    rig
}

#[tokio::test(start_paused = true)]
async fn a_pod_stays_for_as_long_as_it_tolerates_every_taint() {
    let rig = tainted_node();
    for (name, tolerations) in [
        ("any", json!([{"operator": "Exists"}])),
        ("effect", json!([{"operator": "Exists", "effect": "NoSchedule"}])),
        ("equal", json!([{"key": "k", "value": "v"}])),
        ("huge", tolerating(i64::MAX)),
        ("minute", tolerating(60)),
        ("negative", tolerating(-1)),
        ("none", json!([])),
        ("value", json!([{"key": "k", "value": "w"}])),
    ] {
        rig.add_pod(name, "a", tolerations);
    }
    tokio::spawn(start(&rig.context()));
    pass(59).await;
    assert_eq!(rig.evicted(), "effect negative none value");
    assert_eq!(condition(&rig.pod("none"), "DisruptionTarget")["reason"], "DeletionByTaintManager");
    taint(&rig, &["k", "other"]);
    pass(2).await;
    assert_eq!(rig.evicted(), "effect equal minute negative none value");
}

#[tokio::test(start_paused = true)]
async fn the_usual_tolerations_last_five_minutes() {
    let rig = tainted_node();
    let usual = |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    rig.add_pod("p", "a", json!([usual(crate::NOT_READY), usual(UNREACHABLE)]));
    rig.report("a", "Ready", "Unknown");
    taint(&rig, &[UNREACHABLE]);
    tokio::spawn(start(&rig.context()));
    pass(299).await;
    assert_eq!(rig.evicted(), "");
    pass(2).await;
    assert_eq!(rig.evicted(), "p");
}

#[tokio::test(start_paused = true)]
async fn new_toleration_seconds_apply_to_a_running_countdown() {
    let rig = tainted_node();
    ["longer", "shorter"].into_iter().for_each(|name| rig.add_pod(name, "a", tolerating(100)));
    tokio::spawn(start(&rig.context()));
    pass(20).await;
    rig.patch_pod("longer", json!({"spec": {"tolerations": tolerating(200)}}));
    rig.patch_pod("shorter", json!({"spec": {"tolerations": tolerating(30)}}));
    for (seconds, evicted) in [(9, ""), (2, "shorter"), (168, "shorter"), (2, "longer shorter")] {
        pass(seconds).await;
        assert_eq!(rig.evicted(), evicted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lifted_taint_cancels_the_countdown() {
    let rig = tainted_node();
    rig.add_pod("p", "a", tolerating(100));
    tokio::spawn(start(&rig.context()));
    for keys in [&[][..], &["k"]] {
        pass(90).await;
        taint(&rig, keys);
    }
    pass(99).await;
    assert_eq!(
        (rig.evicted().as_str(), rig.events("TaintManagerEviction")),
        ("", vec!["Cancelling deletion of Pod default/p".into()])
    );
    pass(2).await;
    assert_eq!(rig.evicted(), "p");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_binds_after_the_taint_is_lifted_survives_a_lagging_node_watch() {
    let rig = tainted_node();
    rig.add_pod("before", "a", json!([]));
    tokio::spawn(start(&rig.context()));
    pass(2).await;
    rig.cut(Some(("/nodes?", Interception::Hang)));
    taint(&rig, &[]);
    rig.add_pod("after", "a", json!([]));
    pass(100).await;
    assert_eq!(rig.evicted(), "before");
}

#[tokio::test(start_paused = true)]
async fn what_a_stalled_watch_hides_still_saves_a_pod() {
    let changes: [fn(&Rig); 4] = [
        |rig| rig.patch_pod("p", json!({"spec": {"tolerations": tolerating(1000)}})),
        |rig| rig.report("a", "Ready", "True"),
        |rig| {
            let again = json!({"key": UNREACHABLE, "effect": "NoExecute", "timeAdded": rig.cluster.now()});
            rig.patch_node("a", json!({"spec": {"taints": [again]}}));
        },
        |rig| {
            rig.cluster.delete(&format!("{PODS}/p"), json!({"gracePeriodSeconds": 0})).unwrap();
            rig.add_pod("p", "elsewhere", json!([]));
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let rig = tainted_node();
        rig.report("a", "Ready", "Unknown");
        taint(&rig, &[UNREACHABLE]);
        rig.add_pod("p", "a", tolerating(100));
        tokio::spawn(start(&rig.faulty_context(STALLED, 1)));
        pass(90).await;
        change(&rig);
        pass(90).await;
        assert_eq!(rig.evicted(), "", "change {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_evicted_while_nodes_cannot_be_watched() {
    let rig = tainted_node();
    rig.add_pod("p", "a", tolerating(100));
    tokio::spawn(start(&rig.context()));
    pass(10).await;
    rig.cut(Some(("/nodes?", Interception::Refuse(403, "Forbidden"))));
    pass(200).await;
    assert_eq!(rig.evicted(), "");
    rig.cut(None);
    pass(120).await;
    assert_eq!(rig.evicted(), "p");
}
