//! The binary behind a proxy, with its metrics and its log.

use serde_json::Value;
use testbed::{ControlPlane, Process, Proxy, until};

use crate::support::{BINARY, Endpoints};

pub(crate) struct Replica {
    pub(crate) process: Process,
    pub(crate) proxy: Proxy,
    endpoints: Endpoints,
}

impl Replica {
    /// Returns once it is ready.
    pub(crate) async fn start(plane: &ControlPlane, flags: &[&str]) -> Self {
        let (proxy, endpoints) = (Proxy::start(plane).await, Endpoints::open(plane));
        let mut command = std::process::Command::new(BINARY);
        command.env_remove("KUBERNETES_SERVICE_HOST").args(flags).args(&endpoints.flags);
        command.arg(proxy.kubeconfig_flag()).arg("--logging-format=json");
        let replica = Self { process: Process::spawn(command), proxy, endpoints };
        replica.page("/readyz").await;
        replica
    }

    pub(crate) async fn page(&self, path: &str) -> String {
        self.endpoints.page(&self.process, path).await
    }

    /// Waits until `/metrics` has each of these lines.
    pub(crate) async fn until_exposed(&self, samples: &[impl AsRef<str>]) {
        for sample in samples {
            self.endpoints.until_shown(&self.process, "/metrics", sample.as_ref()).await;
        }
    }

    /// Waits for a log entry, and returns it. A null `object` matches an entry that has none.
    pub(crate) async fn until_said(&self, controller: &str, object: impl Into<Value>, message: &str) -> Value {
        let object = object.into();
        let is_it = |entry: &Value| {
            entry["controller"] == controller && entry["object"] == object && entry["message"] == message
        };
        let find = async || self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).find(is_it);
        until(&format!("{controller} says of {object}: {message}"), find).await
    }
}
