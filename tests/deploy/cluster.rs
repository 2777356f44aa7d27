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

pub(crate) struct Cluster {
    pub(crate) plane: ControlPlane,
    files: Sandbox,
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
        let output = kubectl.args(args).arg(path).kill_on_drop(true).output().await.unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "kubectl {args:?} {}: {complaint}", path.display());
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Writes an overlay with one component, as the manual tells users to.
    pub(crate) fn overlay_of(&self, component: &str) -> PathBuf {
        let overlay = json!({
            "nameSuffix": format!("-{component}"),
            "labels": [{"pairs": {"app.kubernetes.io/instance": component}, "includeSelectors": true}],
            "resources": ["../deploy/base"],
            "components": [format!("../deploy/components/{component}")],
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
