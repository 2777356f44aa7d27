//! Verbs, and the errors that tell their outcomes apart.

use std::time::Duration;

use client::{Client, Config, DeleteOptions, ErrorKind, Patch, Path, Rate};
use model::{Format, Meta, Record};
use serde_json::{Value, json};
use testbed::{ControlPlane, Fault, When, objects, paths, until};

use super::rig::{client_for, config_maps, proxied};

scenarios! {
    refusals_are_told_apart,
    patches_and_pages,
    lists_and_unanswered_requests_are_timed,
    a_request_is_repeated_only_where_that_is_safe,
    a_rate_spaces_requests_but_not_those_of_another_budget,
    discovery_reports_a_dead_group_beside_the_rest,
}

async fn refusals_are_told_apart(plane: &ControlPlane) {
    let (proxy, client) = proxied(plane).await;
    let maps = config_maps(plane.api().create_namespace("refusals").await);
    let (map, object) = (maps.clone().name("a"), objects::config_map("a"));
    let created = client.create(&maps, &object).record::<Meta>().await.unwrap();
    let guard = DeleteOptions::default().uid(&created.record.uid);
    let nobody = client_for(&plane.kubeconfig_for("nobody")).await;

    for (call, expected) in [
        (client.create(&maps, &object), ErrorKind::AlreadyExists),
        (client.get(&maps.clone().name("b?watch=1 #é")), ErrorKind::NotFound),
        (client.get(&Path::new("", "v1", "nonesuch").name("a")), ErrorKind::UnknownPath),
        (client.get(&Path::new("none.test", "v1", "things").name("a")), ErrorKind::UnknownPath),
        (client.create(&config_maps("missing"), &object), ErrorKind::UnknownPath),
        (client.create(&maps, &objects::config_map("No Good")), ErrorKind::Invalid),
        (client.delete(&map, &guard.clone().uid("other")), ErrorKind::Conflict),
        (client.delete(&map, &guard.clone().resource_version("1")), ErrorKind::Conflict),
        (client.request(client::Method::PATCH, &map).body("text/plain", "x"), ErrorKind::UnsupportedMediaType),
        (nobody.get(&map), ErrorKind::Forbidden),
    ] {
        let error = call.discard().await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_happened()), (expected, false), "{error}");
    }
    let forbidden = nobody.get(&maps).json::<Value>().await.unwrap_err().to_string();
    assert!(
        forbidden.contains(plane.url()) && forbidden.contains(r#"cannot list resource "configmaps""#),
        "{forbidden}"
    );

    let sent = proxy.count(&When::any("*"));
    for name in ["", ".", "..", "a/..", "%61"] {
        let error = client.delete(&maps.clone().name(name), &DeleteOptions::default()).discard().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidName);
    }
    assert_eq!(proxy.count(&When::any("*")), sent);

    client.delete(&map, &guard.resource_version(&created.resource_version)).discard().await.unwrap();
    assert!(client.get(&map).json::<Value>().await.unwrap_err().is_not_found());
}

async fn lists_and_unanswered_requests_are_timed(plane: &ControlPlane) {
    let ((proxy, client), maps) = (proxied(plane).await, config_maps("default"));
    drop(client.get(&maps).items(Format::Metadata).await.unwrap());
    proxy.inject(When::get("*"), Fault::LoseRequest);
    client.get(&maps).discard().await.unwrap_err();
    let host = proxy.url().trim_start_matches("https://");
    let timed = format!("rest_client_request_duration_seconds_count{{verb=\"GET\",host=\"{host}\"}} 2\n");
    assert!(metrics::encode().contains(&timed));
}

async fn patches_and_pages(plane: &ControlPlane) {
    let (api, client) = (plane.api(), client_for(plane.kubeconfig()).await);
    let maps = config_maps(api.create_namespace("patches").await);
    for name in ["a", "b", "c"] {
        client.create(&maps, &objects::config_map(name)).discard().await.unwrap();
    }
    let map = maps.clone().name("a");
    for (how, patch, expected) in [
        (Patch::Merge, json!({"metadata": {"finalizers": ["x.test/1"]}}), 1),
        (Patch::Strategic, json!({"metadata": {"finalizers": ["x.test/2"]}}), 2),
        (Patch::Json, json!([{"op": "remove", "path": "/metadata/finalizers"}]), 0),
    ] {
        assert_eq!(client.patch(&map, how, &patch).record::<Meta>().await.unwrap().record.finalizers.len(), expected);
    }
    let mut whole: Value = client.get(&map).json().await.unwrap();
    whole["data"] = json!({"big": "x".repeat(900_000)});
    let updated: Value = client.update(&map, &whole).json().await.unwrap();
    assert!(updated["data"] == whole["data"], "a reply of many chunks came back changed");

    for format in [Format::Protobuf, Format::Json, Format::Metadata] {
        let (mut names, mut token) = (Vec::new(), String::new());
        while names.is_empty() || !token.is_empty() {
            let mut page = client.get(&maps).query("limit", 2).query("continue", &token).items(format).await.unwrap();
            while let Some(item) = page.next().await.unwrap() {
                names.push(Meta::decode(page.encoding(), &item).unwrap().record.name);
            }
            token.clone_from(&page.list_meta().continue_token);
        }
        assert_eq!(names, ["a", "b", "c"]);
    }
}

async fn a_request_is_repeated_only_where_that_is_safe(plane: &ControlPlane) {
    let (proxy, client) = proxied(plane).await;
    let maps = config_maps(plane.api().create_namespace("retries").await);
    let create = |name| client.create(&maps, &objects::config_map(name));
    let creating = |name| When::post("*/configmaps").body(name);

    proxy.inject(creating("throttled").times(1), Fault::Status(429));
    create("throttled").discard().await.unwrap();
    let tries = proxy.seen(&creating("throttled"));
    assert!(tries.len() == 2 && tries[1].at - tries[0].at >= Duration::from_secs(1), "Retry-After was not honoured");

    for (name, fault, expected) in
        [("lost", Fault::LoseReply, ErrorKind::NoAnswer), ("broken", Fault::ReplaceReply(504), ErrorKind::Server)]
    {
        proxy.inject(creating(name), fault);
        let error = create(name).discard().await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_happened(), proxy.count(&creating(name))), (expected, true, 1));
        assert!(plane.api().exists(&paths::config_map("retries", name)).await);
    }

    let later = |code| Fault::Answer(code, json!({"message": "later", "details": {"retryAfterSeconds": 1}}));
    proxy.inject(When::get("*/throttled").times(1), later(500));
    client.get(&maps.clone().name("throttled")).discard().await.unwrap();
    for (name, code, is_repeated) in [("unavailable", 503, true), ("timed-out", 504, false)] {
        proxy.inject(creating(name).times(1), later(code));
        assert_eq!(create(name).discard().await.is_ok(), is_repeated);
    }

    proxy.inject(creating("slow"), Fault::Hold);
    let error = create("slow").timeout(Duration::from_millis(50)).discard().await.unwrap_err();
    assert!(error.kind() == ErrorKind::NoAnswer && error.to_string().contains(proxy.url()), "{error}");
}

async fn a_rate_spaces_requests_but_not_those_of_another_budget(plane: &ControlPlane) {
    let config = Config::load(Some(plane.kubeconfig()), None).unwrap();
    let client = Client::new(&config, Rate::new(0.001, 2)).await.unwrap();
    let version = |client: &Client| client.get(&Path::fixed("/version")).json::<Value>();
    tokio::try_join!(version(&client), version(&client)).unwrap();
    let third = tokio::spawn(version(&client));
    let other = client.with_own_budget();
    version(&other).await.and(version(&other).await).unwrap();
    assert!(!third.is_finished());
}

async fn discovery_reports_a_dead_group_beside_the_rest(plane: &ControlPlane) {
    let (api, client) = (plane.api(), client_for(plane.kubeconfig()).await);
    api.create_crd(objects::crd("found.test", "Gadget", &["v1", "v2"])).await;
    let spec = json!({
        "group": "dead.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "missing"},
    });
    // The Service does not exist, so the server has no address to try.
    api.create(
        "/apis/apiregistration.k8s.io/v1/apiservices",
        json!({"metadata": {"name": "v1.dead.test"}, "spec": spec}),
    )
    .await;
    let discovery = until("discovery shows both groups", async || {
        let discovery = client.discover().await.unwrap();
        (discovery.group_failed("dead.test") && discovery.versions("found.test", "gadgets").count() == 2)
            .then_some(discovery)
    })
    .await;
    assert_eq!(discovery.by_kind("found.test", "Gadget").unwrap().api_version(), "found.test/v2");
    let pods = discovery.by_kind("", "Pod").unwrap();
    assert!(pods.namespaced && pods.supports(&["list", "watch", "delete"]) && pods.short_names[0] == "po");
    assert!(client.serves("found.test", "v1", "gadgets").await.unwrap());
    assert!(!client.serves("found.test", "v3", "gadgets").await.unwrap());
    assert!(client.serves("dead.test", "v1", "things").await.is_err());
}
