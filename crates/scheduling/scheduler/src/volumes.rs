//! Writes the scheduler's choices to persistent volumes and claims.

use std::time::Duration;

use ::volumes::Write;
use backon::{ExponentialBuilder, Retryable};
use client::{Client, Error, ErrorKind, Flow, Patch, Path};
use model::storage::{Claim, ClaimRef, PersistentVolume};
use model::{Kind, Meta};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

/// Tells the volume controller that it may undo the binding if the claim ends up with another volume.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// The pauses come to about three seconds. After that the pod gives up its node and backs off.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(5);

/// Makes the writes in order and stops at the first failure, so that no more claims are tied to the node than must be.
/// Cancels `trouble` before it retries one.
pub(crate) async fn write(client: &Client, writes: &[Write], trouble: &CancellationToken) -> Result<(), String> {
    for write in writes {
        let attempts = (|| attempt(client, write)).retry(RETRIES).when(is_worth_repeating);
        attempts.notify(|_, _| trouble.cancel()).await.map_err(|error| error.message().to_owned())?;
    }
    Ok(())
}

/// A webhook's failure is a certain refusal that may take half a minute each time, so the pod gives up its room.
pub(crate) fn is_worth_repeating(error: &Error) -> bool {
    error.is_transient() && (error.kind() != ErrorKind::Server || error.may_have_happened())
}

async fn attempt(client: &Client, write: &Write) -> client::Result<()> {
    match write {
        Write::BindVolume { volume, claim } => {
            let mut patch = guard(&volume.meta, &volume.resource_version);
            patch["spec"]["claimRef"] = json!({
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.meta.namespace,
                "name": claim.meta.name,
                "uid": claim.meta.uid,
                "resourceVersion": claim.resource_version,
            });
            if volume.claim.is_none() {
                patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
            }
            let is_done = |live: &PersistentVolume| live.claim == Some(ClaimRef::from(&claim.meta));
            patch_once(client, &volume.meta, claim, &patch, is_done).await
        }
        Write::SelectNode { claim, node } => {
            let mut patch = guard(&claim.meta, &claim.resource_version);
            patch["metadata"]["annotations"][Claim::SELECTED_NODE] = json!(node);
            patch_once(client, &claim.meta, claim, &patch, |live: &Claim| live.selected_node.as_ref() == Some(node))
                .await
        }
    }
}

/// A merge patch that applies only to this version of this object.
fn guard(meta: &Meta, resource_version: &str) -> Value {
    json!({"metadata": {"uid": meta.uid, "resourceVersion": resource_version}})
}

/// A conflict may be with this very change, made by an attempt whose reply was lost or for a pod that shares the claim.
async fn patch_once<K: Kind>(
    client: &Client,
    meta: &Meta,
    claim: &Claim,
    patch: &Value,
    is_done: impl FnOnce(&K) -> bool,
) -> client::Result<()> {
    let path = Path::of::<K>().object(meta);
    // Volumes have no namespace, so by default one namespace's slow writes would share a flow with every other's.
    let flow = Flow::of((K::RESOURCE.plural, &claim.meta.namespace));
    match client.patch(&path, Patch::Merge, patch).flow(flow).discard().await {
        Err(conflict) if conflict.is_conflict() => {
            let live = client.get(&path).record::<K>().await?.record;
            if live.meta().uid == meta.uid && is_done(&live) { Ok(()) } else { Err(conflict) }
        }
        outcome => outcome,
    }
}
