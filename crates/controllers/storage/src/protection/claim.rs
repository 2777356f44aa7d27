//! Keeps a claim while a scheduled pod has it, as `pkg/controller/volume/pvcprotection` does.
//!
//! A key is a namespace, so that one live list of its pods serves all the claims that are being deleted.

use std::{collections::HashMap, fmt, sync::Arc};

use controller::{Context, Controller, Flow, Index, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch};
use features::{Feature, Features};
use model::{
    Encoding, Extension, Name, Parts, Pod, Text,
    storage::{Claim, PodVolume},
};
use prost::Message;
use serde::Deserialize;

use super::{
    has_work,
    unused::{self, Reports, Unused},
};
use crate::object::{key, list_live, set_finalizer};

const FINALIZER: &str = "kubernetes.io/pvc-protection";
const WORKERS: usize = 10;

pub(super) struct ClaimProtection {
    pub(super) claims: Store<Claim>,
    with_work: Index<Text, Claim>,
    pub(super) pods_by_claim: Index<ObjectKey, Pod>,
    /// `None` unless claims report since when they are unused.
    pub(super) reports: Option<Reports>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Finalizers(Text),
    Reports(Text),
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        let (Self::Finalizers(namespace) | Self::Reports(namespace)) = self;
        Flow::of(namespace.as_str())
    }

    fn pool(&self) -> Flow {
        Flow::of(std::mem::discriminant(self))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finalizers(namespace) => write!(f, "finalizers in {namespace}"),
            Self::Reports(namespace) => write!(f, "unused claims in {namespace}"),
        }
    }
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

pub fn start(context: &Context, features: Features) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    let reports = features.has(Feature::PersistentVolumeClaimUnusedSinceTime).then(Reports::default);
    controller::start(context, WORKERS, move |watches| {
        let parts = if reports.is_some() { Parts::of::<Unused>() } else { Parts::NONE };
        let claims = watches.add(Watch::new(parts).on_change(ClaimProtection::claim_changed));
        let pods =
            watches.add(Watch::new(pod_parts()).only(Pod::may_have_storage).on_change(ClaimProtection::pod_changed));
        ClaimProtection {
            with_work: claims.index(|it: &Claim| has_work(&it.meta, FINALIZER).then(|| it.meta.namespace.clone())),
            pods_by_claim: pods.index(claims_of),
            claims,
            reports,
        }
    })
}

fn pod_parts() -> Parts {
    Parts::VOLUMES | Parts::of::<ShutDown>()
}

pub(super) fn claims_of(pod: &Pod) -> Vec<ObjectKey> {
    pod.volumes.iter().filter_map(|it| Some(key(&pod.meta.namespace, &it.claim_name(&pod.meta.name)?))).collect()
}

/// The pod's volumes that stand for this very claim.
pub(super) fn volumes_with<'a>(pod: &'a Pod, claim: &'a Claim) -> impl Iterator<Item = &'a PodVolume> {
    let named = pod.volumes.iter().filter(|it| it.claim_name(&pod.meta.name).is_some_and(|it| *it == *claim.meta.name));
    named.filter(|it| !it.is_ephemeral() || claim.is_controlled_by(&pod.meta))
}

fn holds(pod: &Pod, claim: &Claim) -> bool {
    let is_shut_down = pod.extensions.get::<ShutDown>().is_some();
    pod.node_name.is_some() && volumes_with(pod, claim).any(|it| !(it.is_ephemeral() && is_shut_down))
}

/// Keeps those of a namespace's claims that no pod on the server `uses`. The watch of pods may be behind that of claims.
pub(super) async fn retain_unused(
    cx: &SyncContext<ClaimProtection>,
    namespace: &str,
    claims: &mut HashMap<Name, Arc<Claim>>,
    uses: fn(&Pod, &Claim) -> bool,
) -> Result<()> {
    if claims.is_empty() {
        return Ok(());
    }
    let listed = list_live(cx, namespace, pod_parts(), |pod: Pod| {
        for ObjectKey { name, .. } in claims_of(&pod) {
            if claims.get(&name).is_some_and(|claim| uses(&pod, claim)) {
                claims.remove(&name);
            }
        }
    });
    listed.await
}

impl ClaimProtection {
    fn claim_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Claim>>, new: Option<&Arc<Claim>>) {
        if let Some(claim) = old.into_iter().chain(new).find(|claim| has_work(&claim.meta, FINALIZER)) {
            queue.add(Key::Finalizers(claim.meta.namespace.clone()));
        }
        if let Some(claim) = new.or(old) {
            self.review_report(queue, &ObjectKey::from(&claim.meta));
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let [before, after] = [old, new].map(|pod| pod.is_some_and(|pod| unused::may_run(pod)));
        if let Some(pod) = new.or(old).filter(|_| self.reports.is_some() && before != after) {
            claims_of(pod).iter().for_each(|claim| self.review_report(queue, claim));
        }
        let Some(pod) = old.filter(|_| new.is_none_or(|new| new.extensions.get::<ShutDown>().is_some())) else {
            return;
        };
        if claims_of(pod).iter().any(|it| self.claims.get(&it.namespace, &it.name).is_some_and(|it| it.meta.deleting)) {
            queue.add(Key::Finalizers(pod.meta.namespace.clone()));
        }
    }

    fn is_held(&self, claim: &Claim) -> bool {
        self.pods_by_claim.get(&ObjectKey::from(&claim.meta)).iter().any(|pod| holds(pod, claim))
    }
}

impl Controller for ClaimProtection {
    type Key = Key;

    const NAME: &'static str = "pvc-protection";
    const QUEUE: &'static str = "pvcprotection";

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.claims.all().iter().for_each(|claim| self.claim_changed(queue, None, Some(claim)));
    }

    async fn sync(cx: &SyncContext<Self>, key: &Key) -> Result<Requeue> {
        match key {
            Key::Finalizers(namespace) => sync_finalizers(cx, namespace).await,
            Key::Reports(namespace) => unused::sync(cx, namespace).await,
        }
    }
}

async fn sync_finalizers(cx: &SyncContext<ClaimProtection>, namespace: &Text) -> Result<Requeue> {
    let claims = cx.state(|state| state.with_work.get(namespace));
    let (deleting, unprotected): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| claim.meta.deleting);
    // A claim that cannot be written holds up no other.
    let mut outcome = Ok(());
    for claim in unprotected {
        outcome = outcome.and(set_finalizer(cx, &*claim, FINALIZER, true).await.map(drop));
    }
    let unused = deleting.into_iter().filter(|claim| !cx.state(|state| state.is_held(claim)));
    let mut unused: HashMap<Name, _> = unused.map(|claim| (claim.meta.name.clone(), claim)).collect();
    let candidates = unused.len();
    retain_unused(cx, namespace, &mut unused, holds).await?;
    for claim in unused.values() {
        if !cx.state(|state| state.is_held(claim)) {
            outcome = outcome.and(set_finalizer(cx, &**claim, FINALIZER, false).await.map(drop));
        }
    }
    outcome.map(|()| if unused.len() < candidates { Requeue::SOON } else { Requeue::OnChange })
}
