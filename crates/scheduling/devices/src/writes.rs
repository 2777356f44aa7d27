//! The writes that make a decision real. Each is a JSON patch that holds only for one version of its claim.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use model::{Meta, Uid};
use serde_json::{Value, json};

use crate::records::{Grant, ResourceClaim};

const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// What must be written to a pod's claims before the pod is bound.
#[derive(Clone, Debug)]
pub struct Writes {
    pub pod: Meta,
    pub claims: Vec<ClaimWrite>,
    pub(crate) permit: Permit,
}

/// Taken once, by whoever comes first: the writer, to start, or [`Devices::release`](crate::Devices::release), to call
/// the writes off. So devices are never given back while a write that grants them may be on its way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Permit(Arc<AtomicBool>);

#[derive(Clone, Debug)]
pub struct ClaimWrite {
    /// The claim as the decision saw it.
    pub claim: Arc<ResourceClaim>,
    /// The new `status.allocation`, unless the claim has one.
    pub allocation: Option<Value>,
    /// The devices that the claim must hold for the pod to run on the chosen node.
    pub(crate) grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimPatch {
    /// The patch is for the `status` subresource.
    pub status: bool,
    pub operations: Value,
}

/// A claim has changed so that the decision no longer holds.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("claim {claim} got {change} in the meantime")]
pub struct Overtaken {
    claim: String,
    change: &'static str,
}

/// The end of a pod's [`Writes`]: none of them can land any more.
#[derive(Debug)]
pub struct Receipt {
    pub(crate) pod: Uid,
    pub(crate) permit: Permit,
    pub(crate) claims: Vec<Arc<ResourceClaim>>,
}

/// Takes a claim's devices back, so that the next attempt can allocate others.
#[derive(Clone, Debug, PartialEq)]
pub struct Deallocation {
    pub claim: Arc<ResourceClaim>,
    /// Another writer gave the claim a device that was taken.
    pub contested: bool,
}

impl Permit {
    pub(crate) fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Writes {
    /// Call before the first write. False means that the reservation was released, and nothing may be written.
    pub fn begin(&self) -> bool {
        self.permit.take()
    }

    /// `latest` holds the newest version that the server has shown of each claim that may have been written.
    pub fn receipt(&self, latest: Vec<Arc<ResourceClaim>>) -> Receipt {
        Receipt { pod: self.pod.uid.clone(), permit: self.permit.clone(), claims: latest }
    }
}

impl ClaimWrite {
    /// The next patch on the way to `current` being allocated and reserved for `pod`, or `None` if it is. `current` is
    /// `None` when the claim is gone.
    pub fn next_patch(&self, pod: &Meta, current: Option<&ResourceClaim>) -> Result<Option<ClaimPatch>, Overtaken> {
        let overtaken = |change| Overtaken { claim: self.claim.meta.to_string(), change };
        let current = current.filter(|current| current.meta.uid == self.claim.meta.uid && !current.meta.deleting);
        let current = current.ok_or_else(|| overtaken("deleted"))?;
        let consumer = json!({"resource": "pods", "name": pod.name, "uid": pod.uid.to_string()});
        let reserve = match current.reserved_for.len() {
            0 => add("/status/reservedFor", json!([consumer])),
            _ => add("/status/reservedFor/-", consumer),
        };
        match (&current.allocation, &self.allocation) {
            (Some(present), _) if present.grants != self.grants => Err(overtaken("allocated elsewhere")),
            (Some(_), _) if current.reserved_for.contains(&pod.uid) => Ok(None),
            (Some(_), _) => Ok(Some(patch(current, true, [reserve]))),
            (None, None) => Err(overtaken("deallocated")),
            (None, Some(_)) if !current.meta.has_finalizer(FINALIZER) => {
                let finalizers: Vec<_> =
                    current.meta.finalizers.iter().map(|held| &**held).chain([FINALIZER]).collect();
                Ok(Some(patch(current, false, [add("/metadata/finalizers", json!(finalizers))])))
            }
            (None, Some(new)) => Ok(Some(patch(current, true, [add("/status/allocation", new.clone()), reserve]))),
        }
    }

    /// The patch that takes `pod` out of `current`'s consumers, if it is one. The allocation stays.
    pub fn undo_patch(pod: &Meta, current: &ResourceClaim) -> Option<ClaimPatch> {
        let index = current.reserved_for.iter().position(|consumer| *consumer == pod.uid)?;
        Some(patch(current, true, [json!({"op": "remove", "path": format!("/status/reservedFor/{index}")})]))
    }
}

impl Deallocation {
    /// After a conflict there is nothing to retry: the claim has changed, and the pod gets another attempt.
    pub fn patch(&self) -> ClaimPatch {
        patch(&self.claim, true, [add("/status", json!({}))])
    }
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// If the claim has moved on, the server answers Conflict, or Invalid if an operation no longer applies.
fn patch(claim: &ResourceClaim, status: bool, operations: impl IntoIterator<Item = Value>) -> ClaimPatch {
    let guard = add("/metadata/resourceVersion", json!(claim.resource_version));
    ClaimPatch { status, operations: [guard].into_iter().chain(operations).collect() }
}
