//! The work on one UID, as a sequence of requests.
//!
//! An observed object is read live, then each of its owners is, and a write is made conditional on the version that was
//! read. A virtual owner is looked for wherever its dependents say it is.

use model::{Meta, OwnerRef, Uid};

use super::{Collector, Notice};
use crate::catalog::{Coordinates, Target, Unresolvable};
use crate::graph::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Phase};
use crate::request::{Edit, Live, Propagation, Reply, Request, Verb};
use crate::verdict::{Dependents, Standing, Verdict};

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

/// Work that is waiting for a reply. It may be dropped, as long as its UID is begun again.
#[derive(Debug)]
pub struct Task(Box<Awaiting>);

#[derive(Debug)]
enum Awaiting {
    /// One read answers for these places, as for a cluster-scoped owner with dependents in many namespaces.
    VirtualOwner(Search, Vec<Coordinates>),
    Item(Item),
    Owner(Hearing),
    /// The patch that precedes a delete.
    Unblocking(Item, Propagation),
    Write(Item),
}

#[derive(Debug)]
struct Search {
    uid: Uid,
    places: Vec<Coordinates>,
    retry: bool,
}

#[derive(Debug)]
struct Item {
    uid: Uid,
    target: Target,
    conflicts: u8,
    /// The read of some owner failed.
    retry: bool,
}

/// An item, and the standing of its first few references.
#[derive(Debug)]
struct Hearing {
    item: Item,
    live: Live,
    standings: Vec<Standing>,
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
fn standing(owner: &Uid, reply: &Reply) -> Standing {
    match reply {
        Reply::Found(live) if live.meta.uid == *owner => Standing::of(&live.meta),
        Reply::Found(live) if !live.meta.uid.is_empty() => Standing::Dangling,
        Reply::NotFound => Standing::Dangling,
        _ => Standing::Unknown,
    }
}

impl Collector {
    pub fn begin(&mut self, uid: &Uid) -> Step {
        if self.ledger.is_none() {
            return Step::Retry;
        }
        self.find_deadlocks();
        let Some(vertex) = self.graph.get(uid).filter(|vertex| self.has_work(vertex)) else { return Step::Done };
        let uid = uid.clone();
        match vertex.resource() {
            Some(resource) => {
                Item { uid, target: self.catalog.locate(resource, vertex.meta()), conflicts: 0, retry: false }.read()
            }
            None => {
                let places = self.graph.unverified(&uid).cloned().collect();
                self.search(Search { uid, places, retry: false })
            }
        }
    }

    pub fn resume(&mut self, task: Task, reply: Reply) -> Step {
        match (*task.0, reply) {
            (Awaiting::VirtualOwner(mut search, places), reply) => {
                let standing = standing(&search.uid, &reply);
                for place in places {
                    match standing {
                        Standing::Dangling => _ = self.graph.mark_absent(&search.uid, place),
                        Standing::Unknown => {}
                        _ => self.graph.refute_departure(&search.uid, place),
                    }
                }
                // Until a watch shows this owner, nothing else would tell of its deletion.
                search.retry |= standing != Standing::Dangling;
                self.search(search)
            }
            (Awaiting::Owner(mut hearing), reply) => {
                let reference = &hearing.live.meta.owners[hearing.standings.len()];
                let standing = standing(&reference.uid, &reply);
                let place = Coordinates::claimed(&hearing.live.meta, reference);
                if standing == Standing::Dangling && self.graph.mark_absent(&reference.uid, place) {
                    self.wake_dependents(&reference.uid);
                }
                hearing.item.retry |= standing == Standing::Unknown;
                hearing.standings.push(standing);
                self.hear(hearing)
            }
            (_, Reply::Failed) => Step::Retry,
            (_, Reply::NotFound | Reply::Deleted) => Step::Done,
            (Awaiting::Item(item), Reply::Found(live)) if live.meta.uid == item.uid => {
                self.hear(Hearing { item, live, standings: Vec::new() })
            }
            (Awaiting::Item(_), Reply::Found(_)) => Step::Done,
            (Awaiting::Unblocking(item, propagation), Reply::Found(live)) => {
                item.send(Verb::Delete(live.preconditions(), propagation), Awaiting::Write)
            }
            (Awaiting::Write(_), Reply::Found(_)) => Step::Recheck,
            (Awaiting::Item(item) | Awaiting::Unblocking(item, _) | Awaiting::Write(item), Reply::Conflict) => {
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
                && self.graph.accept_departure(&search.uid, place.clone())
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
        if self.graph.is_absent_somewhere(&search.uid) {
            self.wake_dependents(&search.uid);
        }
        end(search.retry)
    }

    fn hear(&mut self, mut hearing: Hearing) -> Step {
        let object = &hearing.live.meta;
        while let Some(reference) = object.owners.get(hearing.standings.len()) {
            let standing = if object.deleting || self.is_released(&reference.uid) {
                Standing::Unknown
            } else {
                self.check_namespace(&hearing.item, reference);
                let place = Coordinates::claimed(object, reference);
                if self.graph.is_absent(&reference.uid, place.clone()) {
                    Standing::Dangling
                } else if let Some(target) = self.resolve(&place) {
                    return read_owner(target, Awaiting::Owner(hearing));
                } else {
                    Standing::Unknown
                }
            };
            hearing.standings.push(standing);
        }
        self.conclude(hearing)
    }

    fn conclude(&self, Hearing { item, live, mut standings }: Hearing) -> Step {
        let object = &live.meta;
        // This comes last, since an owner may have entered the ledger and vanished while it was being read.
        for (reference, standing) in object.owners.iter().zip(&mut standings) {
            if self.is_released(&reference.uid) {
                *standing = Standing::Released;
            }
        }
        let verdict = match Verdict::reach(object, &standings, || self.dependents_of(&item.uid)) {
            Verdict::Keep if object.deleting => Verdict::editing(self.last_edits(object)),
            verdict => verdict,
        };
        let guard = live.preconditions();
        match verdict {
            Verdict::Keep => end(item.retry || self.is_behind(object)),
            Verdict::Edit(edits) => item.send(Verb::Patch(guard, edits), Awaiting::Write),
            Verdict::Delete { first, propagation } if first.is_empty() => {
                item.send(Verb::Delete(guard, propagation), Awaiting::Write)
            }
            Verdict::Delete { first, propagation } => {
                item.send(Verb::Patch(guard, first), |item| Awaiting::Unblocking(item, propagation))
            }
        }
    }

    /// The edits that let a deletion already under way complete.
    pub(super) fn last_edits(&self, object: &Meta) -> Vec<Edit> {
        let phase = Phase::of(object);
        if self.graph.get(&object.uid).is_some_and(|vertex| vertex.phase() == phase && self.may_finish(vertex)) {
            let ours = if phase == Phase::Orphaning { ORPHAN_FINALIZER } else { FOREGROUND_FINALIZER };
            let finalizers = object.finalizers.iter().enumerate().rev();
            return finalizers.filter(|(_, name)| **name == ours).map(|(at, _)| Edit::RemoveFinalizer(at)).collect();
        }
        let deadlocks = object.owners.iter().enumerate().filter(|(_, owner)| self.is_deadlock(object, owner));
        deadlocks.map(|(at, _)| Edit::UnblockOwner(at)).collect()
    }

    /// Whether the graph shows other references than the server, which may change back without an event.
    fn is_behind(&self, live: &Meta) -> bool {
        self.graph.get(&live.uid).is_some_and(|vertex| vertex.meta().owners != live.owners)
    }

    pub(super) fn dependents_of(&self, uid: &Uid) -> Dependents {
        if self.graph.dependents(uid).any(|dependent| dependent.phase() == Phase::Waiting) {
            Dependents::SomeWaiting
        } else if self.graph.has_dependents(uid) {
            Dependents::Some
        } else {
            Dependents::None
        }
    }

    /// A failure needs no retry: only a new catalog or a new reference can change it, and both make the UID due.
    fn resolve(&mut self, owner: &Coordinates) -> Option<Target> {
        let report = |&cause: &Unresolvable| {
            self.effects.notices.push(Notice::Unresolvable { owner: owner.clone(), cause });
        };
        self.catalog.resolve(owner).inspect_err(report).ok()
    }

    fn check_namespace(&mut self, item: &Item, reference: &OwnerRef) {
        let namespace = self.graph.get(&reference.uid).map(|owner| &owner.meta().namespace);
        if namespace.is_some_and(|namespace| !namespace.is_empty() && *namespace != item.target.namespace) {
            let (dependent, uid, reference) = (item.target.clone(), item.uid.clone(), reference.clone());
            self.effects.notices.push(Notice::InvalidNamespace { dependent, uid, reference });
        }
    }
}
