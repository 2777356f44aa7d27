//! What each kind of metric asks for.

use super::*;

#[tokio::test(start_paused = true)]
async fn pods_without_a_usable_sample_damp_a_change_and_never_reverse_it() {
    let ready = |rig: &Rig, status, started, since| {
        let conditions = json!([{"type": "Ready", "status": status, "lastTransitionTime": rig.ago(since)}]);
        json!({"status": {"startTime": rig.ago(started), "conditions": conditions}})
    };
    let (initialization, delay) = (
        "--horizontal-pod-autoscaler-cpu-initialization-period=10s",
        "--horizontal-pod-autoscaler-initial-readiness-delay=1s",
    );
    // Of four replicas that should use 50m, two use `usage`, and the other two are as named.
    for (usage, others, flag, expected) in [
        ("55m", "alike", None, 4),
        ("55m", "alike", Some("--horizontal-pod-autoscaler-tolerance=0.05"), 5),
        ("75m", "alike", None, 6),
        ("10m", "alike", None, 1),
        ("150m", "without a sample", None, 6),
        ("150m", "absurd", None, 6),
        ("60m", "without a sample", None, 4),
        ("10m", "without a sample", None, 4),
        ("60m", "pending", None, 4),
        ("25m", "pending", None, 1),
        ("75m", "failed", None, 3),
        ("75m", "starting", None, 4),
        ("75m", "just ready", None, 4),
        ("75m", "just ready", Some(initialization), 6),
        ("75m", "never ready", None, 4),
        ("75m", "never ready", Some(delay), 6),
        ("75m", "once ready", None, 6),
    ] {
        let rig = Rig::new();
        let changes = match others {
            "pending" => json!({"status": {"phase": "Pending"}}),
            "failed" => json!({"status": {"phase": "Failed"}}),
            "starting" => ready(&rig, "False", 60, 60),
            "just ready" => ready(&rig, "True", 60, 10),
            "never ready" => ready(&rig, "False", 900, 890),
            "once ready" => ready(&rig, "False", 900, 100),
            _ => json!({}),
        };
        rig.autoscale("web", 4, json!({"metrics": [cpu(50)]}));
        for name in ["a", "b"] {
            rig.add_pod(name, Some(usage), json!({}));
            rig.add_pod(
                &format!("other-{name}"),
                Some(if others == "absurd" { "-1" } else { usage }).filter(|_| others != "without a sample"),
                changes.clone(),
            );
        }
        let flags: Vec<_> = flag.into_iter().chain([NO_WINDOW]).collect();
        assert_eq!(rig.sync_once(&flags).await, expected, "{usage}, the others {others}, {flag:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_source_is_read_from_its_api_and_reported() {
    const CUSTOM: &str = "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default";
    let (average, value) = (|it| json!({"averageValue": it}), |it| json!({"value": it}));
    let of = |name, value| json!({"describedObject": {"name": name}, "value": value});
    let rate = json!({"name": "rate"});
    let object = |api_version, kind| json!({"metric": rate, "describedObject": {"apiVersion": api_version, "kind": kind, "name": "web"}});
    let red = json!({"metric": {"name": "Queue", "selector": {"matchLabels": {"color": "red"}}}});
    let utilization = (json!({"averageUtilization": 40}), json!({"averageUtilization": 60, "averageValue": "60m"}));
    for (field, mut source, (mut target, current)) in [
        ("resource", json!({"name": "memory"}), (average("1500Ki"), average("2Mi"))),
        ("containerResource", json!({"name": "cpu", "container": "app"}), utilization),
        ("pods", json!({"metric": rate}), (average("1"), average("1500m"))),
        ("object", object("apps/v1", "Deployment"), (value("20"), value("30"))),
        ("object", object("v1", "Namespace"), (average("1k"), average("1500"))),
        ("external", red.clone(), (value("6"), value("9"))),
        ("external", red, (average("3"), average("4500m"))),
    ] {
        let rig = Rig::new();
        ["a", "b"].into_iter().for_each(|name| rig.add_pod(name, Some("60m"), json!({})));
        rig.0.add_to_discovery("custom.metrics.k8s.io/v1beta2", "pods/rate", "MetricValueList", true);
        for (resource, name, items) in [
            ("pods", "*", json!([of("a", "1"), of("b", "2"), of("unknown", "99")])),
            ("deployments.apps", "web", json!([of("web", "30")])),
            ("metrics", "rate", json!([of("default", "3k")])),
        ] {
            rig.0.create(&format!("{CUSTOM}/{resource}"), json!({"metadata": {"name": name}, "items": items})).unwrap();
        }
        for (color, value) in [("red", 4), ("red", 5), ("blue", 99)] {
            rig.0
                .create(QUEUE, json!({"metadata": {"generateName": "s", "labels": {"color": color}}, "value": value}))
                .unwrap();
        }
        let kind = field[..1].to_uppercase() + &field[1..];
        let mut status = json!({"type": kind, field: source});
        status[field]["current"] = current;
        target["type"] = if target["value"].is_null() { "AverageValue" } else { "Value" }.into();
        source["target"] = target;
        rig.autoscale("web", 2, json!({"metrics": [{"type": kind, field: source}]}));
        assert_eq!(rig.sync_once(&[]).await, 3, "{source}: {}", rig.status("web"));
        assert_eq!(rig.status("web")["currentMetrics"], json!([status]));
        assert!(rig.has_event("SuccessfulRescale"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_overload_that_makes_pods_unready_takes_no_replicas_away() {
    let rig = Rig::new();
    let metric = json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "Value", "value": "10"}}});
    rig.autoscale("web", 3, json!({"metrics": [metric]}));
    rig.add_pod("a", None, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
    rig.set_queue(20);
    assert_eq!(rig.sync_once(&[NO_WINDOW]).await, 3);
    assert_eq!(rig.condition("web", "ScalingActive"), "True ValidMetricFound");
}

#[tokio::test(start_paused = true)]
async fn a_failed_metric_lets_the_others_scale_up_but_not_down() {
    for (usage, replicas, condition) in
        [("100m", 4, "True ValidMetricFound"), ("1m", 2, "False FailedGetExternalMetric")]
    {
        let rig = Rig::new();
        rig.autoscale("web", 2, json!({"metrics": [queue(), cpu(50)]}));
        ["a", "b"].into_iter().for_each(|name| rig.add_pod(name, Some(usage), json!({})));
        assert_eq!(rig.sync_once(&[NO_WINDOW]).await, replicas);
        assert_eq!(rig.condition("web", "ScalingActive"), condition);
        assert_eq!(rig.status("web")["currentMetrics"][0], json!({"type": ""}));
        assert!(rig.has_event("FailedGetExternalMetric"));
    }
}

#[tokio::test(start_paused = true)]
async fn absurd_values_fail_their_metric_and_huge_ones_are_limited() {
    for value in ["NaN", "+Inf", "", "-1", "-9223372036854775808m", "9223372036854775807", "1e400"] {
        for (metric, reason) in [(queue(), "FailedGetExternalMetric"), (cpu(50), "FailedGetResourceMetric")] {
            let rig = Rig::new();
            rig.autoscale("web", 3, json!({"metrics": [metric], "maxReplicas": i32::MAX}));
            ["a", "b", "c"].into_iter().for_each(|name| rig.add_pod(name, Some(value), json!({})));
            rig.set_queue(value);
            let replicas = rig.sync_once(&[NO_WINDOW]).await;
            if value.starts_with(['1', '9']) {
                assert_eq!((replicas, &*rig.condition("web", "ScalingLimited")), (6, "True ScaleUpLimit"), "{value}");
            } else {
                assert_eq!(
                    (replicas, rig.condition("web", "ScalingActive")),
                    (3, format!("False {reason}")),
                    "{value}"
                );
                assert!(rig.has_event(reason) && rig.has_event("FailedComputeMetricsReplicas"), "{value}");
            }
        }
    }
}

/// kubernetes/kubernetes#140956
#[tokio::test(start_paused = true)]
async fn an_average_over_no_pods_is_not_a_division_by_zero() {
    for (value, replicas) in [("0", 1), ("25", 3)] {
        let rig = Rig::new();
        rig.autoscale("web", 2, json!({"metrics": [queue()]}));
        rig.0.patch(&format!("{DEPLOYMENTS}/web/status"), json!({"status": {"replicas": 0}})).unwrap();
        rig.set_queue(value);
        assert_eq!(rig.sync_once(&[NO_WINDOW]).await, replicas);
        assert_eq!(rig.status("web")["currentMetrics"][0]["external"]["current"], json!({"averageValue": value}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_request_fails_the_metric() {
    let rig = Rig::new();
    rig.autoscale("web", 1, json!({"metrics": [cpu(50)]}));
    rig.add_pod("a", Some("1"), json!({"spec": {"containers": [{"name": "app"}]}}));
    assert_eq!(rig.sync_once(&[]).await, 1);
    assert!(rig.status("web").to_string().contains("missing request for cpu in container app of Pod a"));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_lacks_the_container_fails_its_utilization() {
    let (rig, target) = (Rig::new(), json!({"type": "Utilization", "averageUtilization": 50}));
    let source = json!({"name": "cpu", "container": "app", "target": target});
    rig.autoscale("web", 2, json!({"metrics": [{"type": "ContainerResource", "containerResource": source}]}));
    rig.add_pod("a", Some("1m"), json!({}));
    rig.add_pod("b", None, json!({"spec": {"containers": [{"name": "renamed"}]}}));
    assert_eq!(rig.sync_once(&[NO_WINDOW]).await, 2);
    assert!(rig.status("web").to_string().contains("missing request for cpu in container app of Pod b"));
}
