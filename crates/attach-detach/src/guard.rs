//! The guard against a second attach-detach controller.
//!
//! kube-controller-manager holds a different Lease, so nothing stops both from running. Once its hand is seen, this
//! controller stops, and says so in an annotation on its own Lease. That outlasts restarts and changes of leader.

use client::{Client, Patch, Path};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use std::sync::LazyLock;
use std::time::Duration;

const NAMESPACE: &str = "kube-system";
const LEASE: &str = "sternpost-attach-detach";
const ANNOTATION: &str = "sternpost/second-controller";
const RETRY: Duration = Duration::from_secs(2);

static STOPPED: LazyLock<metrics::Gauge> = LazyLock::new(|| {
    let help = "1 while attach-detach is stopped because kube-controller-manager attaches too";
    metrics::gauge("sternpost_attach_detach_stopped_by_guard", help)
});

fn leases() -> Path {
    Path::new("coordination.k8s.io", "v1", "leases").namespace(NAMESPACE)
}

fn stop(evidence: &str) {
    if STOPPED.set(1) == 0 {
        tracing::error!(
            "Attach-detach is stopped because a second controller was seen: {evidence}. Turn off one of the two, then \
             run: kubectl -n {NAMESPACE} annotate lease {LEASE} {ANNOTATION}-"
        );
    }
}

/// Stops the controller, and returns once the Lease records why.
pub(crate) async fn trip(client: &Client, attachment: &str) {
    let evidence = format!("kube-controller-manager created VolumeAttachment {attachment}");
    stop(&evidence);
    while let Err(error) = annotate(client, &evidence).await {
        tracing::error!(%error, "Cannot record on the Lease that attach-detach is stopped");
        tokio::time::sleep(RETRY).await;
    }
}

/// Leaves the spec to the election.
async fn annotate(client: &Client, evidence: &str) -> client::Result<()> {
    let lease = json!({"metadata": {"name": LEASE, "annotations": {ANNOTATION: evidence}}});
    match client.patch(&leases().name(LEASE), Patch::Merge, &lease).discard().await {
        Err(error) if error.is_not_found() => client.create(&leases(), &lease).discard().await,
        result => result,
    }
}

/// Returns once the Lease is known to have no annotation, and says whether the controller had been stopped.
pub(crate) async fn until_clear(client: &Client) -> bool {
    loop {
        match client.get(&leases().name(LEASE)).json::<Lease>().await {
            Ok(lease) => match lease.metadata.annotations.unwrap_or_default().get(ANNOTATION) {
                Some(evidence) => stop(&evidence.escape_debug().to_string()),
                None => break,
            },
            Err(error) if error.is_not_found() => break,
            Err(error) => tracing::error!(%error, "Attach-detach waits until it can read its Lease"),
        }
        tokio::time::sleep(RETRY).await;
    }
    STOPPED.set(0) == 1
}
