//! Creates and deletes the claim for a pod's extended resources, and names it in the pod's status.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use client::{DeleteOptions, Error, Patch, Path};
use devices::{NewClaim, ResourceClaim, Writes};
use model::{Meta, Pod};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{ClaimWriter, MAX_VERSIONS};
use crate::pods::{self, BACKOFF, LivePod};
use crate::volumes::is_worth_repeating;

const MAX_WATCH_LAG: Duration = Duration::from_secs(120);
/// Our own nomination of the pod is a likely cause of one conflict.
const MAX_STATUS_RETRIES: usize = 5;

fn names(live: &LivePod, claim: &Value) -> bool {
    live.status.extended_resource_claim_status["resourceClaimName"] == *claim
}

impl ClaimWriter {
    /// Returns once the watch has shown the claim. The engine takes a claim that it does not know for deleted, so it
    /// would free the devices of one that was allocated sooner.
    pub(super) async fn create(&self, writes: &Writes, new: &NewClaim) -> Result<Arc<ResourceClaim>, String> {
        let path = Path::of::<ResourceClaim>().namespace(&writes.pod.namespace);
        let created = self.client.create(&path, &new.object).record::<ResourceClaim>().await;
        let claim =
            created.map_err(|error| format!("create claim for extended resources: {}", error.message()))?.record;
        let mut observed = writes.observe();
        let shown = observed.wait_for(|observed| observed.has_shown(&claim.meta) != Ok(false));
        match timeout(MAX_WATCH_LAG, shown).await {
            Ok(Ok(observed)) => observed.has_shown(&claim.meta).map(|_| Arc::new(claim)),
            _ => Err(format!("the watch has not shown the new claim {}", claim.meta)),
        }
    }

    pub(super) async fn record_in_pod(&self, pod: &Meta, new: &NewClaim) -> Result<(), String> {
        let claim = &new.pod_status["resourceClaimName"];
        let live = self.set_status(pod, &new.pod_status, |live| !names(live, claim)).await;
        match live.map_err(|error| format!("update pod {pod} ExtendedResourceClaimStatus: {}", error.message()))? {
            Some(live) if live.spec.node_name.is_none() => Ok(()),
            _ => Err(format!("pod {pod} is no longer pending")),
        }
    }

    /// Deletes the claim of this name that was made for the pod, unless the pod has been bound with it.
    pub(super) async fn delete(&self, pod: &Meta, claim: &Meta) -> client::Result<()> {
        let name = json!(claim.name);
        // The pod's next node may have a device plugin, and its kubelet would wait for a claim that is gone.
        let live = self.set_status(pod, &Value::Null, |live| names(live, &name)).await?;
        if live.is_some_and(|live| live.spec.node_name.is_some() && names(&live, &name)) {
            return Ok(());
        }
        let is_own = |it: &Arc<ResourceClaim>| it.extended_for().is_some_and(|owner| owner.uid == pod.uid);
        let mut latest = self.read(claim).await?.filter(is_own);
        for _ in 0..MAX_VERSIONS {
            let Some((current, patch)) = latest.as_ref().and_then(|it| Some((it, it.finalizer_removal()?))) else {
                break;
            };
            latest = self.write(current, &patch).await?.filter(is_own);
        }
        let Some(current) = latest else { return Ok(()) };
        let options = DeleteOptions::default().uid(&current.meta.uid);
        let deleted = self.client.delete(&Path::of::<ResourceClaim>().object(claim), &options).discard().await;
        deleted.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    /// Sets `status.extendedResourceClaimStatus` if the pod is pending and `needs` it. Returns the pod as it was before.
    async fn set_status(
        &self,
        pod: &Meta,
        status: &Value,
        needs: impl Fn(&LivePod) -> bool,
    ) -> client::Result<Option<LivePod>> {
        let pod = Pod { meta: pod.clone(), ..Pod::default() };
        let attempt = || async {
            let live = LivePod::read(&self.client, &pod).await?;
            if let Some(live) = live.as_ref().filter(|live| live.spec.node_name.is_none() && needs(live)) {
                let guard = json!({"resourceVersion": live.metadata.resource_version});
                let patch = json!({"metadata": guard, "status": {"extendedResourceClaimStatus": status}});
                self.client.patch(&pods::path(&pod).subresource("status"), Patch::Merge, &patch).discard().await?;
            }
            Ok(live)
        };
        let attempts = attempt.retry(BACKOFF.with_max_times(MAX_STATUS_RETRIES));
        attempts
            .when(|error: &Error| error.is_conflict() || is_worth_repeating(error))
            .notify(|_, _| self.trouble.cancel())
            .await
    }
}
