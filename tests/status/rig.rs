//! Running the command, and the objects that kubeadm would have made.

use std::{path::Path, process::Command};

use serde_json::{Value, json};
use testbed::{
    ControlPlane,
    objects::{self, Edit, items, text},
    paths,
};

use crate::support::BINARY;

pub(super) const MANAGER: &str = "kube-controller-manager";
pub(super) const SCHEDULER: &str = "kube-scheduler";

/// The exit code, standard error and standard output.
pub(super) fn run(kubeconfig: &Path, flags: &str) -> (i32, String, String) {
    let mut command = Command::new(BINARY);
    command.env_remove("CLICOLOR_FORCE").arg("status").arg("--kubeconfig").arg(kubeconfig);
    let output = command.args(flags.split_whitespace()).output().unwrap();
    let [err, out] = [output.stderr, output.stdout].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), err, out)
}

pub(super) fn ask(kubeconfig: &Path, flags: &str) -> (i32, Value) {
    let (code, err, out) = run(kubeconfig, &format!("{flags} -o json"));
    (code, serde_json::from_str(&out).unwrap_or_else(|_| panic!("exit {code}: {err}{out}")))
}

/// The checks in `problems` or `unseen`.
pub(super) fn checks(findings: &Value) -> Vec<&str> {
    items(findings).iter().map(|finding| text(&finding["check"])).collect()
}

pub(super) async fn snapshot(plane: &ControlPlane, name: &str, flags: &str) {
    let (code, err, out) = run(plane.kubeconfig(), flags);
    assert!(out.lines().all(|line| line.chars().count() <= 80), "{out}");
    let release = format!("Kubernetes 1.{}", plane.api().minor_version().await);
    let transcript = format!("{err}{out}[exit {code}]\n").replace(plane.url(), "URL").replace(&release, "RELEASE");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../../tests/status/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, &transcript).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap_or_default() == transcript, "{name} now reads:\n{transcript}");
}

pub(super) async fn add_pod(plane: &ControlPlane, component: &str, node: &str, flags: &str) {
    let mut pod = objects::pod(&format!("{component}-a")).label("component", component).on_node(node);
    pod["spec"]["containers"][0]["command"] = [component].into_iter().chain(flags.split_whitespace()).collect();
    plane.api().create(&paths::pods("kube-system"), pod).await;
}

/// Held for an hour, without anyone to renew it.
pub(super) fn lease(name: &str, holder: &str) -> Value {
    objects::object("coordination.k8s.io/v1", "Lease", name).annotation("sternpost/holder", "{}").spec(json!({
        "holderIdentity": holder, "leaseDurationSeconds": 3600,
        "acquireTime": "2026-01-02T03:04:05.000000Z", "renewTime": format!("{:.6}", jiff::Timestamp::now()),
    }))
}

pub(super) fn this_host() -> String {
    nix::unistd::gethostname().unwrap().to_string_lossy().to_lowercase()
}
