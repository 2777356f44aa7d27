//! Following the server's release.

use serde_json::json;
use testbed::{ControlPlane, Fault, Proxy, When};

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
    following.until_logged("deciding as Kubernetes 1.35 does").await;
    pinned.until_logged("deciding as Kubernetes 1.34 does").await;
    let left_out = "* leaves out storage-version-migrator-controller";
    following.until_logged("* leaves out persistentvolume-attach-detach-controller").await;
    assert!(!following.log().contains(left_out));

    proxy.heal();
    answer("99");
    following.until_logged("the API server is newer than").await;
    following.until_logged(&format!("deciding as Kubernetes {} does", features::NEWEST)).await;
    following.until_logged(left_out).await;
    assert!(!pinned.log().contains("starting afresh"), "{}", pinned.log());
    following.assert_running();
}
