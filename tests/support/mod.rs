//! What the areas share: ways to run the binary, and names.

mod endpoints;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use testbed::objects::Edit;
use testbed::{Process, Sandbox};

pub(crate) use endpoints::Endpoints;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_sternpost");
pub(crate) const NODE_TTL: &str = "node.alpha.kubernetes.io/ttl";
pub(crate) const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1alpha1/storageversionmigrations";
pub(crate) const STORAGE_VERSIONS: &str = "/apis/internal.apiserver.k8s.io/v1alpha1/storageversions";

/// Runs `controllers` without a Lease or a port, unless `flags` say otherwise.
pub(crate) fn run(controllers: &str, kubeconfig_flag: &str, flags: &[&str]) -> Process {
    let common = [&format!("--controllers={controllers}"), kubeconfig_flag, "--leader-elect=false", "--secure-port=0"];
    Process::run(BINARY, common.iter().chain(flags))
}

/// Writes a KubeSchedulerConfiguration with these fields, and returns `--config=PATH`.
pub(crate) fn scheduler_config(files: &Sandbox, fields: Value) -> String {
    static WRITTEN: AtomicUsize = AtomicUsize::new(0);
    let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"});
    let name = format!("scheduler-{}.json", WRITTEN.fetch_add(1, Ordering::Relaxed));
    format!("--config={}", files.write(&name, config.with(fields).to_string()).display())
}

/// A reference to an object that never existed.
pub(crate) fn nobody(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "name": "nobody", "uid": format!("no-{kind}")})
}
