//! Each prediction is made first, by a user who can only list. Then the real components do the thing.

use serde_json::{Value, json};
use testbed::objects::{self, Edit, config_map, controller, node, object, owner, pod};
use testbed::{ControlPlane, Method, paths, until};

use super::dumps::{asking, files, workload};
use super::rig::{Cluster, ask, column};

scenarios! {
    an_answer_says_whether_it_is_complete,
    placements_and_victims_come_true,
    the_servers_defaults_come_true,
    deletions_come_true,
}

async fn an_answer_says_whether_it_is_complete(Cluster(plane): &Cluster) {
    plane.grant("narrow", json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}])).await;
    for (user, complete) in [("narrow", false), ("reader", true)] {
        let maps = paths::config_maps("default");
        until("the role applies", async || plane.api_as(user).request(Method::GET, &maps, None).await.is_success())
            .await;
        plane.api().create(&maps, config_map(user)).await;
        let done = ask(plane, user, &format!("explain delete cm/{user}"));
        assert_eq!(
            (done.json()["complete"] == true, !done.err.contains("incomplete")),
            (complete, complete),
            "{}",
            done.err
        );
        assert_eq!(done.code, if complete { 0 } else { 2 }, "{}", done.err);
    }
}

async fn placements_and_victims_come_true(Cluster(plane): &Cluster) {
    let (api, pods) = (plane.api(), paths::pods("default"));
    let sized = |name, cpu| node(name).capacity(json!({"cpu": cpu}));
    let spot = sized("spot", "64").spec(json!({"taints": [{"key": "spot", "effect": "NoSchedule"}]}));
    api.create_all(paths::NODES, [sized("small", "3"), sized("medium", "5"), sized("large", "9"), spot]).await;
    let high = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100}));
    api.create(paths::PRIORITY_CLASSES, high).await;
    let cpu = |name: &str, cpu: &str| pod(name).requests(json!({"cpu": cpu}));
    let batch = vec![cpu("a", "2"), cpu("b", "2"), cpu("c", "4"), cpu("d", "2"), cpu("e", "6")];
    let manifests = files(&[("pods", batch.clone())]);
    let predicted =
        ask(plane, "reader", &format!("what-if --apply {}", manifests.path().join("pods").display())).json();
    assert_eq!(column(&predicted["pending"], "pod"), ["default/e"]);

    let scheduler = plane.run_scheduler(&[]);
    for (pod, placed) in batch.iter().zip(objects::items(&predicted["placed"])) {
        api.create(&pods, pod).await;
        assert_eq!(placed["node"], api.until_bound("default", objects::name(pod)).await, "{placed}");
    }
    api.create(&pods, &batch[4]).await;
    let message = api.until_unschedulable("default", "e").await;
    let foretold = objects::text(&predicted["pending"][0]["message"]);
    assert!(foretold.starts_with(objects::text(&ask(plane, "reader", "explain pod e").json()["message"])));
    if api.minor_version().await >= 34 {
        assert_eq!(foretold, message);
    } else {
        testbed::stand_aside(
            "kube-scheduler words its refusals differently before 1.34, so only their causes are compared",
        );
        for cause in ["0/4 nodes are available", "1 node(s) had untolerated taint", "3 Insufficient cpu"] {
            assert!(foretold.contains(cause) && message.contains(cause), "{foretold}\n{message}");
        }
    }
    api.delete(&paths::pod("default", "e")).await;

    // Pods that have not started tie as victims.
    for (year, pod) in (2001..).zip(&batch[..4]) {
        let started = json!({"startTime": format!("{year}-01-01T00:00:00Z")});
        api.patch_status(&paths::pod("default", objects::name(pod)), started).await;
    }
    scheduler.terminate().await;
    api.create(&pods, cpu("urgent", "6").spec(json!({"priorityClassName": "high"}))).await;
    let (before, predicted) = (api.list(&pods).await, ask(plane, "reader", "explain pod urgent").json());
    let _scheduler = plane.run_scheduler(&[]);
    assert_eq!(predicted["preemption"]["node"], api.until_bound("default", "urgent").await);
    let after = api.list(&pods).await;
    let gone = before.iter().map(objects::name).filter(|name| after.iter().all(|pod| objects::name(pod) != *name));
    assert_eq!(predicted["preemption"]["victims"], Value::from_iter(gone.map(|name| format!("default/{name}"))));
}

/// The API server's defaults decide how many replicas fit.
async fn the_servers_defaults_come_true(Cluster(plane): &Cluster) {
    let _stock = (plane.run_controller_manager("deployment,replicaset", &[]), plane.run_scheduler(&[]));
    let api = plane.api();
    let (namespace, pods) = (api.create_namespace("rollout").await, paths::pods("rollout"));
    let pool =
        [("p", "4"), ("q", "7")].map(|(name, cpu)| node(name).label("pool", "own").capacity(json!({"cpu": cpu})));
    api.create_all(paths::NODES, pool).await;
    let runtime = object("node.k8s.io/v1", "RuntimeClass", "vm").with(json!({
        "handler": "vm",
        "overhead": {"podFixed": {"cpu": "500m"}},
        "scheduling": {"nodeSelector": {"pool": "own"}},
    }));
    api.create("/apis/node.k8s.io/v1/runtimeclasses", runtime).await;
    let range =
        object("v1", "LimitRange", "sizes").spec(json!({"limits": [{"type": "Container", "default": {"cpu": 1}}]}));
    api.create(&paths::namespaced("v1", namespace, "limitranges"), range).await;
    let web = workload("Deployment", "web", 8, asking(json!({})).with(json!({"runtimeClassName": "vm"})));
    let manifest = plane.sandbox().write("web.json", web.to_string());
    let predicted = ask(plane, "reader", &format!("what-if -n {namespace} --apply {}", manifest.display())).json();
    assert_eq!(column(&predicted["placed"], "node"), ["p", "p", "q", "q", "q", "q"]);

    api.create(&paths::namespaced("apps/v1", namespace, "deployments"), web).await;
    let is_refused = |pod: &&Value| objects::condition(pod, "PodScheduled")["status"] == "False";
    let is_bound = |pod: &&Value| pod["spec"]["nodeName"].is_string();
    let all = until("every replica is judged", async || {
        let all = api.list(&pods).await;
        (all.iter().filter(is_bound).count() == 6 && all.iter().filter(is_refused).count() == 2).then_some(all)
    })
    .await;
    let bound: Value = all.iter().filter(is_bound).map(|pod| pod["spec"].clone()).collect();
    assert_eq!(column(&bound, "nodeName"), column(&predicted["placed"], "node"));
}

async fn deletions_come_true(Cluster(plane): &Cluster) {
    let _stock = plane.run_controller_manager("garbagecollector", &[]);
    futures::future::join_all(["Background", "Foreground", "Orphan"].map(|policy| deletion(plane, policy))).await;
}

async fn deletion(plane: &ControlPlane, policy: &str) {
    let (api, name) = (plane.api(), policy.to_lowercase());
    let maps = paths::config_maps(api.create_namespace(&name).await);
    let (root, other) = (api.create(&maps, config_map("root")).await, api.create(&maps, config_map("other")).await);
    let child = api.create(&maps, config_map("child").owners([controller(&root)])).await;
    api.create(&maps, config_map("diamond").owners([owner(&root), owner(&child)])).await;
    let shared = api.create(&maps, config_map("shared").owners([owner(&child), owner(&other)])).await;
    api.create(&maps, config_map("sheltered").owners([owner(&shared)])).await;
    api.create(&maps, config_map("held").owners([controller(&child)]).finalizers(&["example.test/hold"])).await;
    let all = async || column(&api.list(&maps).await.iter().map(|map| map["metadata"].clone()).collect(), "name");

    let predicted = ask(plane, "reader", &format!("explain delete cm/root -n {name} --cascade={name}"));
    let (deleted, mut survivors) = (column(&predicted.json()["deleted"], "name"), all().await);
    survivors.retain(|name| !deleted.contains(name));
    api.delete_with(&paths::config_map(&name, "root"), json!({"propagationPolicy": policy})).await;
    assert_eq!(predicted.code, i32::from(policy != "Orphan"), "{}", predicted.out);
    if predicted.code == 1 {
        let held = paths::config_map(&name, "held");
        api.until(&held, "its deletion begins", objects::is_deleting).await;
        api.patch(&held, json!({"metadata": {"finalizers": null}})).await;
    }
    until("just the predicted objects are gone", async || all().await == survivors).await;
    testbed::holds("the others stay", async || all().await == survivors).await;
}
