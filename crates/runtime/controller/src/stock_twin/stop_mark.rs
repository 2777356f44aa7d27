//! The annotation on a controller's Lease that keeps it stopped, across restarts and changes of leader.

use std::time::Duration;

use client::{Client, ErrorKind, Patch, Path};
use serde_json::{Value, json};

const DEFAULT_NAMESPACE: &str = "kube-system";
/// Its value is the evidence.
pub const SECOND_CONTROLLER: &str = "sternpost/second-controller";
const RETRY: Duration = Duration::from_secs(2);

pub(super) struct StopMark {
    client: Client,
    lease: &'static str,
    /// The election's, and then kube-system, where 0.1.0 put the annotation whatever the election's was.
    namespaces: Vec<String>,
}

fn leases(namespace: &str) -> Path {
    Path::new("coordination.k8s.io", "v1", "leases").namespace(namespace)
}

impl StopMark {
    pub(super) fn new(client: &Client, lease_namespace: &str, lease: &'static str) -> Self {
        let mut namespaces = vec![lease_namespace.to_owned(), DEFAULT_NAMESPACE.to_owned()];
        namespaces.dedup();
        Self { client: client.clone(), lease, namespaces }
    }

    /// Returns once a Lease records why the controller has stopped.
    pub(super) async fn set(&self, evidence: &str) {
        loop {
            for namespace in &self.namespaces {
                let Err(error) = self.annotate(namespace, evidence).await else { return };
                tracing::error!(%error, evidence, "cannot record a second controller on the Lease {}", self.lease);
                if error.kind() != ErrorKind::Forbidden {
                    break;
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Leaves the spec to the election.
    async fn annotate(&self, namespace: &str, evidence: &str) -> client::Result<()> {
        let lease = json!({"metadata": {"name": self.lease, "annotations": {SECOND_CONTROLLER: evidence}}});
        match self.client.patch(&leases(namespace).name(self.lease), Patch::Merge, &lease).discard().await {
            Err(error) if error.is_not_found() => self.client.create(&leases(namespace), &lease).discard().await,
            result => result,
        }
    }

    /// Why the controller is stopped and how to resume it, if it is. It is enough to be allowed to read one Lease.
    pub(super) async fn read(&self) -> client::Result<Option<String>> {
        let mut refusals = Vec::new();
        for namespace in &self.namespaces {
            match self.client.get(&leases(namespace).name(self.lease)).json::<Value>().await {
                Ok(lease) => {
                    if let Some(evidence) = lease["metadata"]["annotations"][SECOND_CONTROLLER].as_str() {
                        return Ok(Some(format!(
                            "a second controller was seen: {}. Turn off one of the two, then run: \
                             kubectl -n {namespace} annotate lease {} {SECOND_CONTROLLER}-",
                            evidence.escape_debug(),
                            self.lease
                        )));
                    }
                }
                Err(error) if error.is_not_found() => {}
                Err(error) if error.kind() == ErrorKind::Forbidden => refusals.push(error),
                Err(error) => return Err(error),
            }
        }
        if refusals.len() == self.namespaces.len() { Err(refusals.swap_remove(0)) } else { Ok(None) }
    }
}
