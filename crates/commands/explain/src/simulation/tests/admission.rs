//! What the API server refuses or changes.

use super::*;

/// Asserts why the one pod of a new Deployment is refused, or with "" that it is placed.
#[track_caller]
fn refuses(objects: &[Value], spec: Value, why: &str) -> Answer {
    let answer = apply(&[&nodes(&[4, 4])[..], objects].concat(), &[workload("Deployment", "web", 1).template(spec)]);
    answer.counts(usize::from(why.is_empty()), usize::from(!why.is_empty())).says("pending", why);
    answer
}

fn asking(resources: Value) -> Value {
    json!({"containers": [{"name": "app", "resources": resources}]})
}

#[test]
fn resources_are_validated() {
    for (resources, why) in [
        (json!({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}), "exceeds the limit"),
        (json!({"requests": {"hugepages-2Mi": "2Mi"}}), "needs a limit equal"),
        (json!({"limits": {"example.test/gpu": "500m"}}), "whole number"),
    ] {
        refuses(&[], asking(resources), why);
    }
}

#[test]
fn limit_ranges_bound_containers_and_pods() {
    for (item, why) in [
        (json!({"type": "Container", "min": {"cpu": "2"}}), "minimum of cpu per Container"),
        (json!({"type": "Container", "max": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "2"}}), ""),
        (json!({"type": "Container", "max": {"cpu": "3"}, "maxLimitRequestRatio": {"cpu": "2"}}), "ratio"),
        (json!({"type": "Pod", "max": {"cpu": "3"}}), "maximum limit of cpu per Pod"),
    ] {
        refuses(&[stored(object("v1", "LimitRange", "sizes")).spec(json!({"limits": [item]}))], json!({}), why);
    }
}

#[test]
fn a_quota_counts_what_its_status_says_or_else_what_the_dump_has() {
    let other = stored(pod("other")).on_node("a");
    let used = json!({"status": {"used": {"cpu": "1500m"}}});
    refuses(&[quota(json!({"cpu": "1100m"})), other.clone()], json!({}), "");
    refuses(&[quota(json!({"cpu": "1099m"})), other], json!({}), "used: cpu=100m");
    refuses(&[quota(json!({"cpu": "2"})).with(used)], json!({}), "used: cpu=1500m");
    refuses(&[quota(json!({"limits.memory": "1Gi"}))], json!({}), "must specify limits.memory");
    refuses(&[quota(json!({"pods": "0"})).spec(json!({"scopes": ["BestEffort"]}))], json!({}), "");
    refuses(&[quota(json!({"count/deployments.apps": "0"}))], json!({}), "count/deployments.apps");
    let set = workload("StatefulSet", "db", 3).spec(json!({"volumeClaimTemplates": [objects::claim("data")]}));
    let cluster = [nodes(&[4]), vec![quota(json!({"persistentvolumeclaims": "2"}))]].concat();
    apply(&cluster, &[set]).counts(2, 1).says("pending", "refuse its claim data-db-2");
}

#[test]
fn a_kind_that_the_dump_lacks_refuses_nothing() {
    for (field, api_version, kind) in [
        ("priorityClassName", "scheduling.k8s.io/v1", "PriorityClass"),
        ("runtimeClassName", "node.k8s.io/v1", "RuntimeClass"),
        ("serviceAccountName", "v1", "ServiceAccount"),
    ] {
        refuses(&[], json!({field: "wanted"}), "");
        let other = object(api_version, kind, "other");
        refuses(&[if api_version == "v1" { stored(other) } else { other }], json!({field: "wanted"}), "found");
    }
    refuses(&[], mounting("data"), "").says("warnings", "no PersistentVolumeClaims");
    refuses(&disk("data", "Retain")[..1], mounting("data"), "").says("warnings", "no PersistentVolumes");
    refuses(&disk("other", "Retain"), mounting("data"), "not found");
}

#[test]
fn a_running_pod_shows_the_value_of_its_priority_class() {
    let important = json!({"priorityClassName": "important"});
    let example = stored(pod("example")).spec(important.clone()).spec(json!({"priority": 9})).on_node("a");
    let cluster = [nodes(&[2]), running(&workload("ReplicaSet", "low", 1), "a"), vec![example]].concat();
    let answer = apply(&cluster, &[workload("Deployment", "web", 1).template(important)]);
    assert_eq!(answer.counts(1, 1).column("preempted", "pod"), ["default/low-0"]);
}

#[test]
fn a_namespace_shapes_its_pods() {
    let namespace = || object("v1", "Namespace", "default");
    let enforcing = |level| [namespace().label("pod-security.kubernetes.io/enforce", level)];
    refuses(&enforcing("baseline"), json!({}), "");
    refuses(&enforcing("baseline"), json!({"hostPID": true}), "host namespaces");
    let probing = json!({"name": "app", "startupProbe": {"tcpSocket": {"host": "db.test", "port": 1}}});
    refuses(&enforcing("baseline"), json!({"containers": [probing]}), "probe or lifecycle host");
    refuses(&enforcing("restricted"), json!({}), "runAsNonRoot != true");
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let hardened = json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{"name": "app", "securityContext": context}],
    });
    refuses(&enforcing("restricted"), hardened, "");

    let confined = [namespace().annotation("scheduler.alpha.kubernetes.io/node-selector", &format!("{ZONE}=b"))];
    assert_eq!(refuses(&confined, json!({}), "").says("warnings", "PodNodeSelector").column("placed", "node"), ["b"]);
    refuses(&confined, json!({"nodeSelector": {ZONE: "a"}}), "disagree");

    let elsewhere = workload("Deployment", "web", 1).with(json!({"metadata": {"namespace": "shop"}}));
    let cluster = [nodes(&[4]), vec![namespace()]].concat();
    apply(&cluster, std::slice::from_ref(&elsewhere)).counts(0, 1).says("pending", "not found");
    apply(&cluster, &[elsewhere, object("v1", "Namespace", "shop")]).counts(1, 0);
}
