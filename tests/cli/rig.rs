use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use client::{Client, Config};
use serde_json::{Value, json};
use testbed::{ControlPlane, Process, Proxy, Sandbox, objects::Edit};

use crate::support::BINARY;

pub(crate) async fn client_for(kubeconfig: &Path) -> Client {
    Client::new(&Config::load(Some(kubeconfig), None).unwrap(), None).await.unwrap()
}

/// A proxy of its own, and a client that goes through it.
pub(crate) async fn proxied(plane: &ControlPlane) -> (Proxy, Client) {
    let proxy = Proxy::start(plane).await;
    let client = client_for(proxy.kubeconfig()).await;
    (proxy, client)
}

pub(crate) fn config_maps(namespace: &str) -> client::Path {
    client::Path::new("", "v1", "configmaps").namespace(namespace)
}

pub(crate) fn kubeconfig_text(cluster: Value, user: Value) -> String {
    let config = json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    format!("{config:#}")
}

/// Writes a kubeconfig for the plane, with `cluster` merged into its cluster entry.
pub(crate) fn kubeconfig(plane: &ControlPlane, name: &str, cluster: Value, user: Value) -> PathBuf {
    let authority = BASE64_STANDARD.encode(plane.authority().pem());
    let cluster = json!({"server": plane.url(), "certificate-authority-data": authority}).with(cluster);
    plane.sandbox().write(name, kubeconfig_text(cluster, user))
}

/// The binary with an empty environment and home, so that it can find no cluster but the test's. It takes no Lease
/// and opens no port, unless `args` say otherwise.
pub(crate) fn command(home: &Sandbox, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(["--leader-elect=false", "--secure-port=0"])
        .args(args)
        .env_clear()
        .env("HOME", home.dir())
        .current_dir(home.dir());
    command
}

pub(crate) fn sternpost(home: &Sandbox, args: &[&str]) -> Process {
    Process::spawn(command(home, args))
}
