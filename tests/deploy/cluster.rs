//! A control plane with an audit log, and kubectl.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Deserializer, Value, json};
use testbed::objects::Edit;
use testbed::{Api, ControlPlane, Sandbox, Tool, paths};
use tokio::process::Command;

use crate::harness::{Apis, Fixture};

/// A user who may read `/metrics`.
pub(crate) const MONITOR: &str = "monitor";

/// A path under `deploy/`.
pub(crate) fn manifest(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../deploy").join(path).canonicalize().unwrap()
}

/// What a program prints, or its complaint if it fails.
pub(crate) async fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

pub(crate) async fn stdout(command: &mut Command) -> String {
    outcome(command).await.unwrap_or_else(|complaint| panic!("{:?}: {complaint}", command.as_std()))
}

pub(crate) struct Cluster {
    pub(crate) plane: ControlPlane,
    pub(crate) files: Sandbox,
}

impl Fixture for Cluster {
    const APIS: Apis = Apis::Migration;

    async fn set_up(plane: ControlPlane) -> Self {
        let files = Sandbox::new().unwrap();
        std::os::unix::fs::symlink(manifest(""), files.dir().join("deploy")).unwrap();
        // Applying a Deployment then fails unless it meets the strictest Pod Security Standard.
        let strict = json!({}).label("pod-security.kubernetes.io/warn", "restricted");
        plane.api().patch(&format!("{}/kube-system", paths::NAMESPACES), strict).await;
        plane.grant(MONITOR, json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])).await;
        Self { plane, files }
    }
}

impl Cluster {
    pub(crate) fn api(&self) -> &Api {
        self.plane.api()
    }

    /// Runs kubectl as the administrator, with `path` last, and returns what it prints.
    pub(crate) async fn kubectl(&self, args: &[&str], path: &Path) -> Value {
        let mut kubectl = Command::new(Tool::Kubectl.path());
        kubectl.env("HOME", self.files.dir()).arg(self.plane.kubeconfig_flag()).arg("--output=json");
        serde_json::from_str(&stdout(kubectl.args(args).arg(path)).await).unwrap()
    }

    /// Writes an overlay with these components, as the manual tells users to. It is named after the first.
    pub(crate) fn overlay_of(&self, components: &[&str]) -> PathBuf {
        let component = components[0];
        let overlay = json!({
            "nameSuffix": format!("-{component}"),
            "labels": [{"pairs": {"app.kubernetes.io/instance": component}, "includeSelectors": true}],
            "resources": ["../deploy/base"],
            "components": Vec::from_iter(components.iter().map(|it| format!("../deploy/components/{it}"))),
        });
        let dir = self.files.dir().join(component);
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("kustomization.yaml"), overlay.to_string()).unwrap();
        dir
    }

    /// The API server's own record of a user's requests. Its last entry may be half written, and is then left out.
    pub(crate) fn requests_by(&self, user: &str) -> Vec<Value> {
        let log = fs::read(self.plane.flag("audit-log-path").unwrap()).unwrap();
        let entries = Deserializer::from_slice(&log).into_iter::<Value>().map_while(Result::ok);
        let requests: Vec<_> = entries.filter(|entry| entry["user"]["username"] == user).collect();
        assert!(!requests.is_empty(), "the audit log has nothing from {user}");
        requests
    }
}
