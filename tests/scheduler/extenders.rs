//! Filtering, scoring, preempting and binding through extenders, well behaved or not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use testbed::objects::{self, Edit, items, node, text};
use testbed::{Authority, When, holds, paths, until};

use super::mock_extender::{Answer, MockExtender, demanding_certificates};
use super::preemption::{occupy, ranked};
use super::scene::{Scene, pod};

scenarios! {
    filters_chain_and_scores_add_up,
    refusals_are_explained_and_managed_resources_respected,
    whole_nodes_are_scored_by_their_real_load => "scores them as empty (kubernetes/kubernetes#141781)",
    an_extender_chooses_victims,
    an_extender_names_victims_for_what_only_it_counts => "offers it no node without victims before 1.38",
    a_refused_pod_wakes_for_annotations => "makes other numbers of calls",
    an_extender_binds,
    a_binding_that_a_gateway_gave_up_on_keeps_its_room => "frees the room at once",
    certificates_are_verified_as_configured,
    a_broken_extender_fails_only_the_pod_concerned => "waits for it, reads any size of reply and words errors differently",
}

const GPU: &str = "example.test/gpu";

fn by_name(extender: &MockExtender, verbs: Value) -> Value {
    json!({"urlPrefix": extender.url, "nodeCacheCapable": true, "httpTimeout": "1m"}).with(verbs)
}

fn sorted(names: &Value) -> Vec<&str> {
    let mut names: Vec<_> = items(names).iter().map(text).collect();
    names.sort_unstable();
    names
}

fn accept_all(request: &Value) -> Answer {
    Answer::Json(json!({"NodeNames": request["NodeNames"]}))
}

async fn filters_chain_and_scores_add_up(scene: &Scene) {
    for name in ["a", "b", "c", "d"] {
        scene.add_node(node(name)).await;
    }
    scene.add_pod(pod("load", "2").on_node("c")).await;
    scene.add_pod(pod("p", "1").annotation("example.test/hint", "unread by any plugin")).await;
    let extender = MockExtender::start(None, |verb, request| match verb {
        "strict" => Answer::Json(json!({"nodenames": ["b", "c", "d"]})),
        "optional" => Answer::Json(json!({"NodeNames": ["b", "c"]})),
        "likes-b" => Answer::Json(json!([{"Host": "b", "Score": 10}, {"Host": "unknown", "Score": 10}])),
        "likes-c" => Answer::Json(json!([{"host": "c", "score": 4}])),
        _ => Answer::Raw(500, request.to_string()),
    })
    .await;
    let proxy = scene.proxy().await;
    let _scheduler = scene.scheduler_with(json!({"clientConnection": {"kubeconfig": proxy.kubeconfig()}, "extenders": [
        by_name(&extender, json!({"filterVerb": "broken", "prioritizeVerb": "broken", "weight": 1, "ignorable": true})),
        by_name(&extender, json!({"filterVerb": "optional", "prioritizeVerb": "likes-b", "weight": 1, "ignorable": true})),
        by_name(&extender, json!({"filterVerb": "strict", "prioritizeVerb": "likes-c", "weight": 5})),
    ]}));
    assert_eq!(scene.bound("p").await, "c");

    let first = &extender.asked("strict")[0];
    assert_eq!(first["Pod"]["metadata"]["annotations"]["example.test/hint"], "unread by any plugin");
    assert_eq!((sorted(&first["NodeNames"]), &first["Nodes"]), (vec!["a", "b", "c", "d"], &Value::Null));
    assert_eq!(sorted(&extender.asked("optional")[0]["NodeNames"]), ["b", "c", "d"]);
    assert_eq!(sorted(&extender.asked("likes-c")[0]["NodeNames"]), ["b", "c"]);
    // Nothing here needs whole nodes, which would be read as JSON.
    for read in proxy.until_seen(&When::any("*/nodes"), 1).await {
        assert!(read.header("accept").is_some_and(|accept| accept.contains("protobuf")), "{read:?}");
    }
}

async fn refusals_are_explained_and_managed_resources_respected(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_node(node("b")).await;
    scene.add_pod(pod("plain", "1")).await;
    scene.add_pod(objects::pod("trainer").requests(json!({GPU: "1"}))).await;
    let extender = MockExtender::start(None, |_, request| match items(&request["NodeNames"]).len() {
        2 => Answer::Json(
            json!({"FailedNodes": {"a": "busy", "b": "busy"}, "FailedAndUnresolvableNodes": {"b": "no GPU"}}),
        ),
        _ => Answer::Json(json!({"NodeNames": ["c"]})),
    })
    .await;
    let managed = json!({"filterVerb": "filter", "managedResources": [{"name": GPU, "ignoredByScheduler": true}]});
    let _scheduler = scene.scheduler_with(json!({"extenders": [by_name(&extender, managed)]}));
    scene.bound("plain").await;
    assert_eq!(
        scene.refused("trainer", "busy").await["message"],
        "0/2 nodes are available: 1 busy, 1 no GPU. no new claims to deallocate, preemption: 0/2 nodes are available: \
         1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling."
    );
    scene.add_node(node("c")).await;
    assert_eq!(scene.bound("trainer").await, "c");
    assert!(extender.asked("filter").iter().all(|request| objects::name(&request["Pod"]) == "trainer"));
}

async fn whole_nodes_are_scored_by_their_real_load(scene: &Scene) {
    // Were both empty, the larger would win.
    scene.add_node(node("busy").capacity(json!({"cpu": "8"})).annotation("example.test/rack", "7")).await;
    scene.add_node(node("idle").annotation("example.test/rack", "7")).await;
    scene.add_pod(pod("load", "6").on_node("busy")).await;
    scene.add_pod(pod("p", "1")).await;
    let extender = MockExtender::start(None, |_, request| Answer::Json(json!({"Nodes": request["Nodes"]}))).await;
    let _scheduler = scene.scheduler_with(json!({"extenders": [{"urlPrefix": extender.url, "filterVerb": "filter"}]}));
    assert_eq!(scene.bound("p").await, "idle");
    let request = &extender.asked("filter")[0];
    let racks =
        items(&request["Nodes"]["items"]).iter().map(|node| &node["metadata"]["annotations"]["example.test/rack"]);
    assert_eq!((racks.map(text).collect::<Vec<_>>(), &request["NodeNames"]), (vec!["7", "7"], &Value::Null));
}

async fn an_extender_chooses_victims(scene: &Scene) {
    let victims = [occupy(scene, "a", 1, json!({})).await, occupy(scene, "b", 10, json!({})).await];
    let extra = scene.add_pod(pod("extra", "100m").on_node("b")).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await).await;
    let chosen = json!({"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": objects::uid(&victims[1])}, {"UID": objects::uid(&extra)}]}}});
    let extender = MockExtender::start(None, move |_, _| Answer::Json(chosen.clone())).await;
    let _scheduler = scene.scheduler_with(json!({"extenders": [
        by_name(&extender, json!({"preemptVerb": "meta"})),
        {"urlPrefix": extender.url, "preemptVerb": "whole"},
    ]}));
    assert_eq!(scene.bound("urgent").await, "b");
    scene.api.until_gone(&scene.pod_path("extra")).await;
    assert!(scene.api.exists(&scene.pod_path("a")).await);

    let offered = |victim| json!({"Pods": [{"UID": objects::uid(victim)}], "NumPDBViolations": 0});
    let expected = json!({"a": offered(&victims[0]), "b": offered(&victims[1])});
    assert_eq!(extender.asked("meta")[0]["NodeNameToMetaVictims"], expected);
    let whole = &extender.asked("whole")[0]["NodeNameToVictims"];
    assert_eq!(items(&whole["b"]["Pods"]).iter().map(objects::name).collect::<Vec<_>>(), ["b", "extra"]);
    assert_eq!(whole["a"], Value::Null);
}

async fn an_extender_names_victims_for_what_only_it_counts(scene: &Scene) {
    scene.add_node(node("a")).await;
    let holder = scene.add_pod(pod("holder", "100m").on_node("a")).await;
    scene.add_pod(pod("bystander", "100m").on_node("a")).await;
    scene.add_pod(ranked(scene, "urgent", 1000).await.requests(json!({GPU: "1"}))).await;
    let chosen = json!({"NodeNameToMetaVictims": {"a": {"Pods": [{"UID": objects::uid(&holder)}]}}});
    let is_free = AtomicBool::new(false);
    let extender = MockExtender::start(None, move |verb, request| match verb {
        "filter" if is_free.load(Ordering::Relaxed) => accept_all(request),
        "filter" => Answer::Json(json!({"FailedNodes": {"a": "no free card"}})),
        "names" => {
            is_free.store(true, Ordering::Relaxed);
            Answer::Json(chosen.clone())
        }
        _ => Answer::Json(json!({"NodeNameToMetaVictims": request["NodeNameToMetaVictims"]})),
    })
    .await;
    let managed = json!([{"name": GPU, "ignoredByScheduler": true}]);
    let _scheduler = scene.scheduler_with(json!({"extenders": [
        by_name(&extender, json!({"preemptVerb": "echoes"})),
        by_name(&extender, json!({"filterVerb": "filter", "preemptVerb": "names", "managedResources": managed})),
    ]}));
    assert_eq!(scene.bound("urgent").await, "a");
    scene.api.until_gone(&scene.pod_path("holder")).await;
    assert!(scene.api.exists(&scene.pod_path("bystander")).await);
    assert_eq!(extender.asked("names")[0]["NodeNameToMetaVictims"], json!({"a": {"Pods": [], "NumPDBViolations": 0}}));
}

async fn a_refused_pod_wakes_for_annotations(scene: &Scene) {
    scene.add_node(node("a")).await;
    scene.add_pod(pod("p", "1")).await;
    let refusal = json!({"FailedNodes": {"a": "no card"}});
    let extender = MockExtender::start(None, move |_, _| Answer::Json(refusal.clone())).await;
    let filter = by_name(&extender, json!({"filterVerb": "filter"}));
    let _scheduler = scene.scheduler_with(json!({"extenders": [filter], "podMaxBackoffSeconds": 1}));
    scene.refused("p", "no card").await;
    let outlast_backoff = || tokio::time::sleep(Duration::from_millis(2500));
    outlast_backoff().await;
    // On a busy machine the start can cost a second call.
    let before = extender.asked("filter").len();
    assert!(before <= 2, "{before} calls");
    // The scheduler writes that status itself, so it is no reason to ask again.
    scene.api.patch_status(&scene.pod_path("p"), json!({"message": "waiting"})).await;
    outlast_backoff().await;
    assert_eq!(extender.asked("filter").len(), before);
    for (path, calls) in [(format!("{}/a", paths::NODES), before + 1), (scene.pod_path("p"), before + 2)] {
        scene.api.patch(&path, json!({"metadata": {"annotations": {"example.test/cards": "1"}}})).await;
        until("the extender is asked again", async || extender.asked("filter").len() == calls).await;
    }
}

async fn an_extender_binds(scene: &Scene) {
    scene.add_node(node("a").capacity(json!({GPU: "2"}))).await;
    let accepted = scene.add_pod(objects::pod("accepted").requests(json!({GPU: "1"}))).await;
    scene.add_pod(objects::pod("declined").requests(json!({GPU: "1"}))).await;
    scene.add_pod(pod("plain", "1")).await;
    let extender = MockExtender::start(None, |_, request| {
        Answer::Json(json!({"Error": if request["PodName"] == "declined" { "the GPU is on fire" } else { "" }}))
    })
    .await;
    let binder = json!({"bindVerb": "bind", "managedResources": [{"name": GPU}]});
    let _scheduler = scene.scheduler_with(json!({"extenders": [by_name(&extender, binder)]}));
    assert_eq!(scene.bound("plain").await, "a");
    assert_eq!(scene.refused("declined", "the GPU is on fire").await["reason"], "SchedulerError");
    scene.event("accepted", "Scheduled").await;
    let request =
        json!({"PodName": "accepted", "PodNamespace": scene.namespace, "PodUID": objects::uid(&accepted), "Node": "a"});
    assert!(extender.asked("bind").contains(&request));
    assert_eq!(scene.pod("accepted").await["spec"]["nodeName"], Value::Null, "binding is left to the extender");
}

async fn a_binding_that_a_gateway_gave_up_on_keeps_its_room(scene: &Scene) {
    scene.add_node(node("a").capacity(json!({GPU: "1"}))).await;
    scene.add_pod(objects::pod("first").requests(json!({GPU: "1"}))).await;
    let extender = MockExtender::start(None, |_, _| Answer::Raw(504, String::new())).await;
    let _scheduler = scene.scheduler_with(json!({"extenders": [by_name(&extender, json!({"bindVerb": "bind"}))]}));
    until("the extender is asked", async || !extender.asked("bind").is_empty()).await;
    scene.add_pod(objects::pod("second").requests(json!({GPU: "1"}))).await;
    scene.refused("second", "Insufficient").await;
    holds("the room is promised once", async || extender.asked("bind").len() == 1).await;
}

async fn certificates_are_verified_as_configured(scene: &Scene) {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let extender =
        MockExtender::start(Some(demanding_certificates(&authority)), |_, request| accept_all(request)).await;
    let file = scene.plane.sandbox().write("extender-ca.pem", authority.pem());
    let identity = authority.client("scheduler", None);
    let ours = json!({"certData": BASE64.encode(identity.certificate), "keyData": BASE64.encode(identity.key)});
    let settings = [
        ("trusted", ours.clone().with(json!({"caFile": file}))),
        ("unchecked", ours.clone().with(json!({"insecure": true}))),
        ("foreign", ours.clone().with(json!({"caData": BASE64.encode(stranger.pem())}))),
        ("misnamed", ours.with(json!({"caFile": file, "serverName": "other.example.test"}))),
    ];
    scene.add_node(node("a")).await;
    let mut extenders = Vec::new();
    for (name, tls) in settings {
        let resource = format!("example.test/{name}");
        scene.add_pod(objects::pod(name).requests(json!({&resource: "1"}))).await;
        let managed = json!([{"name": resource, "ignoredByScheduler": true}]);
        let config =
            json!({"filterVerb": "filter", "enableHTTPS": true, "tlsConfig": tls, "managedResources": managed});
        extenders.push(by_name(&extender, config));
    }
    let scheduler = scene.scheduler_with(json!({"extenders": extenders}));
    scene.bound("trusted").await;
    scene.bound("unchecked").await;
    scene.refused("foreign", "certificate").await;
    scene.refused("misnamed", "certificate").await;
    assert_eq!(scheduler.log().contains("extenders[1] does not verify"), !super::scene::is_upstream());
}

async fn a_broken_extender_fails_only_the_pod_concerned(scene: &Scene) {
    let extender = MockExtender::start(None, |_, request| match objects::name(&request["Pod"]) {
        "hangs" | "times-out" => Answer::Silence,
        "garbage" => Answer::Raw(200, "<html>".into()),
        "fails" => Answer::Raw(503, String::new()),
        "objects" => Answer::Json(json!({"Error": "out of licences"})),
        "invents" => Answer::Json(json!({"NodeNames": ["atlantis"]})),
        "floods" => Answer::Raw(200, " ".repeat(17 << 20)),
        _ => accept_all(request),
    })
    .await;
    let impatient = json!({"filterVerb": "filter", "httpTimeout": "200ms", "managedResources": [{"name": GPU}]});
    let patient = json!({"filterVerb": "filter", "httpTimeout": "10m"});
    scene.add_node(node("a").capacity(json!({GPU: "1"}))).await;
    scene.add_pod(pod("hangs", "100m")).await;
    let _scheduler =
        scene.scheduler_with(json!({"extenders": [by_name(&extender, impatient), by_name(&extender, patient)]}));
    until("the extender is asked", async || !extender.asked("filter").is_empty()).await;

    for (pod, cause) in [
        (objects::pod("times-out").requests(json!({GPU: "1"})), "no answer in 200ms"),
        (objects::pod("garbage"), "unreadable reply"),
        (objects::pod("fails"), "/filter, code 503"),
        (objects::pod("objects"), "out of licences"),
        (objects::pod("invents"), "claims a filtered node \"atlantis\""),
        (objects::pod("floods"), "over 16 MiB"),
    ] {
        let pod = scene.add_pod(pod).await;
        assert_eq!(scene.refused(objects::name(&pod), cause).await["reason"], "SchedulerError");
    }
    scene.add_pod(pod("healthy", "100m")).await;
    assert_eq!(scene.bound("healthy").await, "a");

    assert!(extender.waiting() > 0);
    scene.delete_pod("hangs").await;
    until("the call about the deleted pod is dropped", async || extender.waiting() == 0).await;
}
