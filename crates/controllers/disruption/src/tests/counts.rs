//! The counts of a budget, and the owners that they depend on.

use client::WriteGate;

use super::*;

#[tokio::test(start_paused = true)]
async fn each_bound_gives_its_counts_and_a_settled_budget_is_not_written() {
    for (spec, expected) in [
        (json!({"minAvailable": 2}), [5, 2, 3, 1]),
        (json!({"minAvailable": i32::MAX}), [5, i32::MAX.into(), 3, 0]),
        (json!({"minAvailable": "20%"}), [7, 2, 3, 1]),
        (json!({"maxUnavailable": "60%"}), [7, 2, 3, 1]),
        (json!({"maxUnavailable": 9}), [7, 0, 3, 3]),
        (json!({}), [0, 0, 3, 0]),
    ] {
        let rig = Rig::new();
        let (_, owner) = rig.add_owner("ReplicaSet", "web", 7, json!([]));
        ["a", "b", "c", "unready", "terminating"].into_iter().for_each(|name| rig.add_pod("web", name, &owner));
        rig.set_condition("unready", json!({"type": "Ready", "status": "False"}));
        rig.0.delete(&format!("{PODS}/terminating"), Value::Null).unwrap();
        rig.protect("web", spec.clone());
        let first = start(rig.0.client());
        assert_eq!(rig.counts("web").await, expected, "{spec}");
        let reason = if expected[3] > 0 { "SufficientPods" } else { "InsufficientPods" };
        assert_eq!(rig.status("web")["conditions"][0]["reason"], reason);
        first.abort();
        let (writes, successor) = (rig.0.history().len(), start(rig.0.client()));
        sleep(60 * MOMENT).await;
        assert_eq!(rig.0.history().len(), writes);
        successor.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_watched_owners_scale_is_followed_without_a_request() {
    for kind in ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"] {
        let rig = Rig::new();
        let (path, owner) = rig.add_owner(kind, "web", 2, json!([]));
        for name in ["old", "new"] {
            let owner = if kind == "Deployment" {
                rig.add_owner("ReplicaSet", name, 9, owner.clone()).1
            } else {
                owner.clone()
            };
            rig.add_pod("web", name, &owner);
        }
        rig.protect("web", json!({"maxUnavailable": 1}));
        let running = start(rig.0.intercepted_client(Faults::default(), 0, |request| {
            let is_named_read = request.method() == Method::GET && request.uri().path().contains("/default/");
            if is_named_read { Interception::Hang } else { Interception::Pass }
        }));
        sleep(60 * MOMENT).await;
        assert_eq!(rig.counts("web").await, [2, 1, 2, 1], "{kind}");
        rig.0.patch(&path, json!({"spec": {"replicas": i32::MAX}})).unwrap();
        assert_eq!(rig.counts("web").await, [i32::MAX, i32::MAX - 1, 2, 0].map(i64::from), "{kind}");
        running.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn another_owner_is_asked_for_its_scale_and_nothing_is_allowed_without_it() {
    let rig = Rig::new();
    let (path, owner) = rig.add_owner("Widget", "web", 3, json!([]));
    ["a", "b", "c"].into_iter().for_each(|name| rig.add_pod("web", name, &owner));
    rig.protect("web", json!({"maxUnavailable": 2}));
    let _running = start(rig.0.client());
    let comes_to = async |allowed: i64, message: &str| {
        sleep(30 * MOMENT).await;
        let (counts, condition) = (rig.counts("web").await, rig.status("web")["conditions"][0].take());
        assert!(
            counts[3] == allowed && condition["message"].as_str().unwrap().contains(message),
            "{counts:?} {condition}"
        );
        assert_eq!(condition["reason"] == "SyncFailed", allowed == 0);
    };
    comes_to(0, "no matches for kind").await;
    assert!(rig.has_event("CalculateExpectedPodCountFailed"));
    rig.0.add_to_discovery("example.test/v1", "widgets", "Widget", true);
    comes_to(2, "").await;
    rig.0.patch(&path, json!({"spec": {"replicas": 4}})).unwrap();
    comes_to(1, "").await;
    rig.0.patch(&path, json!({"spec": {"replicas": null}})).unwrap();
    comes_to(0, "does not implement the scale subresource").await;
    rig.0.delete(&path, Value::Null).unwrap();
    rig.add_owner("Widget", "web", 3, json!([]));
    comes_to(0, "found no controller").await;
}

#[tokio::test(start_paused = true)]
async fn a_hung_scale_delays_only_its_budgets_which_then_allow_nothing() {
    let rig = Rig::new();
    rig.0.add_to_discovery("example.test/v1", "widgets", "Widget", true);
    let (_, owner) = rig.add_owner("Widget", "web", 1, json!([]));
    for app in (0..30).map(|number| format!("hung-{number}")) {
        rig.add_pod(&app, &app, &owner);
        rig.protect(&app, json!({"maxUnavailable": 1}));
    }
    let _running = start(rig.0.intercepted_client(Faults::default(), 0, |request| {
        if request.uri().path().ends_with("/scale") { Interception::Hang } else { Interception::Pass }
    }));
    sleep(MOMENT).await;
    rig.protect("web", json!({"minAvailable": 1}));
    assert_eq!(rig.counts("web").await, [0, 1, 0, 0]);
    sleep(30 * MOMENT).await;
    assert_eq!(rig.status("hung-29")["conditions"][0]["reason"], "SyncFailed");
}

#[tokio::test(start_paused = true)]
async fn every_budget_that_selects_or_selected_a_pod_follows_it() {
    let rig = Rig::new();
    rig.protect("web", json!({"minAvailable": 0}));
    rig.0
        .create(BUDGETS, json!({"metadata": {"name": "all"}, "spec": {"selector": {}, "minAvailable": "1%"}}))
        .unwrap();
    let _running = start(rig.0.client());
    sleep(60 * MOMENT).await;
    rig.add_pod("web", "a", &json!([]));
    assert_eq!([rig.counts("web").await, rig.counts("all").await], [[1, 0, 1, 1], [0, 0, 1, 0]]);
    sleep(60 * MOMENT).await;
    assert!(["NoPods", "UnmanagedPods", "MultiplePodDisruptionBudgets"].iter().all(|reason| rig.has_event(reason)));
    rig.0.patch(&format!("{PODS}/a"), json!({"metadata": {"labels": {"app": "other"}}})).unwrap();
    assert_eq!(rig.counts("web").await, [0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_controller() {
    let rig = Rig::new();
    let (_, owner) = rig.add_owner("ReplicaSet", "web", 3, json!([]));
    let _shadow = tokio::spawn(crate::start(&Context::new(rig.0.client()).for_controller(&WriteGate::shadow())));
    let _live = start(rig.0.faulty_client(Faults { latency: MOMENT / 10, ..Faults::default() }, 0));
    let count = |label: &str| {
        let (text, series) = (metrics::encode(), format!(r#"{{controller="disruption",{label}}} "#));
        text.lines().find_map(|line| line.split_once(&series)?.1.parse::<u32>().ok()).unwrap()
    };
    let target = json!({"type": "DisruptionTarget", "status": "True", "lastTransitionTime": rig.0.now()});
    let steps: [&dyn Fn(); 5] = [
        &|| rig.protect("web", json!({"maxUnavailable": 2})),
        &|| ["a", "b", "c"].into_iter().for_each(|name| rig.add_pod("web", name, &owner)),
        &|| assert!(rig.allow_eviction("a") && rig.allow_eviction("b")),
        &|| rig.remove_pod("a"),
        &|| rig.set_condition("c", target.clone()),
    ];
    for step in steps {
        step();
        sleep(100 * MOMENT).await;
        assert_eq!([count(r#"state="overdue""#), count(r#"result="disagreed""#)], [0, 0]);
    }
    assert!(count(r#"result="agreed""#) >= 4);
}

#[tokio::test(start_paused = true)]
async fn unknown_status_fields_stay() {
    let rig = Rig::new();
    rig.protect("web", json!({"minAvailable": 2}));
    rig.0.patch(&format!("{BUDGETS}/web/status"), json!({"status": {"fromTheFuture": 1}})).unwrap();
    let _running = start(rig.0.client());
    assert_eq!(rig.counts("web").await, [0, 2, 0, 0]);
    assert_eq!(rig.status("web")["fromTheFuture"], 1);
}
