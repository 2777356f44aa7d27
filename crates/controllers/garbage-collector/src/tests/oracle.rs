//! Replays a cluster's history, and finds the collector's writes that break a promise.

use std::collections::{BTreeMap, BTreeSet};

use model::{Encoding, Meta, Name, OwnerRef, Record, Text, Uid};
use serde_json::Value;
use simulator::Change;

use super::{KINDS, property::HOLD};
use crate::graph::Phase;

pub(super) const EARLY: &str = "ended a foreground deletion early";
pub(super) const SAME_UID: &str = "took a living owner for an orphaned one with its UID";

/// Kind, namespace and name.
type Place = (usize, Text, Name);
/// Objects of different kinds may share a UID.
type Id = (usize, Uid);

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) objects: BTreeMap<Place, Meta>,
    pub(super) faults: Vec<String>,
    pub(super) collected: usize,
    foregrounded: BTreeSet<Id>,
    /// `(dependent, owner)`, for the blocking references that stood when their owner was deleted in the foreground.
    awaited: BTreeSet<(Id, Place, Uid)>,
    /// `(dependent, owner)`, for every blocking reference that ever stood.
    blocked: BTreeSet<(Uid, Uid)>,
    orphaners: BTreeSet<Uid>,
    /// `(dependent, owner)`, for the references that stood when their owner was deleted with the orphan policy.
    orphaned: BTreeSet<(Id, Place, Uid)>,
}

/// Where a reference points, if anywhere.
fn address(dependent: &Meta, reference: &OwnerRef) -> Option<Place> {
    let kind = KINDS.iter().position(|(_, kind, _)| reference.kind == *kind)?;
    let namespace = if KINDS[kind].2 { dependent.namespace.clone() } else { Text::default() };
    (!KINDS[kind].2 || !namespace.is_empty()).then(|| (kind, namespace, reference.name.clone()))
}

fn refers_to(dependent: &Meta, place: &Place, uid: &Uid, must_block: bool) -> bool {
    let mut references =
        dependent.owners.iter().filter(|it| it.uid == *uid && (it.block_owner_deletion || !must_block));
    references.any(|reference| address(dependent, reference).as_ref() == Some(place))
}

impl Oracle {
    pub(super) fn follow(&mut self, change: &Change, is_by_collector: bool) {
        let Some(kind) = KINDS.iter().position(|(plural, ..)| change.resource.starts_with(plural)) else { return };
        let decode = |object: &Value| Meta::decode(Encoding::Json, object.to_string().as_bytes()).unwrap().record;
        let [old, new] = [&change.old, &change.new].map(|object| object.as_deref().map(decode));
        let object = old.as_ref().or(new.as_ref()).unwrap();
        let (id, place) = ((kind, object.uid.clone()), (kind, object.namespace.clone(), object.name.clone()));
        let is_delete = !object.deleting && new.as_ref().is_none_or(|new| new.deleting);
        if is_by_collector {
            self.collected += usize::from(is_delete);
            let fault = if is_delete { self.judge_delete(&id, object) } else { self.judge_patch(&place, object, &new) };
            self.faults.extend(fault.map(|fault| format!("{fault}: {object:?}")));
        }

        let dependents = |must_block| {
            let found = self.objects.iter().filter(|(_, it)| refers_to(it, &place, &id.1, must_block));
            Vec::from_iter(found.map(|((kind, ..), it)| ((*kind, it.uid.clone()), place.clone(), id.1.clone())))
        };
        match new.as_ref().filter(|_| is_delete).map(Phase::of) {
            Some(Phase::Waiting) => {
                self.awaited.extend(dependents(true));
                self.foregrounded.insert(id.clone());
            }
            Some(Phase::Orphaning) => {
                self.orphaned.extend(dependents(false));
                self.orphaners.insert(id.1.clone());
            }
            _ => {}
        }
        for (pairs, must_block) in [(&mut self.awaited, true), (&mut self.orphaned, false)] {
            pairs.retain(|(it, at, uid)| {
                *it != id || new.as_ref().is_some_and(|new| refers_to(new, at, uid, must_block))
            });
        }
        let blocking = new.iter().flat_map(|new| new.owners.iter()).filter(|it| it.block_owner_deletion);
        self.blocked.extend(blocking.map(|reference| (id.1.clone(), reference.uid.clone())));
        self.objects.remove(&place);
        self.objects.extend(new.map(|new| (place, new)));
    }

    fn judge_delete(&self, id: &Id, object: &Meta) -> Option<&'static str> {
        if object.owners.is_empty() || !object.owners.iter().all(|reference| self.is_void(object, reference)) {
            return Some("deleted an object that is not garbage");
        }
        self.orphaned.iter().any(|(dependent, ..)| dependent == id).then_some("deleted an orphan")
    }

    fn judge_patch(&self, place: &Place, old: &Meta, new: &Option<Meta>) -> Option<&'static str> {
        let Some(new) = new.as_ref().filter(|new| new.finalizers == old.finalizers) else {
            if !old.deleting || (old.has_finalizer(HOLD) && !new.as_ref().is_some_and(|new| new.has_finalizer(HOLD))) {
                return Some("removed a finalizer that was not due");
            }
            let is_awaited = self.awaited.iter().any(|(_, at, uid)| at == place && *uid == old.uid);
            return is_awaited.then_some(EARLY);
        };
        if new.owners.len() == old.owners.len() {
            let mut unblocked = old.owners.iter().zip(new.owners.iter()).filter(|(before, after)| before != after);
            return unblocked
                .any(|(it, _)| !self.closes_cycle(&old.uid, &it.uid))
                .then_some("took a chain for a cycle");
        }
        let mut kept = new.owners.iter().peekable();
        let removed: Vec<_> = old.owners.iter().filter(|reference| kept.next_if_eq(reference).is_none()).collect();
        let lives = |reference: &OwnerRef| self.owner(old, reference).is_some_and(|owner| !owner.deleting);
        let is_released = |reference: &&OwnerRef| self.orphaners.contains(&reference.uid) && !lives(reference);
        if let Some(sound) = removed.iter().find(|reference| !is_released(reference) && !self.is_void(old, reference)) {
            return Some(if self.orphaners.contains(&sound.uid) { SAME_UID } else { "removed a sound reference" });
        }
        (new.owners.is_empty() && !removed.iter().any(is_released)).then_some("made an orphan of garbage")
    }

    fn owner(&self, dependent: &Meta, reference: &OwnerRef) -> Option<&Meta> {
        self.objects.get(&address(dependent, reference)?).filter(|owner| owner.uid == reference.uid)
    }

    /// Whether the owner is provably gone, or has asked for its dependents to go first.
    fn is_void(&self, dependent: &Meta, reference: &OwnerRef) -> bool {
        address(dependent, reference).is_some_and(|(kind, ..)| {
            self.owner(dependent, reference).is_none() || self.foregrounded.contains(&(kind, reference.uid.clone()))
        })
    }

    /// Whether the owner has ever blocked the dependent in turn, by way of objects that were deleted in the foreground.
    fn closes_cycle(&self, dependent: &Uid, owner: &Uid) -> bool {
        let (mut seen, mut frontier) = (BTreeSet::new(), vec![owner]);
        while let Some(uid) = frontier.pop() {
            if self.foregrounded.iter().any(|(_, other)| other == uid) && seen.insert(uid) {
                frontier.extend(self.blocked.iter().filter(|(from, _)| from == uid).map(|(_, to)| to));
            }
        }
        seen.contains(dependent)
    }

    /// What a quiet cluster must not have.
    pub(super) fn unfinished(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for ((kind, ..), object) in &self.objects {
            let void = object.owners.iter().filter(|reference| self.is_void(object, reference)).count();
            let unknown = object.owners.iter().filter(|reference| address(object, reference).is_none()).count();
            let is_settled = match Phase::of(object) {
                // A void reference stays only beside unknown ones, which prove nothing either way.
                Phase::Live => void == 0 || (unknown > 0 && void + unknown == object.owners.len()),
                Phase::Waiting => self.waits_for_a_live_object(object),
                Phase::Orphaning | Phase::Terminating => false,
            };
            if !is_settled || self.orphaned.iter().any(|(dependent, ..)| *dependent == (*kind, object.uid.clone())) {
                faults.push(format!("left unfinished: {object:?}"));
            }
        }
        faults
    }

    fn waits_for_a_live_object(&self, owner: &Meta) -> bool {
        let (mut seen, mut frontier) = (BTreeSet::new(), vec![&owner.uid]);
        while let Some(uid) = frontier.pop() {
            for object in self.objects.values() {
                if object.owners.iter().any(|it| it.uid == *uid && it.block_owner_deletion) {
                    if !object.deleting {
                        return true;
                    }
                    frontier.extend(seen.insert(&object.uid).then_some(&object.uid));
                }
            }
        }
        false
    }
}
