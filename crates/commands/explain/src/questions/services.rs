use serde_json::{Value, json};
use testbed::objects::{Edit, object};

use super::objects::*;
use super::{json, snapshot};

fn service(name: &str, selector: Value, targets: Value) -> Value {
    let ports = targets.as_object().unwrap().iter().zip(80..);
    let ports = ports
        .map(|((name, target), port)| json!({"name": name, "port": port, "protocol": "TCP", "targetPort": target}));
    stored(object("v1", "Service", name)).spec(json!({"selector": selector, "ports": Value::from_iter(ports)}))
}

fn shop() -> Vec<Value> {
    let owner = workload("ReplicaSet", "web", 3);
    let ports = json!([{"name": "http", "containerPort": 8080, "protocol": "TCP"}]);
    let serving =
        |pod: Value| pod.label("tier", "front").spec(json!({"containers": [{"name": "app", "ports": ports}]}));
    let slice =
        stored(object("discovery.k8s.io/v1", "EndpointSlice", "db-1")).label("kubernetes.io/service-name", "db");
    let endpoints = json!([{"addresses": ["10.9.0.1"]}, {"addresses": ["10.9.0.2"], "conditions": {"ready": false}}]);
    let others = vec![
        serving(ready("web-a", &owner)),
        serving(unready("web-b", &owner, json!({"running": {}}))),
        serving(ready("web-c", &owner).on_node("gone")),
        ready("web-canary", &owner).label("tier", "canary"),
        ready("other", &workload("ReplicaSet", "other", 1)),
        service("web", json!({"app": "web", "tier": "front"}), json!({"http": "http"})),
        service("slip", json!({"app": "wbe"}), json!({"http": "http"})),
        service("ports", json!({"tier": "front"}), json!({"admin": "admin", "http": 8000})),
        service("db", json!(null), json!({"sql": 5432})),
        slice.with(json!({"ports": [{"name": "sql"}], "endpoints": endpoints})),
        service("alias", json!(null), json!({})).spec(json!({"type": "ExternalName", "externalName": "db.test"})),
    ];
    [nodes(), others].concat()
}

#[test]
fn services() {
    snapshot("services", &shop(), &["svc/web", "svc/slip", "service/ports", "svc/db", "svc/alias"]);
}

#[test]
fn the_controllers_settings_decide_which_pods_are_ready() {
    for (spec, ready) in [
        (json!({}), json!(["web-a"])),
        (json!({"publishNotReadyAddresses": true}), json!(["web-a", "web-b", "web-c"])),
        (json!({"ipFamilies": ["IPv6"]}), json!([])),
        (json!({"clusterIP": "None", "ports": null}), json!(["web-a"])),
    ] {
        let service = service("it", json!({"tier": "front"}), json!({"http": "http"})).spec(spec.clone());
        let answer = json(&[shop(), vec![service]].concat(), "svc/it");
        assert_eq!((&answer["ports"][0]["ready"], answer["served"] == true), (&ready, ready != json!([])), "{spec}");
    }
}
