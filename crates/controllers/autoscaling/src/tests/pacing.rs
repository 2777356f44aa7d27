//! Periods, bounds, stabilization and policies.

use super::*;

/// The replicas of `web` after each of the next periods.
async fn steps<const N: usize>(rig: &Rig) -> [i64; N] {
    let mut steps = [0; N];
    for step in &mut steps {
        sleep(MOMENT).await;
        *step = rig.replicas("web");
        sleep(PERIOD - MOMENT).await;
    }
    steps
}

#[tokio::test(start_paused = true)]
async fn each_step_keeps_to_the_behavior() {
    let policies = json!([{"type": "Pods", "value": 3, "periodSeconds": 30}, {"type": "Percent", "value": 50, "periodSeconds": 15}]);
    let both = |rules: Value| json!({"scaleUp": rules, "scaleDown": rules});
    let selecting = |policy| both(json!({"policies": policies, "selectPolicy": policy}));
    for (behavior, from, to, expected, limit) in [
        (Value::Null, 1, 500, [4, 8, 16, 32], "True ScaleUpLimit"),
        (Value::Null, 60, 500, [100; 4], "True TooManyReplicas"),
        (Value::Null, 60, 0, [1; 4], "True TooFewReplicas"),
        (Value::Null, i32::MAX, 7, [100, 7, 7, 7], "False DesiredWithinRange"),
        (selecting("Max"), 2, 90, [5, 8, 12, 18], "True ScaleUpLimit"),
        (selecting("Min"), 2, 90, [3, 5, 6, 8], "True ScaleUpLimit"),
        (selecting("Max"), 41, 1, [20, 10, 5, 2], "True ScaleDownLimit"),
        (selecting("Min"), 41, 1, [38, 38, 35, 35], "True ScaleDownLimit"),
        (selecting("Disabled"), 5, 9, [5; 4], "True ScaleUpLimit"),
        (both(json!({"stabilizationWindowSeconds": 40})), 5, 9, [5, 5, 5, 9], "False DesiredWithinRange"),
        (both(json!({"stabilizationWindowSeconds": 20})), 9, 5, [9, 9, 5, 5], "False DesiredWithinRange"),
        (json!({"scaleUp": {"tolerance": "1"}}), 5, 9, [5; 4], "False DesiredWithinRange"),
    ] {
        let rig = Rig::new();
        rig.autoscale("web", from, json!({"metrics": [queue()], "behavior": behavior}));
        rig.set_queue(10 * to);
        let running = start(rig.0.client(), &[NO_WINDOW]);
        assert_eq!(steps(&rig).await, expected, "from {from} to {to} with {behavior}");
        assert_eq!(rig.condition("web", "ScalingLimited"), limit, "from {from} to {to} with {behavior}");
        running.abort();
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_skips_no_window() {
    let rig = Rig::new();
    rig.autoscale("web", 9, json!({"metrics": [queue()]}));
    rig.set_queue(20);
    let _running = start(rig.0.client(), &[]);
    sleep(19 * PERIOD + MOMENT).await;
    assert_eq!((rig.replicas("web"), &*rig.condition("web", "AbleToScale")), (9, "True ScaleDownStabilized"));
    sleep(PERIOD).await;
    assert_eq!((rig.replicas("web"), &*rig.condition("web", "AbleToScale")), (2, "True SucceededRescale"));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_counts_the_rescale_that_the_status_reports() {
    let rig = Rig::new();
    let behavior = json!({"scaleUp": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 600}]}});
    rig.autoscale("web", 1, json!({"metrics": [queue()], "behavior": behavior}));
    rig.set_queue(90);
    assert_eq!([rig.sync_once(&[]).await, rig.sync_once(&[]).await], [2, 2]);
}

#[tokio::test(start_paused = true)]
async fn metrics_are_read_once_a_period_and_a_settled_status_is_not_written() {
    let rig = Rig::new();
    rig.autoscale("web", 1, json!({"metrics": [queue()]}));
    rig.0.patch(&format!("{AUTOSCALERS}/web/status"), json!({"status": {"fromTheFuture": 1}})).unwrap();
    rig.set_queue(80);
    let _running = start(rig.0.client(), &["--horizontal-pod-autoscaler-sync-period=1m"]);
    assert_eq!(steps(&rig).await, [4, 4, 4, 4, 8]);
    sleep(10 * PERIOD).await;
    let writes = rig.0.history().len();
    sleep(100 * PERIOD).await;
    assert_eq!((rig.0.history().len(), &rig.status("web")["fromTheFuture"]), (writes, &json!(1)));
    rig.respecify("web", json!({"minReplicas": 12}));
    assert_eq!(steps(&rig).await, [12]);
}

#[tokio::test(start_paused = true)]
async fn a_target_at_zero_stays_there_unless_the_minimum_is_zero() {
    for (min, replicas, condition) in [(1, 0, "False ScalingDisabled"), (0, 3, "True ValidMetricFound")] {
        let rig = Rig::new();
        rig.autoscale("web", 0, json!({"metrics": [queue()], "minReplicas": min}));
        rig.set_queue(30);
        assert_eq!((rig.sync_once(&[]).await, &*rig.condition("web", "ScalingActive")), (replicas, condition));
    }
}

#[tokio::test(start_paused = true)]
async fn the_observed_generation_is_reported_from_1_37() {
    let rig = Rig::new();
    rig.autoscale("web", 1, json!({"metrics": [queue()]}));
    rig.set_queue(10);
    for (minor, expected) in [(37, json!(2)), (36, Value::Null)] {
        let running = start_with(Features::of(model::Release(1, minor)), rig.0.client(), &[]);
        sleep(MOMENT).await;
        running.abort();
        let status = rig.status("web");
        assert_eq!([&status["observedGeneration"], &status["conditions"][0]["observedGeneration"]], [&expected; 2]);
    }
}

#[test]
fn senseless_flags_are_refused() {
    for flag in ["sync-period=0s", "tolerance=-1", "tolerance=NaN", "downscale-stabilization=5"] {
        assert!(options(&[&format!("--horizontal-pod-autoscaler-{flag}")]).is_err(), "{flag}");
    }
}
