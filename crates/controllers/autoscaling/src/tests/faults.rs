//! Missing targets, hung APIs, races, lost replies and the shadow.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use client::WriteGate;
use simulator::{Faults, Interception};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_kind_its_object_and_its_selector_may_each_come_late() {
    const WIDGETS: &str = "/apis/example.test/v1/namespaces/default/widgets";
    let rig = Rig::new();
    rig.autoscale(
        "web",
        1,
        json!({"metrics": [queue()], "scaleTargetRef": {"apiVersion": "example.test/v1", "kind": "Widget"}}),
    );
    rig.set_queue(30);
    let _running = start(rig.0.client(), &[]);
    let reports = async |text: &str| {
        sleep(PERIOD + MOMENT).await;
        assert!(rig.status("web").to_string().contains(text), "no {text} in {}", rig.status("web"));
    };
    reports("no matches for kind").await;
    assert!(rig.has_event("FailedGetScale") && rig.condition("web", "AbleToScale") == "False FailedGetScale");
    rig.0.add_to_discovery("example.test/v1", "widgets", "Widget", true);
    reports("not found").await;
    rig.0.create(WIDGETS, json!({"metadata": {"name": "web"}, "spec": {"replicas": 1}})).unwrap();
    reports("missing a selector").await;
    assert!(rig.has_event("SelectorRequired"));
    rig.0.patch(&format!("{WIDGETS}/web"), json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}})).unwrap();
    reports("ValidMetricFound").await;
    assert_eq!(rig.0.list(WIDGETS)[0]["spec"]["replicas"], 3);
}

#[tokio::test(start_paused = true)]
async fn autoscalers_that_share_a_pod_do_nothing_until_one_goes() {
    let rig = Rig::new();
    ["web", "other"].into_iter().for_each(|app| rig.autoscale(app, 1, json!({"metrics": [queue()]})));
    rig.0
        .patch(&format!("{DEPLOYMENTS}/other"), json!({"spec": {"selector": {"matchLabels": {"app": "web"}}}}))
        .unwrap();
    rig.add_pod("a", None, json!({}));
    let _running = start(rig.0.client(), &[]);
    sleep(MOMENT).await;
    rig.set_queue(30);
    sleep(PERIOD).await;
    assert_eq!((rig.replicas("web"), &*rig.condition("web", "ScalingActive")), (1, "False AmbiguousSelector"));
    rig.0.delete(&format!("{AUTOSCALERS}/other"), Value::Null).unwrap();
    sleep(PERIOD).await;
    assert_eq!([rig.replicas("web"), rig.replicas("other")], [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn what_hangs_delays_only_the_autoscalers_that_need_it() {
    let widget = json!({"apiVersion": "example.test/v1", "kind": "Widget"});
    for (method, path, spec, most) in [
        (Method::GET, "/apis/metrics.k8s.io", json!({"metrics": [cpu(50)]}), 2),
        (Method::GET, "/apis/example.test", json!({"metrics": [queue()], "scaleTargetRef": widget}), 2),
        (Method::PUT, "/hung-", json!({"metrics": [queue()]}), 30),
    ] {
        let (rig, hung) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
        rig.0.add_to_discovery("example.test/v1", "widgets", "Widget", true);
        (0..30).for_each(|number| rig.autoscale(&format!("hung-{number}"), 1, spec.clone()));
        rig.set_queue(30);
        let count = hung.clone();
        let client = rig.0.intercepted_client(Faults::default(), 0, move |request| {
            let hangs = request.method() == method && request.uri().path().contains(path);
            count.fetch_add(hangs.into(), Relaxed);
            if hangs { Interception::Hang } else { Interception::Pass }
        });
        let running = start(client, &["--concurrent-horizontal-pod-autoscaler-syncs=2"]);
        sleep(MOMENT).await;
        rig.autoscale("web", 1, json!({"metrics": [queue()]}));
        sleep(MOMENT).await;
        assert_eq!((rig.replicas("web"), hung.load(Relaxed)), (3, most), "{path}");
        running.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_decision_is_dropped_if_its_grounds_change_while_metrics_are_read() {
    let (deployment, autoscaler) = (format!("{DEPLOYMENTS}/web"), format!("{AUTOSCALERS}/web"));
    for (path, patch, expected) in [
        (format!("{deployment}/status"), json!({"status": {"readyReplicas": 1}}), 3),
        (deployment, json!({"spec": {"replicas": 0}}), 0),
        (autoscaler, json!({"spec": {"maxReplicas": 1}}), 1),
    ] {
        let rig = Rig::new();
        rig.autoscale("web", 1, json!({"metrics": [queue(), queue(), queue(), queue()]}));
        rig.set_queue(30);
        let cluster = rig.0.clone();
        let client =
            rig.0.intercepted_client(Faults { latency: MOMENT / 10, ..Faults::default() }, 0, move |request| {
                if request.uri().path() == QUEUE {
                    cluster.patch(&path, patch.clone()).unwrap();
                }
                Interception::Pass
            });
        let running = start(client, &[]);
        sleep(PERIOD - MOMENT).await;
        let mut versions =
            rig.0.history().into_iter().filter(|it| it.resource == "deployments.apps").filter_map(|it| it.new);
        assert_eq!(versions.any(|it| it["spec"]["replicas"] == 3), expected == 3);
        assert_eq!(rig.replicas("web"), expected);
        running.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn through_lag_and_lost_replies_policies_hold_and_new_leaders_skip_no_window() {
    let faults = Faults { watch_lag: 3 * MOMENT, latency: MOMENT / 5, failed_writes: 0.15, lost_replies: 0.15 };
    let (window, period) = (Duration::from_secs(120), Duration::from_secs(60));
    for seed in 0..12 {
        let (mut rng, rig) = (fastrand::Rng::with_seed(seed), Rig::new());
        let rules = json!({"policies": [{"type": "Pods", "value": 2, "periodSeconds": period.as_secs()}]});
        let behavior = json!({"scaleUp": rules, "scaleDown": {"stabilizationWindowSeconds": window.as_secs()}});
        rig.autoscale(
            "web",
            9,
            json!({"metrics": [queue()], "behavior": behavior, "minReplicas": 2, "maxReplicas": 20}),
        );
        let (mut elections, mut leader) = (Vec::new(), None::<Running>);
        for step in 0..25 {
            if step == 0 || rng.u8(..6) == 0 {
                leader.replace(start(rig.0.faulty_client(faults, seed + step), &[])).inspect(Running::abort);
                elections.push(tokio::time::Instant::now());
            }
            rig.set_queue(*rng.choice(&["0", "40", "120", "900", "900", "NaN"]).unwrap());
            sleep(rng.u32(1..150) * MOMENT).await;
        }
        rig.set_queue(150);
        sleep(100 * PERIOD).await;
        leader.inspect(Running::abort);
        assert_eq!((rig.replicas("web"), &rig.status("web")["desiredReplicas"]), (15, &json!(15)), "seed {seed}");

        let changes = rig.0.history().into_iter().filter(|change| change.resource == "deployments.apps");
        let replicas = |object: Option<Arc<Value>>| object?["spec"]["replicas"].as_i64();
        let rescales: Vec<_> = changes.filter_map(|it| Some((it.at, replicas(it.old)?, replicas(it.new)?))).collect();
        for &(at, from, to) in &rescales {
            let elected = *elections.iter().rfind(|elected| **elected <= at).unwrap();
            // A rescale at the edge of the period, or by an earlier leader, may or may not count.
            let earliest = (at + MOMENT).checked_sub(period).map_or(elected, |it| it.max(elected));
            let certain = rescales.iter().find(|it| it.0 >= earliest).unwrap();
            let starts = rescales.iter().filter(|it| it.0 + period + MOMENT > at && it.0 <= certain.0);
            let start = starts.map(|it| it.1).max().unwrap();
            assert!((2..=20).contains(&to), "seed {seed}");
            assert!(if to > from { to <= start + 2 } else { at >= elected + window }, "seed {seed}: {from} to {to}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shadow_agrees_with_a_live_controller() {
    let rig = Rig::new();
    let behavior = json!({"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 120}]}});
    rig.autoscale("web", 1, json!({"metrics": [queue()], "behavior": behavior}));
    let context = Context::new(rig.0.client()).for_controller(&WriteGate::shadow());
    let _shadow = tokio::spawn(options(&[]).unwrap().start(&context, Features::default()));
    sleep(5 * MOMENT).await;
    let _live = start(rig.0.client(), &[]);
    let count = |label: &str| {
        let (text, series) = (::metrics::encode(), format!(r#"{{controller="horizontal-pod-autoscaler",{label}}} "#));
        text.lines().find_map(|line| line.split_once(&series)?.1.parse::<u32>().ok()).unwrap()
    };
    for value in ["70", "NaN", "20", "40"] {
        rig.set_queue(value);
        for _ in 0..30 {
            sleep(PERIOD).await;
            assert_eq!([count(r#"state="overdue""#), count(r#"result="disagreed""#)], [0, 0], "at {value}");
        }
    }
    assert_eq!(rig.replicas("web"), 4);
    assert!(count(r#"result="agreed""#) >= 3);
}
