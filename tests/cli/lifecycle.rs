//! The running binary: what it watches, as whom, and how it survives and stops.

use std::{collections::BTreeSet, path::Path};

use serde_json::json;
use testbed::{
    ControlPlane, Ending, Fault, Process, Proxy, SCHEDULER, When,
    objects::{self, Edit},
    paths, until,
};

use super::rig::{command, kubeconfig, sternpost};
use crate::support::{self, NODE_TTL};

scenarios! {
    refused_credentials_and_missing_permissions_are_named,
    a_controller_that_is_off_opens_no_watch,
    the_scheduler_alone_needs_only_its_file,
    controllers_share_watches_and_the_scheduler_keeps_its_own_client,
    work_goes_on_after_the_server_restarts,
}

async fn until_annotated(plane: &ControlPlane, node: &str) {
    plane.api().create(paths::NODES, objects::node(node)).await;
    plane.api().until(&paths::node(node), "has a TTL", |node| node["metadata"]["annotations"][NODE_TTL] == "0").await;
}

fn scheduler_config(plane: &ControlPlane, kubeconfig: &Path) -> String {
    let config = json!({"clientConnection": {"kubeconfig": kubeconfig}, "leaderElection": {"leaderElect": false}});
    support::scheduler_config(plane.sandbox(), config)
}

async fn refused_credentials_and_missing_permissions_are_named(plane: &ControlPlane) {
    let run = |file: &Path| {
        sternpost(plane.sandbox(), &["--controllers=ttl", "-v=9", "--kubeconfig", file.to_str().unwrap()])
    };
    let refused = run(&kubeconfig(plane, "wrong.conf", json!({}), json!({"token": "s3cret"})));
    assert!(refused.until_logged("waiting for the API server").await.contains("refused the credentials"));
    assert!(refused.log().contains(plane.url()) && !refused.log().contains("s3cret"));

    let unprivileged = run(&plane.kubeconfig_for("nobody"));
    assert!(unprivileged.until_logged("will keep trying").await.contains(r#"cannot list resource "nodes""#));
    assert_eq!(unprivileged.terminate().await.code(), Some(0));
}

async fn a_controller_that_is_off_opens_no_watch(plane: &ControlPlane) {
    let proxy = Proxy::start(plane).await;
    let failure = json!({"kind": "Status", "message": "one\nforged line \u{1b}[2J"});
    proxy.inject(When::get("*/nodes").times(1), Fault::Answer(500, failure));
    let mut command = command(plane.sandbox(), &["--controllers=ttl", "--feature-gates=WatchListClient=false"]);
    // Nothing listens at the proxy's address, and a loopback server needs none.
    let closed = testbed::Port::reserve();
    command.arg(proxy.kubeconfig_flag()).env("HTTPS_PROXY", format!("http://127.0.0.1:{}", closed.number()));
    let process = Process::spawn(command);
    until_annotated(plane, "first").await;

    let read: BTreeSet<_> =
        proxy.seen(&When::any("*")).into_iter().filter(|seen| seen.method == "GET").map(|seen| seen.path).collect();
    assert_eq!(Vec::from_iter(read), ["/api/v1/nodes", "/version"]);
    assert_eq!(proxy.count(&When::watch("*").query("sendInitialEvents")), 0);
    assert!(process.until_logged("forged line").await.contains(r"one\nforged") && !process.log().contains('\u{1b}'));
}

async fn the_scheduler_alone_needs_only_its_file(plane: &ControlPlane) {
    let (api, proxy) = (plane.api(), Proxy::start_as(plane, SCHEDULER).await);
    api.create(paths::NODES, objects::node("a")).await;
    let process =
        sternpost(plane.sandbox(), &["--controllers=scheduler", &scheduler_config(plane, proxy.kubeconfig())]);
    let outage = proxy.inject(When::post("*/events").times(1), Fault::Status(503));
    api.create(&paths::pods("default"), objects::pod("alone")).await;
    outage.until_hit().await;
    assert_eq!(process.terminate().await.code(), Some(0));
    let written = api.events("default", "alone", "Scheduled").await.len() == 1;
    assert!(written || process.log().contains("some events were not written"), "the exit did not wait for the event");
    assert!(proxy.seen(&When::watch("*/pods")).iter().all(|watch| watch.query.contains("fieldSelector=status.phase")));
    assert!(!process.log().contains("forbidden"), "{}", process.log());
}

async fn controllers_share_watches_and_the_scheduler_keeps_its_own_client(plane: &ControlPlane) {
    let (api, proxy) = (plane.api(), Proxy::start(plane).await);
    api.create(paths::NODES, objects::node("a")).await;
    // One address, told apart by the token.
    let own = kubeconfig(plane, "own.conf", json!({"server": proxy.url()}), json!({"token": "scheduler"}));
    let args = ["--controllers=*,attachdetach", &scheduler_config(plane, &own), &proxy.kubeconfig_flag()];
    let process = sternpost(plane.sandbox(), &args);

    let owner = api.create(&paths::config_maps("default"), objects::config_map("owner")).await;
    api.create(&paths::pods("default"), objects::pod("shared").owners([objects::owner(&owner)])).await;
    api.until_event("default", "shared", "Scheduled").await;
    api.delete(&paths::config_map("default", "owner")).await;
    api.until_gone(&paths::pod("default", "shared")).await;

    for resource in ["/api/v1/pods", "/api/v1/nodes", "/api/v1/persistentvolumeclaims"] {
        let watching = When::watch(resource);
        until(&format!("{resource} has one watch"), async || proxy.watches(&watching).len() == 1).await;
        assert!(proxy.seen(&watching).iter().all(|watch| watch.parameter("fieldSelector").is_none()));
    }
    if api.minor_version().await >= 33 {
        let endpoints = When::watch("/api/v1/endpoints");
        until("the watch is ended", async || proxy.end_watches(&endpoints, Ending::Clean) == 1).await;
        proxy.until_watching(&endpoints).await;
        process.until_logged("Endpoints is deprecated").await;
        assert_eq!(process.log().matches("Endpoints is deprecated").count(), 1, "a warning is shown once");
    }
    for seen in proxy.seen(&When::write("*")) {
        let is_schedulers = seen.path.ends_with("/binding") || seen.path.starts_with("/apis/events.k8s.io");
        assert_eq!(seen.header("authorization") == Some("Bearer scheduler"), is_schedulers, "{}", seen.path);
    }
    assert_eq!(process.terminate().await.code(), Some(0));
}

async fn work_goes_on_after_the_server_restarts() {
    let plane = &ControlPlane::start().await;
    let process = sternpost(plane.sandbox(), &["--controllers=ttl", &plane.kubeconfig_flag()]);
    until_annotated(plane, "before").await;
    plane.server().stop();
    assert!(process.until_logged("will keep trying").await.contains(plane.url()));
    plane.server().restart().await;
    until_annotated(plane, "after").await;
    assert!(!process.log().contains("afresh"), "{}", process.log());
}
