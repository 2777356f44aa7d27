//! The annotation on the controller's Lease that keeps it stopped, across restarts and changes of leader.

use crate::meters::STOPPED;
use client::{Client, ErrorKind, Patch, Path};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use std::time::Duration;

const DEFAULT_NAMESPACE: &str = "kube-system";
const LEASE: &str = "sternpost-attach-detach";
const ANNOTATION: &str = "sternpost/second-controller";
const RETRY: Duration = Duration::from_secs(2);

pub(crate) struct StopMark {
    client: Client,
    /// The election's, and then kube-system, where 0.1.0 put the annotation whatever the election's was.
    namespaces: Vec<String>,
}

fn leases(namespace: &str) -> Path {
    Path::new("coordination.k8s.io", "v1", "leases").namespace(namespace)
}

fn report(namespace: &str, evidence: &str) {
    STOPPED.set(1);
    tracing::error!(
        "Attach-detach is stopped because a second controller was seen: {}. Turn off one of the two, then run: \
         kubectl -n {namespace} annotate lease {LEASE} {ANNOTATION}-",
        evidence.escape_debug()
    );
}

impl StopMark {
    pub(crate) fn new(client: &Client, lease_namespace: &str) -> Self {
        let mut namespaces = vec![lease_namespace.to_owned(), DEFAULT_NAMESPACE.to_owned()];
        namespaces.dedup();
        Self { client: client.clone(), namespaces }
    }

    /// Returns once a Lease records why the controller has stopped.
    pub(crate) async fn set(&self, evidence: &str) {
        STOPPED.set(1);
        loop {
            for namespace in &self.namespaces {
                let Err(error) = self.annotate(namespace, evidence).await else { return };
                tracing::error!(%error, evidence, "Cannot record on the Lease that attach-detach is stopped");
                if error.kind() != ErrorKind::Forbidden {
                    break;
                }
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Leaves the spec to the election.
    async fn annotate(&self, namespace: &str, evidence: &str) -> client::Result<()> {
        let lease = json!({"metadata": {"name": LEASE, "annotations": {ANNOTATION: evidence}}});
        match self.client.patch(&leases(namespace).name(LEASE), Patch::Merge, &lease).discard().await {
            Err(error) if error.is_not_found() => self.client.create(&leases(namespace), &lease).discard().await,
            result => result,
        }
    }

    /// Returns once the annotation is known to be absent, and says whether the controller had been stopped.
    pub(crate) async fn until_clear(&self) -> bool {
        let mut reported = None;
        loop {
            match self.read().await {
                Ok(None) => return STOPPED.set(0) == 1,
                Ok(mark) if mark == reported => {}
                Ok(mark) => {
                    mark.iter().for_each(|(namespace, evidence)| report(namespace, evidence));
                    reported = mark;
                }
                Err(error) => tracing::error!(%error, "Attach-detach waits until it can read its Lease"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// The namespace and text of the annotation. It is enough to be allowed to read one of the Leases.
    async fn read(&self) -> client::Result<Option<(&str, String)>> {
        let mut refusals = Vec::new();
        for namespace in &self.namespaces {
            match self.client.get(&leases(namespace).name(LEASE)).json::<Lease>().await {
                Ok(lease) => {
                    if let Some(evidence) = lease.metadata.annotations.unwrap_or_default().remove(ANNOTATION) {
                        return Ok(Some((namespace, evidence)));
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
