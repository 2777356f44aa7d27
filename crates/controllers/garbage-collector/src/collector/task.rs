//! The work on one object, as a sequence of requests.
//!
//! An observed object is read live, then each of its owners is, and a write is made conditional on the version that was
//! read. A virtual owner is looked for wherever its dependents say it is.

use model::{Meta, OwnerRef, Uid};

use super::{Collector, Notice};
use crate::catalog::{Coordinates, Target, Unresolvable};
use crate::graph::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, ObjectId, Phase};
use crate::request::{Edit, Live, Reply, Request, Verb};
use crate::verdict::{OwnerState, Verdict};

/// How often a conflict leads straight to another read before the task backs off.
const MAX_CONFLICTS: u8 = 3;

#[derive(Debug)]
pub enum Step {
    /// Make the request, and pass its reply to [`Collector::resume`].
    Send(Request, Task),
    Done,
    /// A patch was made. Begin again once the watch has had time to show it: if someone undoes the patch while the
    /// watch is broken, no event ever comes.
    Recheck,
    /// Begin again after a backoff.
    Retry,
}

/// Work that is waiting for a reply. It may be dropped, as long as its object is begun again.
#[derive(Debug)]
pub struct Task(Box<Awaiting>);

#[derive(Debug)]
enum Awaiting {
    /// One read answers for these places, as for a cluster-scoped owner with dependents in many namespaces.
    VirtualOwner(Search, Vec<Coordinates>),
    Item(Item),
    Owner(OwnerCheck),
    Write(Item),
}

#[derive(Debug)]
struct Search {
    id: ObjectId,
    places: Vec<Coordinates>,
    retry: bool,
}

#[derive(Debug)]
struct Item {
    id: ObjectId,
    target: Target,
    conflicts: u8,
    /// The read of some owner failed.
    retry: bool,
}

/// An item, and the state of its first few references.
#[derive(Debug)]
struct OwnerCheck {
    item: Item,
    live: Live,
    owner_states: Vec<OwnerState>,
}

impl Item {
    fn send(self, verb: Verb, awaiting: impl FnOnce(Self) -> Awaiting) -> Step {
        Step::Send(Request { target: self.target.clone(), verb }, Task(awaiting(self).into()))
    }

    fn read(self) -> Step {
        self.send(Verb::Get, Awaiting::Item)
    }
}

fn read_owner(target: Target, awaiting: Awaiting) -> Step {
    Step::Send(Request { target, verb: Verb::Get }, Task(awaiting.into()))
}

fn end(retry: bool) -> Step {
    if retry { Step::Retry } else { Step::Done }
}

/// What a live read shows about the owner with this UID.
fn owner_state(owner: &Uid, reply: &Reply) -> OwnerState {
    match reply {
        Reply::Found(live) if live.meta.uid == *owner => OwnerState::of(&live.meta),
        Reply::Found(live) if !live.meta.uid.is_empty() => OwnerState::Dangling,
        Reply::NotFound => OwnerState::Dangling,
        _ => OwnerState::Unknown,
    }
}

impl Collector {
    pub fn begin(&mut self, id: &ObjectId) -> Step {
        if self.ledger.is_none() {
            return Step::Retry;
        }
        self.find_deadlocks();
        let Some(vertex) = self.graph.get(id).filter(|vertex| self.has_work(vertex)) else { return Step::Done };
        let id = id.clone();
        match vertex.resource() {
            Some(resource) => {
                Item { id, target: self.catalog.locate(resource, vertex.meta()), conflicts: 0, retry: false }.read()
            }
            None => {
                let places = self.graph.unverified(&id).cloned().collect();
                self.search(Search { id, places, retry: false })
            }
        }
    }

    pub fn resume(&mut self, task: Task, reply: Reply) -> Step {
        match (*task.0, reply) {
            (Awaiting::VirtualOwner(mut search, places), reply) => {
                let owner_state = owner_state(&search.id.uid, &reply);
                for place in places {
                    match owner_state {
                        OwnerState::Dangling => _ = self.graph.mark_absent(&search.id, place),
                        OwnerState::Unknown => {}
                        _ => self.graph.refute_departure(&search.id, place),
                    }
                }
                // Until a watch shows this owner, nothing else would tell of its deletion.
                search.retry |= owner_state != OwnerState::Dangling;
                self.search(search)
            }
            (Awaiting::Owner(mut check), reply) => {
                let reference = &check.live.meta.owners[check.owner_states.len()];
                let (owner, mut owner_state) = (ObjectId::of_owner(reference), owner_state(&reference.uid, &reply));
                // Another finalizer can keep an owner after its orphan deletion has ended.
                let is_terminating = matches!(&reply, Reply::Found(live) if live.meta.deleting);
                if owner_state == OwnerState::Solid && is_terminating && self.was_orphaned(&owner.uid) {
                    owner_state = OwnerState::Released;
                }
                let place = Coordinates::claimed(&check.live.meta, reference);
                if owner_state == OwnerState::Dangling && self.graph.mark_absent(&owner, place) {
                    self.wake_dependents(&owner);
                }
                check.item.retry |= owner_state == OwnerState::Unknown;
                check.owner_states.push(owner_state);
                self.hear(check)
            }
            (_, Reply::Failed) => Step::Retry,
            (_, Reply::NotFound | Reply::Deleted) => Step::Done,
            (Awaiting::Item(item), Reply::Found(live)) if live.meta.uid == item.id.uid => {
                self.hear(OwnerCheck { item, live, owner_states: Vec::new() })
            }
            (Awaiting::Item(_), Reply::Found(_)) => Step::Done,
            (Awaiting::Write(_), Reply::Found(_)) => Step::Recheck,
            (Awaiting::Item(item) | Awaiting::Write(item), Reply::Conflict) => {
                if item.conflicts == MAX_CONFLICTS {
                    return Step::Retry;
                }
                Item { conflicts: item.conflicts + 1, retry: false, ..item }.read()
            }
        }
    }

    fn search(&mut self, mut search: Search) -> Step {
        while let Some(place) = search.places.pop() {
            // Deleting a CRD deletes its objects and then their kind, so no read can confirm what the watch reported.
            if self.catalog.resolve(&place) == Err(Unresolvable::UnknownKind)
                && self.graph.accept_departure(&search.id, place.clone())
            {
                continue;
            }
            if let Some(target) = self.resolve(&place) {
                let same = |next: &mut Coordinates| self.catalog.resolve(next).is_ok_and(|next| next == target);
                let places = std::iter::from_fn(|| search.places.pop_if(same)).chain([place]).collect();
                return read_owner(target, Awaiting::VirtualOwner(search, places));
            }
        }
        // An earlier search may have found the absence, and been dropped before it got here.
        if self.graph.is_absent_somewhere(&search.id) {
            self.wake_dependents(&search.id);
        }
        end(search.retry)
    }

    fn hear(&mut self, mut check: OwnerCheck) -> Step {
        let object = &check.live.meta;
        while let Some(reference) = object.owners.get(check.owner_states.len()) {
            let owner_state = if self.is_orphaning(reference) {
                OwnerState::Released
            } else if object.deleting && !self.was_orphaned(&reference.uid) {
                OwnerState::Unknown
            } else {
                self.check_namespace(&check.item, reference);
                let place = Coordinates::claimed(object, reference);
                if self.graph.is_absent(&ObjectId::of_owner(reference), place.clone()) {
                    OwnerState::Dangling
                } else if let Some(target) = self.resolve(&place) {
                    return read_owner(target, Awaiting::Owner(check));
                } else if self.is_released(reference) {
                    OwnerState::Released
                } else {
                    OwnerState::Unknown
                }
            };
            check.owner_states.push(owner_state);
        }
        self.conclude(check)
    }

    fn conclude(&self, OwnerCheck { item, live, mut owner_states }: OwnerCheck) -> Step {
        let object = &live.meta;
        // This comes last, since an owner may have entered the ledger and vanished while it was being read.
        for (reference, owner_state) in object.owners.iter().zip(&mut owner_states) {
            *owner_state = match *owner_state {
                _ if self.is_orphaning(reference) => OwnerState::Released,
                OwnerState::Dangling if self.was_orphaned(&reference.uid) => OwnerState::Released,
                OwnerState::Waiting if self.is_released(reference) => OwnerState::Released,
                OwnerState::Dangling | OwnerState::Waiting if object.deleting => OwnerState::Unknown,
                owner_state => owner_state,
            };
        }
        let may_have_dependents = || {
            let mut references = object.owners.iter().zip(&owner_states);
            self.has_dependents(&object.uid)
                || references
                    .any(|(it, owner_state)| *owner_state == OwnerState::Waiting && self.blocks_unswept_owner(it))
        };
        let verdict = match Verdict::reach(object, &owner_states, may_have_dependents) {
            Verdict::Keep if object.deleting => Verdict::editing(self.last_edits(&item.id, object)),
            verdict => verdict,
        };
        let guard = live.preconditions();
        match verdict {
            Verdict::Keep => end(item.retry || self.is_behind(&item.id, object)),
            Verdict::Edit(edits) => item.send(Verb::Patch(guard, edits), Awaiting::Write),
            Verdict::Delete(propagation) => item.send(Verb::Delete(guard, propagation), Awaiting::Write),
        }
    }

    /// The edits that let a deletion already under way complete.
    pub(super) fn last_edits(&self, id: &ObjectId, object: &Meta) -> Vec<Edit> {
        let phase = Phase::of(object);
        if self.graph.get(id).is_some_and(|vertex| vertex.phase() == phase && self.may_finish(vertex)) {
            let ours = if phase == Phase::Orphaning { ORPHAN_FINALIZER } else { FOREGROUND_FINALIZER };
            let finalizers = object.finalizers.iter().enumerate().rev();
            return finalizers.filter(|(_, name)| **name == ours).map(|(at, _)| Edit::RemoveFinalizer(at)).collect();
        }
        let must_give_way = |owner| self.is_deadlock(id, owner) && self.still_closes_cycle(id, owner);
        let deadlocks = object.owners.iter().enumerate().filter(|(_, owner)| must_give_way(owner));
        deadlocks.map(|(at, _)| Edit::UnblockOwner(at)).collect()
    }

    /// Whether the graph shows other references than the server, which may change back without an event.
    fn is_behind(&self, id: &ObjectId, live: &Meta) -> bool {
        self.graph.get(id).is_some_and(|vertex| vertex.meta().owners != live.owners)
    }

    /// A failure needs no retry: only a new catalog or a new reference can change it, and both make the object due.
    fn resolve(&mut self, owner: &Coordinates) -> Option<Target> {
        let report = |&cause: &Unresolvable| {
            self.effects.notices.push(Notice::Unresolvable { owner: owner.clone(), cause });
        };
        self.catalog.resolve(owner).inspect_err(report).ok()
    }

    fn check_namespace(&mut self, item: &Item, reference: &OwnerRef) {
        let namespace = self.graph.owner(reference).map(|owner| &owner.meta().namespace);
        if namespace.is_some_and(|namespace| !namespace.is_empty() && *namespace != item.target.namespace) {
            let (dependent, uid, reference) = (item.target.clone(), item.id.uid.clone(), reference.clone());
            self.effects.notices.push(Notice::InvalidNamespace { dependent, uid, reference });
        }
    }
}
