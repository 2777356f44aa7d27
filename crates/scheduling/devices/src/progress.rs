//! What the watch shows of a pod's claims while they are being written. The writer waits on it, for a claim that it has
//! created and for binding conditions.

use std::sync::Arc;

use model::{Meta, Uid};

use crate::records::{Binding, ResourceClaim};

#[derive(Debug, Default)]
pub struct Observed {
    claims: Vec<Arc<ResourceClaim>>,
    /// Why there is nothing left to wait for.
    pub(crate) ended: Option<String>,
}

/// A claim whose binding conditions are not yet all true.
#[derive(Debug, PartialEq)]
pub struct Awaited {
    pub claim: Arc<ResourceClaim>,
    /// When it was allocated, in seconds since the Unix epoch.
    pub since: Option<i64>,
}

impl Observed {
    pub(crate) fn note(&mut self, claim: &Arc<ResourceClaim>) {
        self.claims.retain(|other| other.meta.name != claim.meta.name);
        self.claims.push(claim.clone());
    }

    /// Whether the watch has shown the claim. An error means that the pod can no longer use it.
    pub fn has_shown(&self, claim: &Meta) -> Result<bool, String> {
        self.ended.clone().map_or(Ok(self.claims.iter().any(|shown| shown.meta.uid == claim.uid)), Err)
    }

    /// The claim that has been awaited longest, or `None` if the pod can be bound. `written` has its claims as its
    /// writes left them.
    pub fn awaited(&self, pod: &Uid, written: &[Arc<ResourceClaim>]) -> Result<Option<Awaited>, String> {
        if let Some(ended) = &self.ended {
            return Err(ended.clone());
        }
        let mut awaited = Vec::new();
        for written in written {
            let is_later =
                |shown: &&Arc<ResourceClaim>| shown.meta.uid == written.meta.uid && shown.is_newer_than(written);
            let claim = self.claims.iter().find(is_later).unwrap_or(written);
            let is_kept = claim.grants() == written.grants() && claim.reserved_for.contains(pod);
            match claim.allocation.as_ref().filter(|_| is_kept).map(|allocation| &allocation.binding) {
                None => return Err(format!("claim {} got deallocated in the meantime", claim.meta)),
                Some(Binding::Failed(why)) => {
                    return Err(format!("device binding failed: claim={}, {why}", claim.meta.name));
                }
                Some(Binding::Pending(since)) => awaited.push(Awaited { claim: claim.clone(), since: *since }),
                Some(Binding::Ready) => {}
            }
        }
        Ok(awaited.into_iter().min_by_key(|awaited| awaited.since.unwrap_or(i64::MAX)))
    }
}
