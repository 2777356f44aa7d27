//! Keeps a claim while a scheduled pod has it, as `pkg/controller/volume/pvcprotection` does.
//!
//! A key is a namespace, so that one live list of its pods serves all the claims that are being deleted.

use std::{collections::HashMap, sync::Arc};

use controller::{Context, Controller, Index, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch};
use model::{Encoding, Extension, Name, Parts, Pod, Text, storage::Claim};
use prost::Message;
use serde::Deserialize;

use super::has_work;
use crate::object::{key, list_live, set_finalizer};

const FINALIZER: &str = "kubernetes.io/pvc-protection";
const WORKERS: usize = 10;

struct ClaimProtection {
    claims: Store<Claim>,
    with_work: Index<Text, Claim>,
    pods_by_claim: Index<ObjectKey, Pod>,
}

/// Marks a pod with ephemeral volumes that only finalizers keep. It may be waiting for its own claims to go.
#[derive(Debug, PartialEq)]
struct ShutDown;

impl Extension for ShutDown {
    type Of = Pod;

    fn decode(pod: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        #[derive(Message, Deserialize)]
        struct WirePod {
            #[prost(message, required, tag = "1")]
            metadata: WireMetadata,
        }
        #[derive(Message, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct WireMetadata {
            #[prost(int64, optional, tag = "10")]
            deletion_grace_period_seconds: Option<i64>,
        }
        let applies = pod.meta.deleting && pod.volumes.iter().any(|volume| volume.is_ephemeral());
        let WirePod { metadata } = applies.then(|| model::decode(encoding, bytes))?.ok()?;
        (metadata.deletion_grace_period_seconds == Some(0)).then_some(Self)
    }
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let claims = watches.add(Watch::new(Parts::NONE).on_change(ClaimProtection::claim_changed));
        let pods = watches.add(Watch::new(pod_parts()).on_change(ClaimProtection::pod_changed));
        ClaimProtection {
            with_work: claims.index(|it: &Claim| has_work(&it.meta, FINALIZER).then(|| it.meta.namespace.clone())),
            pods_by_claim: pods.index(claims_of),
            claims,
        }
    })
}

fn pod_parts() -> Parts {
    Parts::VOLUMES | Parts::of::<ShutDown>()
}

/// The claims that a scheduled pod names.
fn claims_of(pod: &Pod) -> Vec<ObjectKey> {
    let volumes = pod.volumes.iter().filter(|_| pod.node_name.is_some());
    volumes.filter_map(|volume| Some(key(&pod.meta.namespace, &volume.claim_name(&pod.meta.name)?))).collect()
}

/// For a pod that [names](claims_of) the claim.
fn uses(pod: &Pod, claim: &Claim) -> bool {
    let mut volumes =
        pod.volumes.iter().filter(|it| it.claim_name(&pod.meta.name).is_some_and(|it| *it == *claim.meta.name));
    volumes.any(|it| {
        !it.is_ephemeral() || (claim.is_controlled_by(&pod.meta) && pod.extensions.get::<ShutDown>().is_none())
    })
}

impl ClaimProtection {
    fn claim_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        if let Some(claim) = old.into_iter().chain(new).find(|claim| has_work(&claim.meta, FINALIZER)) {
            queue.add(key(&claim.meta.namespace, ""));
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let Some(pod) = old.filter(|_| new.is_none_or(|new| new.extensions.get::<ShutDown>().is_some())) else {
            return;
        };
        if claims_of(pod).iter().any(|it| self.claims.get(&it.namespace, &it.name).is_some_and(|it| it.meta.deleting)) {
            queue.add(key(&pod.meta.namespace, ""));
        }
    }

    fn is_used(&self, claim: &Claim) -> bool {
        self.pods_by_claim.get(&ObjectKey::from(&claim.meta)).iter().any(|pod| uses(pod, claim))
    }
}

impl Controller for ClaimProtection {
    type Key = ObjectKey;

    const NAME: &'static str = "pvc-protection";
    const QUEUE: &'static str = "pvcprotection";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.claims.all().iter().for_each(|claim| self.claim_changed(queue, None, Some(claim)));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let claims = cx.state(|state| state.with_work.get(&key.namespace));
        let (deleting, unprotected): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| claim.meta.deleting);
        // A claim that cannot be written holds up no other.
        let mut outcome = Ok(());
        for claim in unprotected {
            outcome = outcome.and(set_finalizer(cx, &*claim, FINALIZER, true).await.map(drop));
        }
        let unused = deleting.into_iter().filter(|claim| !cx.state(|state| state.is_used(claim)));
        let mut unused: HashMap<Name, _> = unused.map(|claim| (claim.meta.name.clone(), claim)).collect();
        let candidates = unused.len();
        if candidates > 0 {
            // The watch of pods may be behind that of claims.
            let listed = list_live(cx, &key.namespace, pod_parts(), |pod: Pod| {
                for ObjectKey { name, .. } in claims_of(&pod) {
                    if unused.get(&name).is_some_and(|claim| uses(&pod, claim)) {
                        unused.remove(&name);
                    }
                }
            });
            listed.await?;
        }
        for claim in unused.values() {
            if !cx.state(|state| state.is_used(claim)) {
                outcome = outcome.and(set_finalizer(cx, &**claim, FINALIZER, false).await.map(drop));
            }
        }
        outcome.map(|()| if unused.len() < candidates { Requeue::SOON } else { Requeue::OnChange })
    }
}
