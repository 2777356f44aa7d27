//! The owner graph. It records what the watches have shown and decides nothing.
//!
//! Mirrors `pkg/controller/garbagecollector/graph.go`.

mod dot;
mod id;
#[cfg(test)]
mod tests;
mod vertex;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use informer::HasMeta;
use model::{Meta, OwnerRef, Shared, Uid};

pub use self::id::ObjectId;
use self::id::claimed_group;
pub(crate) use self::vertex::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Phase, Vertex};
use crate::catalog::{Coordinates, ResourceType};

/// A position in `Graph::vertices`. Slots are reused, so none leaves this module.
type Slot = u32;

/// What the watches report.
#[derive(Debug)]
pub enum GraphChange {
    /// An object was added or updated.
    Observed(Shared<ResourceType>, Arc<dyn HasMeta>),
    /// An object left its watch.
    Removed(ObjectId),
    /// A resource is no longer watched, at least at this version.
    Unwatched(Shared<ResourceType>),
}

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Unverified,
    /// A watch reported the object's deletion from this place, and no live read has confirmed or refuted that.
    SeenDeleted,
    /// A live read found no such object. UIDs are never reused, so this stays true.
    Absent,
}

/// Objects by [`ObjectId`], with an edge from each dependent to each of its owners.
///
/// The methods that change it return the ids of the vertices whose situation changed.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    vertices: Vec<Option<Vertex>>,
    free: Vec<Slot>,
    /// Hashed by UID alone, so that the vertices that share one are found together.
    by_uid: HashTable<Slot>,
    hasher: DefaultHashBuilder,
    /// `(owner, dependent)`. The other direction is the dependent's own list of references.
    edges: BTreeSet<(Slot, Slot)>,
    /// Every place where a virtual owner is said to be, and wrong places given for observed ones.
    claims: BTreeMap<(Slot, Coordinates), Claim>,
}

impl Graph {
    pub(crate) fn insert(&mut self, resource: &Shared<ResourceType>, object: Arc<dyn HasMeta>) -> Vec<ObjectId> {
        let new = object.metadata();
        let slot = self.find(&new.uid, &resource.group, &resource.kind);
        let slot = slot.unwrap_or_else(|| self.allocate(Vertex::placeholder(&new.uid, resource.clone(), 0)));
        let vertex = self.at_mut(slot);
        vertex.resource = resource.clone();
        let was_virtual = !std::mem::replace(&mut vertex.is_observed, true);
        let previous = std::mem::replace(&mut vertex.object, object.clone());
        let old = previous.metadata();

        let mut touched = Vec::new();
        if was_virtual {
            self.clear_claims(slot);
        }
        if old.owners != new.owners {
            self.unlink(slot, old);
            self.link(slot, new, &mut touched);
            self.prune_owners(old, &mut touched);
        }
        let moved_on = was_virtual || Phase::of(old) != Phase::of(new);
        if moved_on {
            touched.extend(self.dependent_slots(slot).map(|dependent| self.at(dependent).id()));
        }
        if moved_on || old.owners != new.owners {
            touched.push(self.at(slot).id());
        }
        touched
    }

    /// Forgets an object that its watch reports deleted, and notes that against the places that were right for it.
    pub(crate) fn remove(&mut self, id: &ObjectId) -> Vec<ObjectId> {
        let Some(owner) = self.get(id) else { return Vec::new() };
        let mut confirmed = BTreeSet::new();
        for dependent in self.dependents(id).map(Vertex::meta) {
            let references = dependent.owners.iter().filter(|it| it.uid == id.uid && owner.confirms(dependent, it));
            confirmed.extend(references.map(|reference| Coordinates::claimed(dependent, reference)));
        }
        let touched = self.forget(id);
        for place in confirmed {
            self.revise_claim(id, place, Claim::Unverified, Claim::SeenDeleted);
        }
        touched
    }

    /// Forgets an object. If it has dependents it stays as a virtual vertex: leaving a watch is not proof of absence.
    pub(crate) fn forget(&mut self, id: &ObjectId) -> Vec<ObjectId> {
        let Some(slot) = self.slot(id).filter(|&slot| self.at(slot).is_observed) else { return Vec::new() };
        let previous = self.at(slot).object.clone();
        self.unlink(slot, previous.metadata());

        let mut touched = vec![id.clone()];
        if self.dependent_slots(slot).next().is_none() {
            self.release(slot);
        } else {
            let vertex = self.at_mut(slot);
            *vertex = Vertex::placeholder(&id.uid, vertex.resource.clone(), vertex.blockers);
            let claimed: BTreeSet<_> = self.dependents(id).flat_map(|d| places_claimed(d.meta(), id)).collect();
            for coordinates in claimed {
                self.claims.entry((slot, coordinates)).or_insert(Claim::Unverified);
            }
            touched.extend(self.dependents(id).map(Vertex::id));
        }
        self.prune_owners(previous.metadata(), &mut touched);
        touched
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<&Vertex> {
        self.slot(id).map(|slot| self.at(slot))
    }

    /// The vertex with a reference's UID, group and kind.
    pub(crate) fn owner(&self, reference: &OwnerRef) -> Option<&Vertex> {
        self.owner_slot(reference).map(|slot| self.at(slot))
    }

    /// Usually there is only one.
    pub(crate) fn with_uid<'a>(&'a self, uid: &'a Uid) -> impl Iterator<Item = &'a Vertex> {
        let slots = self.by_uid.iter_hash(self.hasher.hash_one(uid));
        slots.map(|&slot| self.at(slot)).filter(move |vertex| vertex.uid() == uid)
    }

    /// This vertex, and those that look like the same object under another resource.
    pub(crate) fn aliases<'a>(&'a self, vertex: &'a Vertex) -> impl Iterator<Item = &'a Vertex> {
        let likeness = |vertex: &'a Vertex| (&vertex.meta().namespace, &vertex.meta().name, vertex.phase());
        self.with_uid(vertex.uid()).filter(move |other| likeness(other) == likeness(vertex))
    }

    pub(crate) fn vertices(&self) -> impl Iterator<Item = &Vertex> {
        self.vertices.iter().flatten()
    }

    pub(crate) fn dependents(&self, owner: &ObjectId) -> impl Iterator<Item = &Vertex> + use<'_> {
        self.slot(owner).into_iter().flat_map(|slot| self.dependent_slots(slot)).map(|slot| self.at(slot))
    }

    pub(crate) fn has_dependents(&self, owner: &ObjectId) -> bool {
        self.dependents(owner).next().is_some()
    }

    pub(crate) fn ids_of(&self, resource: &Shared<ResourceType>) -> Vec<ObjectId> {
        self.vertices().filter(|vertex| vertex.resource() == Some(resource)).map(Vertex::id).collect()
    }

    /// The places where a virtual owner may still be.
    pub(crate) fn unverified(&self, owner: &ObjectId) -> impl Iterator<Item = &Coordinates> + use<'_> {
        let claims = self.slot(owner).into_iter().flat_map(|slot| self.claims_on(slot));
        claims.filter(|(_, claim)| *claim != Claim::Absent).map(|(coordinates, _)| coordinates)
    }

    pub(crate) fn is_absent(&self, owner: &ObjectId, coordinates: Coordinates) -> bool {
        self.slot(owner).is_some_and(|slot| self.claims.get(&(slot, coordinates)) == Some(&Claim::Absent))
    }

    /// Whether a watch has reported the virtual owner's deletion, and no live read has followed.
    pub(crate) fn was_seen_deleted(&self, owner: &ObjectId) -> bool {
        self.slot(owner).is_some_and(|slot| self.claims_on(slot).any(|(_, claim)| claim == Claim::SeenDeleted))
    }

    pub(crate) fn is_absent_somewhere(&self, owner: &ObjectId) -> bool {
        self.slot(owner).is_some_and(|slot| self.claims_on(slot).any(|(_, claim)| claim == Claim::Absent))
    }

    /// Remembers the result of a live read, at most for as long as the vertex lasts. Says whether this ends a search.
    pub(crate) fn mark_absent(&mut self, owner: &ObjectId, coordinates: Coordinates) -> bool {
        let Some(slot) = self.slot(owner) else { return false };
        self.claims.insert((slot, coordinates), Claim::Absent).is_some_and(|before| before != Claim::Absent)
    }

    /// Takes a watch's report of a deletion as final, if there was one at this place.
    pub(crate) fn accept_deletion(&mut self, owner: &ObjectId, place: Coordinates) -> bool {
        self.revise_claim(owner, place, Claim::SeenDeleted, Claim::Absent)
    }

    /// A live read found the owner, whatever a watch reported.
    pub(crate) fn refute_deletion(&mut self, owner: &ObjectId, place: Coordinates) {
        self.revise_claim(owner, place, Claim::SeenDeleted, Claim::Unverified);
    }

    fn revise_claim(&mut self, owner: &ObjectId, place: Coordinates, from: Claim, to: Claim) -> bool {
        let claim = self.slot(owner).and_then(|slot| self.claims.get_mut(&(slot, place)));
        claim.filter(|claim| **claim == from).map(|claim| *claim = to).is_some()
    }

    fn link(&mut self, slot: Slot, dependent: &Meta, touched: &mut Vec<ObjectId>) {
        for reference in dependent.owners.iter() {
            let owner = self.owner_slot(reference).unwrap_or_else(|| self.allocate(Vertex::claimed_by(reference)));
            self.edges.insert((owner, slot));
            let vertex = self.at_mut(owner);
            vertex.blockers += u32::from(reference.block_owner_deletion);
            if !vertex.is_observed {
                self.claims.entry((owner, Coordinates::claimed(dependent, reference))).or_insert_with(|| {
                    touched.push(ObjectId::of_owner(reference));
                    Claim::Unverified
                });
            }
        }
    }

    fn unlink(&mut self, slot: Slot, dependent: &Meta) {
        for reference in dependent.owners.iter() {
            if let Some(owner) = self.owner_slot(reference) {
                self.edges.remove(&(owner, slot));
                self.at_mut(owner).blockers -= u32::from(reference.block_owner_deletion);
            }
        }
    }

    /// Visits an object's former owners: a virtual one may be unneeded now, and one being deleted may be free to go.
    fn prune_owners(&mut self, dependent: &Meta, touched: &mut Vec<ObjectId>) {
        for reference in dependent.owners.iter() {
            let Some(owner) = self.owner_slot(reference) else { continue };
            // An owner that lives on would keep every wrong place that was ever given for it.
            if self.at(owner).is_observed && !self.at(owner).confirms(dependent, reference) {
                self.claims.remove(&(owner, Coordinates::claimed(dependent, reference)));
            }
            if self.at(owner).meta().deleting {
                touched.push(self.at(owner).id());
            } else if !self.at(owner).is_observed && self.dependent_slots(owner).next().is_none() {
                touched.push(self.at(owner).id());
                self.release(owner);
            }
        }
    }

    fn allocate(&mut self, vertex: Vertex) -> Slot {
        let hash = self.hasher.hash_one(vertex.uid());
        let slot = self.free.pop().unwrap_or_else(|| {
            self.vertices.push(None);
            (self.vertices.len() - 1) as Slot
        });
        self.vertices[slot as usize] = Some(vertex);
        let rehash = |slot: &Slot| self.hasher.hash_one(occupant(&self.vertices, *slot).uid());
        self.by_uid.insert_unique(hash, slot, rehash);
        slot
    }

    fn release(&mut self, slot: Slot) {
        let hash = self.hasher.hash_one(self.at(slot).uid());
        if let Ok(entry) = self.by_uid.find_entry(hash, |other| *other == slot) {
            entry.remove();
        }
        self.clear_claims(slot);
        self.vertices[slot as usize] = None;
        self.free.push(slot);
    }

    fn claims_on(&self, owner: Slot) -> impl Iterator<Item = (&Coordinates, Claim)> {
        let claims = self.claims.range((owner, Coordinates::default())..);
        claims.take_while(move |((slot, _), _)| *slot == owner).map(|((_, coordinates), claim)| (coordinates, *claim))
    }

    fn clear_claims(&mut self, owner: Slot) {
        let claimed: Vec<_> = self.claims_on(owner).map(|(coordinates, _)| coordinates.clone()).collect();
        for coordinates in claimed {
            self.claims.remove(&(owner, coordinates));
        }
    }

    fn dependent_slots(&self, owner: Slot) -> impl Iterator<Item = Slot> + use<'_> {
        self.edges.range((owner, Slot::MIN)..=(owner, Slot::MAX)).map(|&(_, dependent)| dependent)
    }

    fn slot(&self, id: &ObjectId) -> Option<Slot> {
        self.find(&id.uid, &id.group, &id.kind)
    }

    fn owner_slot(&self, reference: &OwnerRef) -> Option<Slot> {
        self.find(&reference.uid, claimed_group(reference), &reference.kind)
    }

    fn find(&self, uid: &Uid, group: &str, kind: &str) -> Option<Slot> {
        let is_it =
            |it: &Vertex| it.uid() == uid && it.resource.group == group && it.resource.kind.eq_ignore_ascii_case(kind);
        self.by_uid.find(self.hasher.hash_one(uid), |&slot| is_it(self.at(slot))).copied()
    }

    fn at(&self, slot: Slot) -> &Vertex {
        occupant(&self.vertices, slot)
    }

    fn at_mut(&mut self, slot: Slot) -> &mut Vertex {
        self.vertices[slot as usize].as_mut().expect("indexes hold only occupied slots")
    }
}

fn occupant(vertices: &[Option<Vertex>], slot: Slot) -> &Vertex {
    vertices[slot as usize].as_ref().expect("indexes hold only occupied slots")
}

fn places_claimed<'a>(dependent: &'a Meta, owner: &'a ObjectId) -> impl Iterator<Item = Coordinates> + 'a {
    let references = dependent.owners.iter().filter(move |reference| owner.is_named_by(reference));
    references.map(|reference| Coordinates::claimed(dependent, reference))
}
