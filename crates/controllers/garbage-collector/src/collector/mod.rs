//! The collector's core. Watch events go in; objects that deserve a look, requests and notices come out.
//!
//! The graph only says where to look. Whether to delete is settled by the live reads of a [`Task`].

mod cycles;
mod forecast;
mod orphans;
mod rounds;
mod task;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use informer::HasMeta;
use model::{OwnerRef, Shared, Text, Uid};

pub(crate) use self::forecast::Intent;
pub(crate) use self::rounds::Exemptions;
pub use self::rounds::Round;
use self::rounds::Sweeps;
pub use self::task::{Step, Task};
use crate::catalog::{Catalog, Coordinates, ResourceType, Target, Unresolvable};
use crate::graph::{Change, Graph, ObjectId, Phase, Vertex};
use crate::ledger::Ledger;

/// Something that an operator should hear about.
#[derive(Debug, PartialEq)]
pub enum Notice {
    /// The owner exists, but not in the dependent's namespace.
    InvalidNamespace {
        dependent: Target,
        uid: Uid,
        reference: OwnerRef,
    },
    Unresolvable {
        owner: Coordinates,
        cause: Unresolvable,
    },
}

#[derive(Default)]
pub struct Effects {
    /// The objects to pass to [`Collector::begin`], each to one worker at a time.
    pub due: Vec<ObjectId>,
    pub notices: Vec<Notice>,
}

#[derive(Default)]
pub struct Collector {
    graph: Graph,
    catalog: Catalog,
    /// `None` until it has been read. Nothing can be judged without it.
    ledger: Option<Ledger>,
    sweeps: Sweeps,
    /// Waiting objects that may have closed a cycle.
    suspects: BTreeSet<ObjectId>,
    /// By dependent, the owners to unblock so that a cycle of waiting objects can go.
    deadlocks: BTreeMap<ObjectId, BTreeSet<Uid>>,
    effects: Effects,
}

impl Collector {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    pub fn set_catalog(&mut self, catalog: Catalog) {
        if self.catalog != catalog {
            self.catalog = catalog;
            self.review();
        }
    }

    /// Makes everything due that has work, so a process that is not leading can discard its effects until it does.
    pub fn review(&mut self) {
        let busy = self.graph.vertices().filter(|vertex| self.has_work(vertex)).map(Vertex::id);
        let due: Vec<_> = busy.chain(self.suspects.iter().cloned()).collect();
        self.effects.due.extend(due);
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Observed(resource, object) => self.observed(&resource, object),
            Change::Removed(id) => self.removed(&id),
            Change::Unwatched(resource) => self.graph.ids_of(&resource).iter().for_each(|id| self.unwatched(id)),
        }
    }

    /// The namespace in which the work on this object begins.
    pub(crate) fn namespace(&self, id: &ObjectId) -> Option<&Text> {
        let observed = self.graph.get(id).filter(|vertex| vertex.resource().is_some());
        observed.map(|vertex| &vertex.meta().namespace).or_else(|| Some(&self.graph.unverified(id).next()?.namespace))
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
            self.sweeps.reset(&owner.id(), owner.phase(), owner.phase());
        }
        self.wake(touched);
    }

    fn change_phase(&mut self, id: &ObjectId, before: Phase, after: Phase) {
        self.sweeps.reset(id, before, after);
        if before == Phase::Waiting {
            self.suspects.remove(id);
            self.deadlocks.remove(id);
        }
    }

    /// An object's deletion may wait for another with its UID, so those are looked at too.
    fn wake(&mut self, touched: impl IntoIterator<Item = ObjectId>) {
        let mut due = std::mem::take(&mut self.effects.due);
        for id in touched {
            due.extend(self.graph.with_uid(&id.uid).filter(|vertex| self.has_work(vertex)).map(Vertex::id));
        }
        self.effects.due = due;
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
                !self.blocks_unswept_owner(reference) || self.has_dependents(&dependent.uid)
            }
            _ => false,
        }
    }

    /// Whether the owner has to outlast the dependent's own dependents, and the graph may lack some of those.
    fn blocks_unswept_owner(&self, reference: &OwnerRef) -> bool {
        reference.block_owner_deletion
            && !self.graph.owner(reference).is_some_and(|owner| self.sweeps.is_swept(&owner.id()))
    }

    fn has_dependents(&self, uid: &Uid) -> bool {
        self.graph.with_uid(uid).any(|vertex| self.graph.has_dependents(&vertex.id()))
    }

    /// Whether the finalizer that the collector answers for can come off.
    fn may_finish(&self, vertex: &Vertex) -> bool {
        vertex.meta().deleting && self.sweeps.is_swept(&vertex.id()) && self.awaits_no_dependent(vertex)
    }

    fn awaits_no_dependent(&self, vertex: &Vertex) -> bool {
        match vertex.phase() {
            Phase::Waiting => !self.graph.aliases(vertex).any(Vertex::is_blocked),
            Phase::Orphaning => self.has_let_go(vertex.uid()),
            Phase::Live | Phase::Terminating => false,
        }
    }

    fn phase(&self, id: &ObjectId) -> Phase {
        self.graph.get(id).map_or(Phase::Live, Vertex::phase)
    }
}
