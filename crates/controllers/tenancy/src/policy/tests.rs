//! The checker on a schema like a CRD's, and the controller on the simulated cluster.

use serde_json::Value;
use simulator::{Faults, Interception};

use super::*;
use crate::fixtures::{self, Network, seconds};

const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";

fn document() -> Value {
    let of = |kind: &str| json!({"type": kind});
    let to = |name: &str| json!({"allOf": [{"$ref": format!("#/components/schemas/{name}")}]});
    let spec = json!({
        "size": of("integer"), "on": of("boolean"), "namespace": of("string"), "a-b": of("string"),
        "parts": {"type": "array", "items": to("Part")},
        "labels": {"type": "object", "additionalProperties": of("string")},
        // kubernetes/kubernetes#135145.
        "anything": {"type": "object", "additionalProperties": true},
        "open": {"type": "object", "properties": {"n": of("integer")}, "x-kubernetes-preserve-unknown-fields": true},
        "port": {"x-kubernetes-int-or-string": true},
        "ring": to("Ring"), "missing": to("Missing"),
    });
    json!({"components": {"schemas": {
        "Widget": {
            "type": "object", "properties": {"spec": {"type": "object", "properties": spec}},
            "x-kubernetes-group-version-kind": [{"group": "example.test", "version": "v1", "kind": "Widget"}],
        },
        "Part": {"type": "object", "properties": {"image": of("string"), "inner": to("Part")}},
        "Ring": {"type": "array", "items": to("Ring")},
    }}})
}

fn spec(expressions: &[&str]) -> Value {
    let rule = json!({"apiGroups": ["example.test"], "apiVersions": ["v1"], "resources": ["widgets"]});
    json!({
        "matchConstraints": {"resourceRules": [rule]},
        "paramKind": {"apiVersion": "example.test/v1", "kind": "Widget"},
        "variables": [{"name": "parts", "expression": "object.spec.parts"}, {"name": "bad", "expression": "object.no"}],
        "validations": expressions.iter().map(|it| json!({"expression": it})).collect::<Value>(),
    })
}

fn cluster() -> simulator::Cluster {
    let cluster = fixtures::cluster();
    cluster.add_to_discovery("example.test/v1", "widgets", "Widget", true);
    cluster
}

async fn warnings(spec: Value) -> Vec<Value> {
    let spec = serde_json::from_value(spec).unwrap();
    let mut schemas = Schemas::needed_by(&spec, &cluster().client().discover().await.unwrap()).unwrap();
    schemas.documents.values_mut().for_each(|it| *it = serde_json::from_value(document()).unwrap());
    on_large_stack(move || schemas.warnings(&spec)).await.unwrap()
}

#[tokio::test]
async fn what_may_be_right_passes() {
    let expressions = [
        "object.spec.size < 5.5 && object.spec.on && oldObject.spec.size == params.spec.size + 1",
        "object.spec.parts.all(p, p.inner.inner.image.startsWith('a')) && size(object.spec.parts) > 0",
        "object.spec.labels.exists(k, object.spec.labels[k] == k) && 'a' in object.spec.labels",
        "object.spec.parts.all(i, object, i > 0 && object.image != '')",
        "object.spec.?parts[?0].image.orValue('') == object.spec.labels.any",
        "object.spec.anything.a.b > object.spec.open.other && object.spec.port in [1] && object.spec.missing.x",
        "object.spec.__namespace__ == object.spec.namespace + object.spec.a__dash__b",
        "object.metadata.name == request.name && oldObject != null && has(object.spec.ring)",
        "(object.spec.on ? object.spec.parts : []).map(p, p.image).exists_one(i, i.matches('a'))",
        "quantity(object.spec.labels.cpu).isLessThan(quantity('1')) && variables.bad.x",
    ];
    assert!(on_large_stack(move || expressions.iter().all(|it| checker::parse(it).is_some())).await.unwrap());
    assert_eq!(warnings(spec(&expressions)).await, [Value::Null; 0]);
}

#[tokio::test]
async fn what_is_certainly_wrong_is_reported() {
    let cases = [
        ("object.spec.sise < 5", "undefined field 'sise'"),
        ("has(params.spec.sise)", "undefined field 'sise'"),
        ("object.spec.size < 'five'", "'_<_' applied to '(int, string)'"),
        ("object.spec.open.n == 'five'", "'_==_' applied to '(int, string)'"),
        ("object.spec.size && true", "'_&&_' applied to '(int, bool)'"),
        ("'a' + object.spec.size == ''", "'_+_' applied to '(string, int)'"),
        ("object.spec.size in ['a']", "applied to '(int, list(string))'"),
        ("object.spec.parts.image == ''", "type 'list(object)' does not support field selection"),
        ("object.spec.size.all(n, true)", "type 'int' cannot be range"),
        ("object.spec.size.startsWith('1')", "'startsWith' applied to '(int, string)'"),
        ("variables.parts.filter(p, true).all(p, p.imag == '')", "undefined field 'imag'"),
        ("object.spec.parts.exists(i, p, p.imag == '')", "undefined field 'imag'"),
        ("object.?spec.?sise.hasValue()", "undefined field 'sise'"),
    ];
    let warnings = warnings(spec(&cases.map(|case| case.0))).await;
    for (index, (expression, expected)) in cases.into_iter().enumerate() {
        let warning = warnings[index]["warning"].as_str().unwrap();
        assert_eq!(warnings[index]["fieldRef"], format!("spec.validations[{index}].expression"), "{expression}");
        assert!(warning.starts_with("example.test/v1, Kind=Widget: ") && warning.contains(expected), "{warning}");
    }
}

#[tokio::test]
async fn extreme_expressions_affect_only_themselves() {
    let extremes = [
        format!("{}true{}", "(".repeat(5000), ")".repeat(5000)),
        format!("object{}", ".spec".repeat(2000)),
        format!("0{}", "+1".repeat(5000)),
        format!("object.spec.ring{}", "[0]".repeat(50)),
        "object.no ||".repeat(1000) + "true",
        "object.spec.(".into(),
    ];
    let mut spec = spec(&extremes.iter().map(String::as_str).chain(["variables.v40 == 1"; 60]).collect::<Vec<_>>());
    let doubling =
        |n| json!({"name": format!("v{n}"), "expression": format!("{{variables.v{0}: variables.v{0}}}", n - 1)});
    spec["variables"] = (1..=40).map(doubling).collect();
    let warnings = warnings(spec).await;
    assert_eq!(warnings.len(), 50);
    assert!(warnings.iter().all(|it| it.to_string().len() < 1000));
}

#[tokio::test(start_paused = true)]
async fn each_generation_is_checked_once_when_its_schemas_can_be_asked_for() {
    let (cluster, network) = (cluster(), Network::default());
    network.inject("/openapi/v3/apis/example.test/v1", Interception::Refuse(503, "ServiceUnavailable"));
    let current = json!({"metadata": {"name": "current"}, "spec": spec(&[]), "status": {"observedGeneration": 1}});
    cluster.create(POLICIES, current).unwrap();
    cluster.create(POLICIES, json!({"metadata": {"name": "new"}, "spec": spec(&["true"])})).unwrap();
    let options = PolicyOptions { concurrent_validating_admission_policy_status_syncs: NonZeroUsize::MIN };
    tokio::spawn(options.start(&network.context(&cluster, Faults::default(), 0)));
    tokio::spawn(options.start(&fixtures::shadow(&cluster)));
    seconds(1).await;
    assert_eq!(cluster.history().len(), 2);
    network.heal();
    seconds(600).await;
    assert_eq!(cluster.get(&format!("{POLICIES}/new")).unwrap()["status"]["observedGeneration"], 1);
    assert_eq!(network.take().iter().filter(|request| request.starts_with("PATCH")).count(), 1);
    fixtures::assert_shadow_agreed(NAME);
}
