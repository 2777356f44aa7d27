//! Following the server's release.

use serde_json::json;
use testbed::{ControlPlane, Fault, Process, Proxy, When, until};

use super::rig::sternpost;

scenarios! {
    an_upgrade_brings_the_new_rules_and_controllers,
}

/// The proxy gives the real server another release.
async fn an_upgrade_brings_the_new_rules_and_controllers(plane: &ControlPlane) {
    let proxy = Proxy::start(plane).await;
    let answer = |minor| proxy.inject(When::get("/version"), Fault::Answer(200, json!({"major": "1", "minor": minor})));
    answer("35+");
    let start = |flag| {
        sternpost(
            plane.sandbox(),
            &["--controllers=*,-scheduler,-garbagecollector,-ttl", flag, &proxy.kubeconfig_flag()],
        )
    };
    let (following, pinned) = (start("--v=0"), start("--emulated-version=kube=1.34"));
    until_logged(&following, "deciding as Kubernetes 1.35 does").await;
    until_logged(&pinned, "deciding as Kubernetes 1.34 does").await;
    let left_out = "* leaves out storage-version-migrator-controller";
    assert!(!following.log().contains(left_out));

    proxy.heal();
    answer("99");
    until_logged(&following, "the API server is newer than").await;
    until_logged(&following, &format!("deciding as Kubernetes {} does", features::NEWEST)).await;
    until_logged(&following, left_out).await;
    assert!(!pinned.log().contains("starting afresh"), "{}", pinned.log());
    following.assert_running();
}

async fn until_logged(process: &Process, text: &str) {
    until(text, async || process.log().contains(text)).await;
}
