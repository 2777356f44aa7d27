//! Which references an orphan deletion releases, and when its owner may go.
//!
//! Once the owner has gone, a reference to it looks like any dangling one. So every dependent must have lost the
//! reference first, or lie in a scope against which the ledger holds the owner's UID.
//!
//! Objects that share a UID may be one object under two resources, so all of them count as orphaned, except one that is
//! known to live on.

use std::collections::HashSet;

use model::{OwnerRef, Uid};

use super::Collector;
use crate::graph::{Phase, Vertex};
use crate::ledger::{Ledger, Scope};

impl Collector {
    pub(crate) fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref()
    }

    /// Takes the ledger as the API server has confirmed it.
    pub(crate) fn set_ledger(&mut self, ledger: Ledger) {
        let Some(previous) = self.ledger.replace(ledger.clone()) else { return self.wake_all() };
        let added = ledger.without(&previous);
        for owner in added.entries().map(|(_, owner)| owner).collect::<HashSet<_>>() {
            self.wake_dependents_of_all(owner);
        }
    }

    /// The entries that are no longer needed, given scopes that have caught up since the ledger was last set.
    pub(crate) fn obsolete_entries(&self, read: &HashSet<Scope>) -> Ledger {
        let needs_entry = |owner: &Vertex| {
            let is_current = || owner.resource().is_some_and(|resource| read.contains(&Scope::resource(&**resource)));
            self.graph.has_dependents(&owner.id()) && !(keeps_dependents(owner) && is_current())
        };
        let entries = self.ledger.iter().flat_map(Ledger::entries);
        let done =
            entries.filter(|(scope, owner)| read.contains(scope) && !self.graph.with_uid(owner).any(needs_entry));
        done.map(|(scope, owner)| (scope.clone(), owner.clone())).collect()
    }

    /// Whether some object with this UID is being, or was, deleted with the orphan policy.
    pub(super) fn was_orphaned(&self, uid: &Uid) -> bool {
        self.graph.with_uid(uid).any(|vertex| vertex.phase() == Phase::Orphaning)
            || self.ledger.as_ref().is_some_and(|ledger| ledger.lists(uid))
    }

    pub(super) fn is_orphaning(&self, reference: &OwnerRef) -> bool {
        self.graph.owner(reference).is_some_and(|owner| owner.phase() == Phase::Orphaning)
    }

    /// Whether, going by the graph, this reference is to be stripped rather than judged.
    pub(super) fn is_released(&self, reference: &OwnerRef) -> bool {
        !self.graph.owner(reference).is_some_and(keeps_dependents) && self.was_orphaned(&reference.uid)
    }

    /// A dependent in a recorded scope is safe already, and may be impossible to patch.
    pub(super) fn has_released_dependents(&self, owner: &Uid) -> bool {
        let mut recorded = Vec::new();
        let going = self.graph.with_uid(owner).filter(|vertex| !keeps_dependents(vertex));
        going.flat_map(|vertex| self.graph.dependents(&vertex.id())).filter_map(Vertex::resource).all(|resource| {
            if !recorded.contains(&resource) && Scope::around(resource).iter().any(|it| self.is_recorded(it, owner)) {
                recorded.push(resource);
            }
            recorded.contains(&resource)
        })
    }

    fn is_recorded(&self, scope: &Scope, owner: &Uid) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.holds(scope, owner))
    }
}

/// Whether a watch shows that this object is no part of an orphan deletion. A terminating one may have finished its own.
fn keeps_dependents(owner: &Vertex) -> bool {
    owner.resource().is_some() && matches!(owner.phase(), Phase::Live | Phase::Waiting)
}
