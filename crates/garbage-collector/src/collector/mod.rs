//! The collector's core. Watch events go in; UIDs that deserve a look, requests and notices come out.
//!
//! The graph only says where to look. Whether to delete is settled by the live reads of a [`Task`].

mod cycles;
mod forecast;
mod orphans;
mod task;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use informer::HasMeta;
use model::{Meta, OwnerRef, Shared, Uid};

pub(crate) use self::forecast::Intent;
pub use self::orphans::Round;
pub use self::task::{Step, Task};
use crate::catalog::{Catalog, Coordinates, ResourceType, Target, Unresolvable};
use crate::graph::{Change, Graph, Phase, Vertex};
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
    /// The UIDs to pass to [`Collector::begin`], each to one worker at a time.
    pub due: Vec<Uid>,
    pub notices: Vec<Notice>,
}

#[derive(Default)]
pub struct Collector {
    graph: Graph,
    catalog: Catalog,
    /// `None` until it has been read. Nothing can be judged without it.
    ledger: Option<Ledger>,
    /// Orphaning owners that no round has taken yet.
    unswept: BTreeSet<Uid>,
    /// Orphaning owners whose dependents are all in the graph or covered by the ledger.
    swept: HashSet<Uid>,
    /// Waiting objects that may have closed a cycle.
    suspects: BTreeSet<Uid>,
    /// By dependent, the owners to unblock so that a cycle of waiting objects can go.
    deadlocks: BTreeMap<Uid, BTreeSet<Uid>>,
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
        let busy = self.graph.vertices().filter(|vertex| self.has_work(vertex)).map(|vertex| vertex.uid());
        let due: Vec<_> = busy.chain(&self.suspects).cloned().collect();
        self.effects.due.extend(due);
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Observed(resource, object) => self.observed(&resource, object),
            Change::Removed(uid) => self.removed(&uid),
            Change::Unwatched(resource) => self.graph.uids_of(&resource).iter().for_each(|uid| self.unwatched(uid)),
        }
    }

    fn observed(&mut self, resource: &Shared<ResourceType>, object: Arc<dyn HasMeta>) {
        let uid = object.metadata().uid.clone();
        let (before, after) = (self.phase(&uid), Phase::of(object.metadata()));
        let touched = self.graph.insert(resource, object);
        if before != after {
            self.leave_phase(&uid, before);
            if after == Phase::Orphaning {
                self.unswept.insert(uid.clone());
            }
        }
        if after == Phase::Waiting && !touched.is_empty() {
            self.suspect_cycle(&uid);
        }
        self.wake(touched);
    }

    fn removed(&mut self, uid: &Uid) {
        self.leave_phase(uid, self.phase(uid));
        let touched = self.graph.remove(uid);
        self.wake(touched);
    }

    fn unwatched(&mut self, uid: &Uid) {
        self.leave_phase(uid, self.phase(uid));
        let touched = self.graph.forget(uid);
        self.wake(touched);
    }

    fn leave_phase(&mut self, uid: &Uid, phase: Phase) {
        match phase {
            Phase::Orphaning => {
                self.unswept.remove(uid);
                self.swept.remove(uid);
            }
            Phase::Waiting => {
                self.suspects.remove(uid);
                self.deadlocks.remove(uid);
            }
            Phase::Live | Phase::Terminating => {}
        }
    }

    fn wake(&mut self, touched: impl IntoIterator<Item = Uid>) {
        for uid in touched {
            if self.graph.get(&uid).is_some_and(|vertex| self.has_work(vertex)) {
                self.effects.due.push(uid);
            }
        }
    }

    fn wake_dependents(&mut self, owner: &Uid) {
        let dependents: Vec<_> = self.graph.dependents(owner).map(|dependent| dependent.uid().clone()).collect();
        self.wake(dependents);
    }

    /// Whether the graph gives any reason to spend a request on this vertex. A healthy cluster costs none.
    fn has_work(&self, vertex: &Vertex) -> bool {
        if vertex.resource().is_none() {
            return self.graph.unverified(vertex.uid()).next().is_some();
        }
        let object = vertex.meta();
        self.may_finish(vertex) || object.owners.iter().any(|reference| self.is_doubtful(object, reference))
    }

    fn is_doubtful(&self, dependent: &Meta, reference: &OwnerRef) -> bool {
        if self.is_released(&reference.uid) {
            return true;
        }
        if dependent.deleting {
            return self.is_deadlock(dependent, reference);
        }
        match self.graph.get(&reference.uid).filter(|owner| owner.resource().is_some()) {
            Some(owner) => owner.phase() == Phase::Waiting || !owner.confirms(dependent, reference),
            // A virtual owner is looked up once, on behalf of all its dependents.
            None => self.graph.is_absent(&reference.uid, Coordinates::claimed(dependent, reference)),
        }
    }

    /// Whether the finalizer that the collector answers for can come off.
    fn may_finish(&self, vertex: &Vertex) -> bool {
        match vertex.phase() {
            Phase::Waiting => !vertex.is_blocked(),
            Phase::Orphaning => self.has_let_go(vertex.uid()),
            Phase::Live | Phase::Terminating => false,
        }
    }

    fn phase(&self, uid: &Uid) -> Phase {
        self.graph.get(uid).map_or(Phase::Live, Vertex::phase)
    }
}
