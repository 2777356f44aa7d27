//! A user who may list only nodes and pods gets an answer just where nothing else decides it.

use serde_json::json;
use testbed::objects::{self, Edit, config_map, node, pod};
use testbed::{Method, paths, until};

use super::dumps::files;
use super::rig::{Cluster, ask};

scenarios! {
    deciding_kinds_are_required,
}

async fn deciding_kinds_are_required(Cluster(plane): &Cluster) {
    let (api, pods) = (plane.api(), paths::pods(plane.api().create_namespace("unread").await));
    plane.grant("viewer", json!([{"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}])).await;
    until("the role applies", async || plane.api_as("viewer").request(Method::GET, &pods, None).await.is_success())
        .await;
    api.create_all(paths::NODES, [node("busy"), node("empty").spec(json!({"unschedulable": true}))]).await;
    let near = json!({"labelSelector": {}, "namespaceSelector": {"matchLabels": {"team": "a"}}, "topologyKey": "zone"});
    let specs = [
        ("plain", json!({})),
        ("stored", json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})),
        ("near", json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}})),
    ];
    api.create_all(&pods, specs.map(|(name, spec)| pod(name).spec(spec).spec(json!({"nodeName": "busy"})))).await;
    let manifests = files(&[("pod", vec![pod("new")])]);
    let apply = format!("what-if --apply {}", manifests.path().join("pod").display());

    for (line, lacking) in [
        ("explain pod plain", None),
        ("what-if --drain empty", None),
        ("what-if --drain busy", Some("poddisruptionbudgets")),
        ("explain pod stored", Some("persistentvolumeclaims")),
        ("explain pod near", Some("namespaces")),
        ("explain volume pvc/data", Some("persistentvolumeclaims")),
        ("explain volume disk", Some("volumeattachments")),
        ("explain delete pod/plain", Some("customresourcedefinitions")),
        (&apply, Some("limitranges")),
    ] {
        let done = ask(plane, "viewer", &format!("{line} -n unread"));
        let error = done.err.split_once("error:").map(|(_, error)| error);
        assert_eq!(done.code, if lacking.is_some() { 2 } else { 0 }, "{line}: {}", done.err);
        assert!(lacking.is_none_or(|kind| error.is_some_and(|error| error.contains(kind))), "{line}: {}", done.err);
    }

    let warnings = ask(plane, "viewer", "what-if --drain empty").json()["warnings"].to_string();
    for unknown in ["mutatingwebhookconfigurations", "validatingadmissionpolicies", "resourcequotas", "deployments"] {
        assert!(warnings.contains(unknown), "{warnings}");
    }
    assert!(!ask(plane, "reader", "what-if --drain empty").json()["warnings"].to_string().contains("may not list"));

    api.create(&paths::config_maps("unread"), config_map("root")).await;
    let versions = [objects::crd_version("v1", false, true)];
    api.create(paths::CRDS, objects::crd("unserved.test", "Widget", &["v1"]).spec(json!({"versions": versions}))).await;
    let done = ask(plane, "reader", "explain delete cm/root -n unread");
    assert_eq!((done.code, &done.json()["unread"]), (2, &json!(["widgets.unserved.test"])), "{}", done.err);
}
