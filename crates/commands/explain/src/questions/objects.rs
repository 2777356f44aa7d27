//! Objects as a cluster would have them at noon, in the default namespace.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, controller, name, object};

pub(super) const MORNING: &str = "2026-03-02T08:00:00Z";
pub(super) const JUST_NOW: &str = "2026-03-02T11:59:50Z";
const NOON: &str = "2026-03-02T12:00:00Z";

pub(super) fn stored(object: Value) -> Value {
    let uid = format!("{}-{}", objects::text(&object["kind"]), name(&object));
    object.with(json!({"metadata": {"namespace": "default", "uid": uid, "creationTimestamp": MORNING}}))
}

pub(super) fn status(object: Value, status: Value) -> Value {
    object.with(json!({"status": status}))
}

/// Two nodes of 4 CPUs, and a tainted one that has stopped reporting.
pub(super) fn nodes() -> Vec<Value> {
    let node = |name, ready| {
        let conditions = json!([{"type": "Ready", "status": ready, "lastHeartbeatTime": NOON}]);
        status(objects::node(name), json!({"conditions": conditions, "nodeInfo": {"kubeletVersion": "v1.34.0"}}))
    };
    let taints = json!({"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]});
    vec![node("a", "True"), node("b", "True"), node("dead", "Unknown").spec(taints)]
}

pub(super) fn workload(kind: &str, name: &str, replicas: u32) -> Value {
    stored(objects::deployment(name, replicas).with(json!({"kind": kind})))
}

pub(super) fn pending(name: &str, owner: &Value) -> Value {
    let labels = &owner["spec"]["template"]["metadata"]["labels"];
    let pod = stored(objects::pod(name)).owners([controller(owner)]).with(json!({"metadata": {"labels": labels}}));
    status(pod, json!({"phase": "Pending"}))
}

pub(super) fn ready_since(pod: Value, is_ready: &str, time: &str) -> Value {
    let conditions = json!([{"type": "Ready", "status": is_ready, "lastTransitionTime": time}]);
    status(pod, json!({"phase": "Running", "conditions": conditions, "podIPs": [{"ip": "10.0.0.1"}]}))
}

pub(super) fn ready(name: &str, owner: &Value) -> Value {
    ready_since(pending(name, owner).on_node("a"), "True", MORNING)
}

/// A pod whose container has been in this state for a moment.
pub(super) fn unready(name: &str, owner: &Value, state: Value) -> Value {
    let pod = ready_since(pending(name, owner).on_node("a"), "False", JUST_NOW);
    status(pod, json!({"containerStatuses": [{"name": "app", "state": state}]}))
}

pub(super) fn crashing(name: &str, owner: &Value) -> Value {
    let (state, last) =
        (json!({"waiting": {"reason": "CrashLoopBackOff"}}), json!({"exitCode": 137, "reason": "OOMKilled"}));
    let container = json!({"name": "app", "state": state, "lastState": {"terminated": last}, "restartCount": 5});
    status(unready(name, owner, json!({})), json!({"containerStatuses": [container]}))
}

pub(super) fn warning(about: &Value, reason: &str, message: &str, time: &str) -> Value {
    let event = stored(object("v1", "Event", &format!("{}.{reason}", name(about))));
    let about = json!({"uid": about["metadata"]["uid"]});
    event.with(json!({"type": "Warning", "involvedObject": about, "reason": reason, "message": message, "lastTimestamp": time}))
}

/// A Deployment that may add one pod and lose none.
pub(super) fn deployment(name: &str, replicas: u32) -> Value {
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    workload("Deployment", name, replicas).spec(json!({"strategy": strategy, "progressDeadlineSeconds": 600}))
}

/// The one named `new` has the Deployment's template.
pub(super) fn replica_set(deployment: &Value, suffix: &str, [replicas, pods, available]: [u32; 3]) -> Value {
    let set = workload("ReplicaSet", &format!("{}-{suffix}", name(deployment)), replicas);
    let mut template = deployment["spec"]["template"].clone().label("pod-template-hash", suffix);
    if suffix != "new" {
        template = template.annotation("release", suffix);
    }
    let set = set.spec(json!({"template": template, "selector": deployment["spec"]["selector"]}));
    status(set.owners([controller(deployment)]), json!({"replicas": pods, "availableReplicas": available}))
}

/// With its ReplicaSet and its pods, which `edit` may change.
pub(super) fn rolled_out(name: &str, replicas: u32, edit: impl Fn(Value) -> Value) -> Vec<Value> {
    let deployment = status(deployment(name, replicas), json!({"replicas": replicas}));
    let set = replica_set(&deployment, "new", [replicas; 3]);
    let pods = Vec::from_iter((0..replicas).map(|number| edit(ready(&format!("{name}-new-{number}"), &set))));
    [vec![deployment, set], pods].concat()
}
