//! The collector's state and rules. Graph changes go in, and the keys that have work come out. It does no I/O.
//!
//! The graph only says where to look. Whether to delete is settled by a sync's live reads and preconditions.

mod cycles;
mod orphans;
mod owners;
mod rehearsal;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use informer::HasMeta;
use model::{Meta, OwnerRef, Shared, Uid};

pub(crate) use self::owners::{OwnerCheck, ReferenceWarning};
pub(crate) use self::rounds::Round;
use self::rounds::Rounds;
use crate::action::{Action, MetadataEdit, OwnerState};
use crate::catalog::{Address, Catalog, Coordinates, ResourceType};
use crate::graph::{FOREGROUND_FINALIZER, Graph, GraphChange, ORPHAN_FINALIZER, ObjectId, Phase, Vertex};
use crate::key::Key;
use crate::ledger::Ledger;

#[derive(Default)]
pub struct Collector {
    pub(crate) graph: Graph,
    catalog: Catalog,
    /// `None` until it has been read. Nothing can be decided without it.
    ledger: Option<Ledger>,
    rounds: Rounds,
    /// Waiting objects that may have closed a cycle.
    suspects: BTreeSet<ObjectId>,
    /// By dependent, the owners to unblock so that a cycle of waiting objects can go.
    deadlocks: BTreeMap<ObjectId, BTreeSet<Uid>>,
    /// The keys that have gained work since they were last taken.
    pub due: Vec<Key>,
    pub(crate) warnings: Vec<ReferenceWarning>,
}

impl Collector {
    pub fn apply(&mut self, change: GraphChange) {
        match change {
            GraphChange::Observed(resource, object) => self.observed(&resource, object),
            GraphChange::Removed(id) => self.removed(&id),
            GraphChange::Unwatched(resource) => self.graph.ids_of(&resource).iter().for_each(|id| self.unwatched(id)),
        }
    }

    pub(crate) fn set_catalog(&mut self, catalog: Catalog) {
        if self.catalog != catalog {
            self.catalog = catalog;
            self.wake_all();
        }
    }

    /// Makes every object due that has work.
    pub(crate) fn wake_all(&mut self) {
        let suspects = self.suspects.iter().filter_map(|id| self.graph.get(id));
        let busy = self.graph.vertices().filter(|vertex| self.has_work(vertex));
        let due: Vec<_> = busy.chain(suspects).map(|vertex| key_of(&self.graph, vertex)).collect();
        self.due.extend(due);
    }

    /// Where to read an observed object, if it has work.
    pub(crate) fn address_if_due(&mut self, id: &ObjectId) -> Option<Address> {
        self.ledger.as_ref()?;
        self.find_deadlocks();
        let vertex = self.graph.get(id).filter(|vertex| self.has_work(vertex))?;
        Some(self.catalog.locate(vertex.resource()?, vertex.meta()))
    }

    /// The write that an object needs, given one version of it and the live state of each of its references.
    pub(crate) fn decide(&self, id: &ObjectId, object: &Meta, mut owners: Vec<OwnerState>) -> Option<Action> {
        // An owner may have entered the ledger and vanished while it, or a later one, was being read.
        for (reference, state) in object.owners.iter().zip(&mut owners) {
            *state = match *state {
                _ if self.is_orphaning(reference) => OwnerState::Released,
                OwnerState::Dangling if self.was_orphaned(&reference.uid) => OwnerState::Released,
                OwnerState::Waiting if self.is_released(reference) => OwnerState::Released,
                OwnerState::Dangling | OwnerState::Waiting if object.deleting => OwnerState::Unknown,
                state => state,
            };
        }
        let may_have_dependents = || {
            let mut references = object.owners.iter().zip(&owners);
            self.has_dependents(&object.uid)
                || self.rounds.may_have_unseen_blockers(id, object)
                || references.any(|(it, state)| *state == OwnerState::Waiting && self.blocks_owner_before_round(it))
        };
        Action::choose(object, &owners, may_have_dependents)
            .or_else(|| object.deleting.then(|| self.last_edits(id, object)).and_then(Action::patch))
    }

    /// The edits that let a deletion already under way complete.
    fn last_edits(&self, id: &ObjectId, object: &Meta) -> Vec<MetadataEdit> {
        let phase = Phase::of(object);
        if self.graph.get(id).is_some_and(|vertex| vertex.phase() == phase && self.may_finish(vertex)) {
            let ours = if phase == Phase::Orphaning { ORPHAN_FINALIZER } else { FOREGROUND_FINALIZER };
            let finalizers = object.finalizers.iter().enumerate().rev().filter(|(_, name)| **name == ours);
            return finalizers.map(|(at, _)| MetadataEdit::RemoveFinalizer(at)).collect();
        }
        let must_unblock = |owner| self.is_deadlock(id, owner) && self.still_closes_cycle(id, owner);
        let deadlocks = object.owners.iter().enumerate().filter(|(_, owner)| must_unblock(owner));
        deadlocks.map(|(at, _)| MetadataEdit::UnblockOwner(at)).collect()
    }

    /// Whether the graph shows other references than this version, which may change back without an event.
    pub(crate) fn is_behind(&self, id: &ObjectId, object: &Meta) -> bool {
        self.graph.get(id).is_some_and(|vertex| vertex.meta().owners != object.owners)
    }

    fn observed(&mut self, resource: &Shared<ResourceType>, object: Arc<dyn HasMeta>) {
        let id = ObjectId::new(resource, &object.metadata().uid);
        let (before, after) = (self.phase(&id), Phase::of(object.metadata()));
        let touched = self.graph.insert(resource, object);
        if before != after {
            self.change_phase(&id, before, after);
            if after == Phase::Orphaning {
                self.wake_dependents_of_all(&id.uid);
            }
        }
        if after == Phase::Waiting && !touched.is_empty() {
            self.suspect_cycle(&id);
        }
        self.wake(touched);
    }

    fn removed(&mut self, id: &ObjectId) {
        self.change_phase(id, self.phase(id), Phase::Live);
        let touched = self.graph.remove(id);
        self.wake(touched);
    }

    /// The object may live on unseen, so its owners need another round.
    fn unwatched(&mut self, id: &ObjectId) {
        self.change_phase(id, self.phase(id), Phase::Live);
        let references = self.graph.get(id).map(|vertex| vertex.meta().owners.clone()).unwrap_or_default();
        let touched = self.graph.forget(id);
        for owner in references.iter().flat_map(|reference| self.graph.with_uid(&reference.uid)) {
            self.due.extend(self.rounds.reset(&owner.id(), owner.phase(), owner.phase()));
        }
        self.wake(touched);
    }

    fn change_phase(&mut self, id: &ObjectId, before: Phase, after: Phase) {
        self.due.extend(self.rounds.reset(id, before, after));
        if before == Phase::Waiting {
            self.suspects.remove(id);
            self.deadlocks.remove(id);
        }
    }

    /// An object's deletion may wait for another with its UID, so those are looked at too. A virtual one's lookup never
    /// does, and would wake itself through such a dependent without end.
    fn wake(&mut self, touched: impl IntoIterator<Item = ObjectId>) {
        let mut due = std::mem::take(&mut self.due);
        for id in touched {
            let affected = self.graph.with_uid(&id.uid).filter(|it| it.resource().is_some() || it.id() == id);
            due.extend(affected.filter(|it| self.has_work(it)).map(|it| key_of(&self.graph, it)));
        }
        self.due = due;
    }

    fn wake_dependents(&mut self, owner: &ObjectId) {
        let dependents: Vec<_> = self.graph.dependents(owner).map(Vertex::id).collect();
        self.wake(dependents);
    }

    fn wake_dependents_of_all(&mut self, uid: &Uid) {
        let owners: Vec<_> = self.graph.with_uid(uid).map(Vertex::id).collect();
        owners.iter().for_each(|owner| self.wake_dependents(owner));
    }

    /// Whether the graph gives any reason to spend a request on this vertex. A healthy cluster costs none.
    fn has_work(&self, vertex: &Vertex) -> bool {
        if vertex.resource().is_none() {
            return self.graph.unverified(&vertex.id()).next().is_some();
        }
        self.may_finish(vertex) || vertex.meta().owners.iter().any(|reference| self.is_doubtful(vertex, reference))
    }

    fn is_doubtful(&self, vertex: &Vertex, reference: &OwnerRef) -> bool {
        let dependent = vertex.meta();
        if self.is_released(reference) {
            return true;
        }
        if dependent.deleting {
            return self.is_deadlock(&vertex.id(), reference);
        }
        match self.graph.owner(reference) {
            // A virtual owner is looked up once, on behalf of all its dependents.
            Some(owner) if owner.resource().is_none() => {
                self.graph.is_absent(&owner.id(), Coordinates::claimed(dependent, reference))
            }
            Some(owner) if !owner.confirms(dependent, reference) => true,
            // What seems to have no dependents waits until that is known, which spares it a foreground deletion.
            Some(owner) if owner.phase() == Phase::Waiting => {
                !self.blocks_owner_before_round(reference) || self.has_dependents(&dependent.uid)
            }
            _ => false,
        }
    }

    /// Whether the owner has to outlast the dependent's own dependents, and the graph may lack some of those.
    fn blocks_owner_before_round(&self, reference: &OwnerRef) -> bool {
        reference.block_owner_deletion
            && !self.graph.owner(reference).is_some_and(|owner| self.rounds.has_ended_for(&owner.id()))
    }

    fn has_dependents(&self, uid: &Uid) -> bool {
        self.graph.with_uid(uid).any(|vertex| self.graph.has_dependents(&vertex.id()))
    }

    /// Whether the finalizer that the collector answers for can come off.
    fn may_finish(&self, vertex: &Vertex) -> bool {
        vertex.meta().deleting && self.rounds.has_ended_for(&vertex.id()) && self.awaits_no_dependent(vertex)
    }

    fn awaits_no_dependent(&self, vertex: &Vertex) -> bool {
        match vertex.phase() {
            Phase::Waiting => !self
                .graph
                .aliases(vertex)
                .any(|it| it.is_blocked() || self.rounds.may_have_unseen_blockers(&it.id(), it.meta())),
            Phase::Orphaning => self.has_released_dependents(vertex.uid()),
            Phase::Live | Phase::Terminating => false,
        }
    }

    fn phase(&self, id: &ObjectId) -> Phase {
        self.graph.get(id).map_or(Phase::Live, Vertex::phase)
    }
}

fn key_of(graph: &Graph, vertex: &Vertex) -> Key {
    let id = vertex.id();
    if vertex.resource().is_some() {
        return Key::Object(id, vertex.meta().namespace.clone());
    }
    let namespace = graph.unverified(&id).next().map(|place| place.namespace.clone());
    Key::VirtualOwner(id, namespace.unwrap_or_default())
}
