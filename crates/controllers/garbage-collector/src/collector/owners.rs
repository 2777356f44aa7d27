//! Which owners must be read, and what a read shows.

use model::{Meta, OwnerRef, Uid};

use super::Collector;
use crate::action::OwnerState;
use crate::catalog::{Address, Coordinates, Unresolvable};
use crate::graph::ObjectId;

pub(crate) enum OwnerCheck {
    Known(OwnerState),
    /// Pass what is there to [`Collector::owner_was_read`].
    Read(Address),
}

#[derive(Debug, PartialEq)]
pub(crate) enum ReferenceWarning {
    /// The owner exists, but not in the dependent's namespace.
    InvalidNamespace {
        dependent: Address,
        uid: Uid,
        reference: OwnerRef,
    },
    Unresolvable {
        owner: Coordinates,
        cause: Unresolvable,
    },
}

impl Collector {
    pub(crate) fn check_owner(&mut self, address: &Address, dependent: &Meta, reference: &OwnerRef) -> OwnerCheck {
        if self.is_orphaning(reference) {
            return OwnerCheck::Known(OwnerState::Released);
        }
        if dependent.deleting && !self.was_orphaned(&reference.uid) {
            return OwnerCheck::Known(OwnerState::Unknown);
        }
        let namespace = self.graph.owner(reference).map(|owner| &owner.meta().namespace);
        if namespace.is_some_and(|namespace| !namespace.is_empty() && *namespace != address.namespace) {
            let (dependent, uid, reference) = (address.clone(), dependent.uid.clone(), reference.clone());
            self.warnings.push(ReferenceWarning::InvalidNamespace { dependent, uid, reference });
        }
        let place = Coordinates::claimed(dependent, reference);
        if self.graph.is_absent(&ObjectId::of_owner(reference), place.clone()) {
            return OwnerCheck::Known(OwnerState::Dangling);
        }
        match self.resolve(&place) {
            Some(owner) => OwnerCheck::Read(owner),
            None if self.is_released(reference) => OwnerCheck::Known(OwnerState::Released),
            None => OwnerCheck::Known(OwnerState::Unknown),
        }
    }

    pub(crate) fn owner_was_read(
        &mut self,
        dependent: &Meta,
        reference: &OwnerRef,
        found: Option<&Meta>,
    ) -> OwnerState {
        let (owner, state) = (ObjectId::of_owner(reference), owner_state(&reference.uid, found));
        if state == OwnerState::Dangling && self.graph.mark_absent(&owner, Coordinates::claimed(dependent, reference)) {
            self.wake_dependents(&owner);
        }
        // Another finalizer can keep an owner after its orphan deletion has ended.
        let is_terminating = state == OwnerState::Solid && found.is_some_and(|owner| owner.deleting);
        if is_terminating && self.was_orphaned(&owner.uid) { OwnerState::Released } else { state }
    }

    /// The reads that would find a virtual owner, each with the places that it answers for. A cluster-scoped owner
    /// with dependents in many namespaces takes one.
    pub(crate) fn virtual_owner_reads(&mut self, id: &ObjectId) -> Vec<(Address, Vec<Coordinates>)> {
        let mut reads: Vec<(Address, Vec<_>)> = Vec::new();
        for place in self.graph.unverified(id).cloned().collect::<Vec<_>>() {
            // Deleting a CRD deletes its objects and then their kind, so no read can confirm what the watch reported.
            let is_unserved = self.catalog.resolve(&place) == Err(Unresolvable::UnknownKind);
            if is_unserved && self.graph.accept_deletion(id, place.clone()) {
                continue;
            }
            match (self.resolve(&place), reads.last_mut()) {
                (Some(address), Some((last, places))) if address == *last => places.push(place),
                (address, _) => reads.extend(address.map(|address| (address, vec![place]))),
            }
        }
        reads
    }

    /// Returns whether the owner is absent from these places.
    pub(crate) fn virtual_owner_was_read(
        &mut self,
        id: &ObjectId,
        places: Vec<Coordinates>,
        found: Option<&Meta>,
    ) -> bool {
        let state = owner_state(&id.uid, found);
        for place in places {
            match state {
                OwnerState::Dangling => _ = self.graph.mark_absent(id, place),
                OwnerState::Unknown => {}
                _ => self.graph.refute_deletion(id, place),
            }
        }
        state == OwnerState::Dangling
    }

    /// Follows all of a virtual owner's reads, so that its dependents are visited once.
    pub(crate) fn wake_dependents_if_absent(&mut self, id: &ObjectId) {
        if self.graph.is_absent_somewhere(id) {
            self.wake_dependents(id);
        }
    }

    /// A failure needs no retry: only a new catalog or a new reference can change it, and both make the key due.
    fn resolve(&mut self, owner: &Coordinates) -> Option<Address> {
        let warn = |&cause: &_| self.warnings.push(ReferenceWarning::Unresolvable { owner: owner.clone(), cause });
        self.catalog.resolve(owner).inspect_err(warn).ok()
    }
}

/// What the object at an owner's address shows about the owner with this UID.
fn owner_state(owner: &Uid, found: Option<&Meta>) -> OwnerState {
    match found {
        Some(object) if object.uid == *owner => OwnerState::of(object),
        Some(object) if object.uid.is_empty() => OwnerState::Unknown,
        _ => OwnerState::Dangling,
    }
}
