//! The writes that make a decision real. Each is a JSON patch that holds only for one version of its claim.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use model::{Meta, Uid};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::extended::NewClaim;
use crate::progress::Observed;
use crate::records::{Binding, FINALIZER, Grant, ResourceClaim};

/// The default of [`Writes::binding_timeout`].
pub const BINDING_TIMEOUT: Duration = Duration::from_secs(600);

/// What must be written to a pod's claims before the pod is bound.
#[derive(Clone, Debug)]
pub struct Writes {
    pub pod: Meta,
    pub claims: Vec<ClaimWrite>,
    /// How long after its allocation a claim's binding conditions are awaited.
    pub binding_timeout: Duration,
    pub(crate) permit: Permit,
    pub(crate) observed: watch::Sender<Observed>,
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
    /// Set if the claim does not exist yet. `claim` then has no UID.
    pub new: Option<NewClaim>,
    pub(crate) needs_timestamp: bool,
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
    /// A claim whose binding conditions took too long. The next attempt gives it other devices.
    pub timed_out: Option<Arc<ResourceClaim>>,
}

/// Takes a claim's devices back, so that the next attempt can allocate others.
#[derive(Clone, Debug, PartialEq)]
pub struct Deallocation {
    pub claim: Arc<ResourceClaim>,
    /// Another writer gave the claim a device that was taken.
    pub contested: bool,
    /// An earlier attempt made the claim for extended resources, so it is deleted instead.
    pub is_leftover: bool,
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
        Receipt { pod: self.pod.uid.clone(), permit: self.permit.clone(), claims: latest, timed_out: None }
    }

    /// Follows what the watch shows of the claims, until the receipt is handed in.
    pub fn observe(&self) -> watch::Receiver<Observed> {
        self.observed.subscribe()
    }

    pub(crate) fn creates_a_claim(&self) -> bool {
        self.claims.iter().any(|write| write.new.is_some())
    }
}

impl ClaimWrite {
    /// The write as it starts at `now`, on `claim`: its own, or the one that was just created for it.
    pub fn started(&self, claim: Arc<ResourceClaim>, now: jiff::Timestamp) -> Self {
        let mut write = Self { claim, ..self.clone() };
        if let Some(allocation) = write.allocation.as_mut().filter(|_| self.needs_timestamp) {
            allocation["allocationTimestamp"] = format!("{now:.0}").into();
        }
        write
    }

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

impl ResourceClaim {
    /// Whether it has binding conditions that are not all true.
    pub fn delays_binding(&self) -> bool {
        self.allocation.as_ref().is_some_and(|allocation| allocation.binding != Binding::Ready)
    }

    /// The patch that lets a delete take effect at once, if it needs one.
    pub fn finalizer_removal(&self) -> Option<ClaimPatch> {
        let index = self.meta.finalizers.iter().position(|held| held == FINALIZER)?;
        Some(patch(self, false, [json!({"op": "remove", "path": format!("/metadata/finalizers/{index}")})]))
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
