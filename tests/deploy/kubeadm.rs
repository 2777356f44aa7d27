//! The static pods that the real kubeadm writes with the patches.

use std::path::Path;

use serde_json::{Value, json};
use testbed::objects::text;
use testbed::{Sandbox, Tool};
use tokio::process::Command;

use super::cluster::{Cluster, manifest, stdout};
use super::pod::IMAGE;

scenarios! {
    the_patches_change_the_image_and_keep_the_stock_ones_tag,
}

/// The pod of `kube-COMPONENT`, with the patches in `patches`.
pub(super) async fn static_pod(cluster: &Cluster, component: &str, patches: Option<&Path>) -> Value {
    let files = Sandbox::new().unwrap();
    let version = "kubeadm.k8s.io/v1beta4";
    // Unless it is told a socket and an address, kubeadm looks for this machine's.
    let node = json!({"apiVersion": version, "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"},
        "nodeRegistration": {"name": "a", "criSocket": format!("unix://{}/absent.sock", files.dir().display())},
        "patches": {"directory": patches}});
    let release = cluster.api().get("/version").await["gitVersion"].take();
    let settings = json!({"apiVersion": version, "kind": "ClusterConfiguration", "kubernetesVersion": release});
    let config = files.write("kubeadm.yaml", format!("---\n{node}\n---\n{settings}\n"));

    let mut kubeadm = Command::new(Tool::Kubeadm.path());
    kubeadm.env_clear().env("KUBEADM_INIT_DRYRUN_DIR", files.dir());
    stdout(kubeadm.args(["init", "phase", "control-plane", component, "--dry-run", "--config"]).arg(config)).await;
    // Some releases write to a directory below the one that they are given.
    let written = stdout(Command::new("find").arg(files.dir()).args(["-name", "kube-*.yaml"])).await;
    cluster.kubectl(&["create", "--dry-run=client", "-f"], written.trim().as_ref()).await
}

/// Were the tag gone, an upgrade would find the manifest unchanged, and would not renew the component's certificate.
async fn the_patches_change_the_image_and_keep_the_stock_ones_tag(cluster: &Cluster) {
    for (component, port) in [("scheduler", 10259), ("controller-manager", 10257)] {
        let mut expected = static_pod(cluster, component, None).await;
        let container = &mut expected["spec"]["containers"][0];
        container["ports"] = container.get("ports").cloned().unwrap_or(json!([{"containerPort": port}]));
        let stock = std::mem::replace(&mut container["image"], IMAGE.into());
        assert!(text(&stock).contains(&format!("/kube-{component}:v1.")), "{stock}");
        expected["metadata"]["annotations"] = json!({"sternpost/replaces": stock});
        assert_eq!(static_pod(cluster, component, Some(&manifest("kubeadm/patches"))).await, expected);
    }
}
