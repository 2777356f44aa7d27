use serde_json::{Value, json};
use testbed::objects::{Edit, container, object};

use super::objects::*;
use super::{json, snapshot};

fn cpu(field: &str, percent: u32) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", field: {"averageUtilization": percent}}})
}

fn queue(field: &str, average: &str) -> Value {
    json!({"type": "External", "external": {"metric": {"name": "queue"}, field: {"averageValue": average}}})
}

/// It aims for 50% of CPU, with 2 to 6 replicas of the Deployment of its name.
fn autoscaler(name: &str, percent: u32) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 6, "metrics": [cpu("target", 50)]});
    let able = json!([{"type": "AbleToScale", "status": "True", "reason": "ReadyForNewScale"}]);
    let autoscaler = stored(object("autoscaling/v2", "HorizontalPodAutoscaler", name)).spec(spec);
    status(autoscaler, json!({"currentMetrics": [cpu("current", percent)], "conditions": able}))
}

#[test]
fn autoscalers() {
    let blind = json!({"type": "ScalingActive", "status": "False", "message": "no metrics are served"});
    let blind = status(autoscaler("blind", 0), json!({"currentMetrics": [{"type": ""}], "conditions": [blind]}));
    let rival = autoscaler("rival", 50).spec(json!({"scaleTargetRef": {"name": "blind"}}));
    let bare = || json!([container("app", json!({"cpu": "1"})), {"name": "proxy"}, {"name": "shipper"}]);
    let held = json!([{"type": "AbleToScale", "status": "True", "reason": "ScaleDownStabilized"}]);
    let calming = status(autoscaler("calming", 10), json!({"conditions": held, "desiredReplicas": 4}));
    let dump = [
        nodes(),
        vec![autoscaler("full", 100), blind, rival, calming, autoscaler("lost", 50), autoscaler("off", 50)],
        rolled_out("full", 6, |pod| pod),
        rolled_out("blind", 2, |pod| pod.spec(json!({"containers": bare()}))),
        rolled_out("calming", 4, |pod| pod),
        rolled_out("off", 0, |pod| pod),
    ];
    snapshot("autoscalers", &dump.concat(), &["hpa/full", "hpa/blind", "hpa/calming", "hpa/lost", "hpa/off"]);
}

#[test]
fn the_controllers_arithmetic_gives_the_replicas() {
    let both = json!({"metrics": [cpu("target", 50), queue("target", "10")]});
    let frozen = json!({"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}});
    let custom = json!({"scaleTargetRef": {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}});
    for (spec, current, flags, expected) in [
        (json!({}), json!([cpu("current", 54)]), "", json!([3, 3, true])),
        (json!({}), json!([cpu("current", 54)]), " --horizontal-pod-autoscaler-tolerance=0.01", json!([4, 4, true])),
        (json!({}), json!([cpu("current", 5)]), "", json!([1, 2, true])),
        (json!({"maxReplicas": 2}), json!([]), "", json!([null, 2, true])),
        (json!({"maxReplicas": 20}), json!([cpu("current", 200)]), "", json!([12, 6, true])),
        (frozen, json!([cpu("current", 100)]), "", json!([6, 3, false])),
        (both.clone(), json!([cpu("current", 50), queue("current", "15")]), "", json!([5, 5, true])),
        (both.clone(), json!([{}, queue("current", "15")]), "", json!([5, 5, true])),
        (both, json!([{}, queue("current", "1")]), "", json!([null, null, true])),
        (custom, json!([cpu("current", 75)]), "", json!([5, 5, true])),
    ] {
        let autoscaler =
            status(autoscaler("web", 0).spec(spec.clone()), json!({"currentMetrics": current, "currentReplicas": 3}));
        let answer =
            json(&[nodes(), rolled_out("web", 3, |pod| pod), vec![autoscaler]].concat(), &format!("hpa/web{flags}"));
        assert_eq!(json!([answer["recommended"], answer["desired"], answer["canScale"]]), expected, "{spec} {current}");
    }
}
