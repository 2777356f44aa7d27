//! How a pod's volumes lead to claims.

use std::sync::Arc;

use model::storage::{Claim, ClaimRef, PodVolume};
use model::{Meta, Name, Pod, Text};

use crate::{Rejection, Volumes};

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub namespace: Text,
    pub name: Name,
}

impl Key {
    /// The claim behind one of a pod's volumes.
    pub(crate) fn of_volume(pod: &Pod, volume: &PodVolume) -> Option<Self> {
        Some(Self { namespace: pod.meta.namespace.clone(), name: volume.claim_name(&pod.meta.name)?.into() })
    }
}

impl From<&Meta> for Key {
    fn from(meta: &Meta) -> Self {
        Self { namespace: meta.namespace.clone(), name: meta.name.clone() }
    }
}

impl From<&ClaimRef> for Key {
    fn from(claim: &ClaimRef) -> Self {
        Self { namespace: claim.namespace.clone(), name: claim.name.clone() }
    }
}

/// Every claim that a pod uses, with the volume that leads to it.
pub(crate) fn of_pod(pod: &Pod) -> impl Iterator<Item = (Key, &PodVolume)> {
    pod.volumes.iter().filter_map(|volume| Some((Key::of_volume(pod, volume)?, volume)))
}

/// The claims that a pod names itself, which leaves out its ephemeral ones.
pub(crate) fn named_by(pod: &Pod) -> impl Iterator<Item = Key> {
    of_pod(pod).filter(|(_, volume)| !volume.is_ephemeral()).map(|(key, _)| key)
}

/// Anyone could have created a claim under the name that an ephemeral volume expects.
pub(crate) fn check_owner(pod: &Pod, volume: &PodVolume, claim: &Claim) -> Result<(), String> {
    if volume.is_ephemeral() && !claim.is_controlled_by(&pod.meta) {
        return Err(format!("PVC {} was not created for pod {} (pod is not owner)", claim.meta, pod.meta));
    }
    Ok(())
}

impl Volumes {
    pub(crate) fn claim(&self, key: &Key) -> Result<&Arc<Claim>, Rejection> {
        self.claims.get(key).ok_or_else(|| Rejection::not_found("persistentvolumeclaim", &key.name))
    }
}
