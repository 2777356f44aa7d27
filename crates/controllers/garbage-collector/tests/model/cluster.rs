//! An API server in miniature, with users who edit it at random and an oracle that judges the collector's writes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use garbage_collector::{Edit, Live, Phase, Propagation, Reply, Request, ResourceType, Verb};
use model::{Meta, Name, OwnerRef, Shared, Text, Uid};

/// Plural, kind and whether it is namespaced.
pub(crate) const KINDS: [(&str, &str, bool); 3] =
    [("maps", "Map", true), ("widgets", "Widget", true), ("hosts", "Host", false)];
const HOLD: &str = "example.test/hold";

/// Kind, namespace and name.
pub(crate) type Key = (usize, Text, Name);
/// Objects of different kinds may share a UID.
type Id = (usize, Uid);
pub(crate) type Objects = BTreeMap<Key, Live>;

pub(crate) fn resource(kind: usize) -> Shared<ResourceType> {
    let (plural, kind, namespaced) = KINDS[kind];
    ResourceType { group: "".into(), version: "v1".into(), plural: plural.into(), kind: kind.into(), namespaced }.into()
}

pub(crate) fn key_of(request: &Request) -> Key {
    let target = &request.target;
    (kind_named(&target.resource.kind).unwrap(), target.namespace.clone(), target.name.clone())
}

fn kind_named(name: &str) -> Option<usize> {
    KINDS.iter().position(|(_, kind, _)| *kind == name)
}

/// Where a reference points, if anywhere.
fn address(dependent: &Meta, reference: &OwnerRef) -> Option<Key> {
    let kind = kind_named(&reference.kind)?;
    let namespace = if KINDS[kind].2 { dependent.namespace.clone() } else { Text::default() };
    (!KINDS[kind].2 || !namespace.is_empty()).then(|| (kind, namespace, reference.name.clone()))
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) objects: Objects,
    /// Every change. A resource version is a position in it.
    pub(crate) history: Vec<(Key, Option<Live>)>,
    /// A correct reference to every object that ever existed.
    references: Vec<OwnerRef>,
    foregrounded: BTreeSet<Id>,
    /// `(dependent, owner)`, for the blocking references that stood when their owner was deleted in the foreground.
    awaited: BTreeSet<(Id, Id)>,
    /// `(dependent, owner)`, for every blocking reference that ever stood.
    blocked: BTreeSet<(Uid, Uid)>,
    orphaners: BTreeSet<Uid>,
    /// `(dependent, owner)`, for the references that stood when their owner was deleted with the orphan policy.
    orphaned: BTreeSet<(Id, Id)>,
    pub(crate) collected: usize,
}

impl Cluster {
    pub(crate) fn act_as_user(&mut self, rng: &mut Rng) {
        let existing = rng.choice(self.objects.iter()).map(|(key, live)| (key.clone(), live.meta.clone()));
        match (rng.u8(..11), existing) {
            (0..=4, _) | (_, None) => self.create(rng),
            (5..=6, Some((key, meta))) => {
                let kept: Vec<_> = meta.owners.iter().filter(|_| rng.bool()).cloned().collect();
                let owners = kept.into_iter().chain(self.reference(rng)).collect();
                self.store(key, Meta { owners, ..meta });
            }
            (7, Some((key, meta))) => self.store(key, without_finalizers(meta, &[HOLD])),
            (_, Some((key, meta))) if !meta.deleting => {
                let policies = [Propagation::Background, Propagation::Foreground, Propagation::Orphan];
                self.delete(key, meta, rng.choice(policies).unwrap());
            }
            _ => {}
        }
    }

    pub(crate) fn release_holds(&mut self) {
        for (key, live) in self.objects.clone() {
            self.store(key, without_finalizers(live.meta, &[HOLD]));
        }
    }

    fn create(&mut self, rng: &mut Rng) {
        let kind = rng.choice([0, 0, 0, 1, 1, 2]).unwrap();
        let namespace = Text::from(if KINDS[kind].2 { rng.choice(["a", "a", "a", "a", "b"]).unwrap() } else { "" });
        // Few names, so that they are reused.
        let name = Name::from(rng.u8(..4).to_string());
        let key = (kind, namespace.clone(), name.clone());
        if self.objects.contains_key(&key) {
            return;
        }
        let is_free = |uid: &Uid| self.references.iter().all(|it| it.uid != *uid || it.kind != KINDS[kind].1);
        let shared = self.references.last().map(|last| last.uid.clone()).filter(|uid| rng.u8(..4) == 0 && is_free(uid));
        // A reference of the wrong kind must not come true, or its owner's absence would not be final.
        let named = |uid: &Uid| {
            let mut past = self.history.iter().flat_map(|(_, live)| live).flat_map(|live| live.meta.owners.iter());
            past.any(|it| it.uid == *uid && it.kind == KINDS[kind].1)
        };
        let uid = shared.filter(|uid| !named(uid));
        let uid = uid.unwrap_or_else(|| Uid::from(format!("uid-{}", self.references.len()).as_str()));
        let owners = (0..rng.choice([0, 1, 1, 1, 2]).unwrap()).filter_map(|_| self.reference(rng)).collect();
        let finalizers = [HOLD, "orphan", "foregroundDeletion"].get(rng.usize(..10)).map(|&name| Text::from(name));
        let (api_version, kind) = ("v1".into(), KINDS[kind].1.into());
        self.references.push(OwnerRef { api_version, kind, name: name.clone(), uid: uid.clone(), ..<_>::default() });
        let finalizers = finalizers.into_iter().collect();
        self.store(key, Meta { namespace, name, uid, owners, finalizers, deleting: false });
    }

    /// Mostly a sound reference to a recent object, which may be gone or be the dependent itself.
    fn reference(&self, rng: &mut Rng) -> Option<OwnerRef> {
        let mut reference = rng.choice(self.references.iter().rev().take(4))?.clone();
        reference.block_owner_deletion = rng.u8(..4) > 0;
        match rng.u8(..25) {
            0 => reference.kind = "Unserved".into(),
            1 => reference.kind = KINDS[rng.usize(..KINDS.len())].1.into(),
            2 => reference.name = rng.u8(..4).to_string().into(),
            3 => reference.api_version = "v1beta1".into(),
            _ => {}
        }
        Some(reference)
    }

    fn delete(&mut self, key: Key, meta: Meta, propagation: Propagation) {
        let owner = (key.0, meta.uid.clone());
        let dependents = |only_blocking: bool| -> Vec<_> {
            let names_it = |dependent: &Meta, r: &OwnerRef| {
                let is_wanted = r.block_owner_deletion || !only_blocking;
                is_wanted && r.uid == meta.uid && address(dependent, r).as_ref() == Some(&key)
            };
            let found =
                self.objects.iter().filter(|(_, live)| live.meta.owners.iter().any(|r| names_it(&live.meta, r)));
            found.map(|(key, live)| ((key.0, live.meta.uid.clone()), owner.clone())).collect()
        };
        let finalizer = match propagation {
            Propagation::Background => None,
            Propagation::Foreground => {
                if self.foregrounded.insert(owner.clone()) {
                    self.awaited.extend(dependents(true));
                }
                Some("foregroundDeletion")
            }
            Propagation::Orphan => {
                self.orphaners.insert(meta.uid.clone());
                self.orphaned.extend(dependents(false));
                Some("orphan")
            }
        };
        let meta = without_finalizers(meta, &["orphan", "foregroundDeletion"]);
        let finalizers = meta.finalizers.iter().cloned().chain(finalizer.map(Text::from)).collect();
        self.store(key, Meta { finalizers, deleting: true, ..meta });
    }

    fn store(&mut self, key: Key, meta: Meta) {
        let (id, gone) = ((key.0, meta.uid.clone()), meta.deleting && meta.finalizers.is_empty());
        let sound = |(kind, uid): &Id| -> Vec<_> {
            let real = self.references.iter().find(|it| it.uid == *uid && it.kind == KINDS[*kind].1).unwrap();
            meta.owners.iter().filter(|it| (&it.uid, &it.kind, &it.name) == (uid, &real.kind, &real.name)).collect()
        };
        self.orphaned.retain(|(dependent, owner)| *dependent != id || !sound(owner).is_empty());
        self.awaited.retain(|(dependent, owner)| {
            *dependent != id || (!gone && sound(owner).iter().any(|r| r.block_owner_deletion))
        });
        let blocking = meta.owners.iter().filter(|reference| reference.block_owner_deletion);
        self.blocked.extend(blocking.map(|reference| (meta.uid.clone(), reference.uid.clone())));
        let live = (!gone).then(|| Live { meta, resource_version: self.history.len().to_string().into() });
        apply(&mut self.objects, &key, &live);
        self.history.push((key, live));
    }

    /// Serves the collector. A write that breaks the promise is an error.
    pub(crate) fn serve(&mut self, request: &Request, check_uid: bool, check_version: bool) -> Result<Reply, String> {
        let key = key_of(request);
        let Some(live) = self.objects.get(&key).cloned() else { return Ok(Reply::NotFound) };
        match &request.verb {
            Verb::Get => Ok(Reply::Found(live)),
            Verb::Delete(guard, _) | Verb::Patch(guard, _)
                if (check_uid && guard.uid != live.meta.uid)
                    || (check_version && guard.resource_version != live.resource_version) =>
            {
                Ok(Reply::Conflict)
            }
            Verb::Delete(_, propagation) => {
                self.judge_delete(key.0, &live.meta)?;
                self.collected += 1;
                self.delete(key, live.meta, *propagation);
                Ok(Reply::Deleted)
            }
            Verb::Patch(guard, _) if guard.resource_version != live.resource_version => Ok(Reply::Conflict),
            Verb::Patch(_, edits) => {
                let meta = self.patched(key.0, live.meta, edits)?;
                let resource_version = self.history.len().to_string().into();
                self.store(key, meta.clone());
                Ok(Reply::Found(Live { meta, resource_version }))
            }
        }
    }

    fn judge_delete(&self, kind: usize, object: &Meta) -> Result<(), String> {
        if object.owners.is_empty() || !object.owners.iter().all(|reference| self.is_void(object, reference)) {
            return Err(format!("deleted an object that is not garbage: {object:?}"));
        }
        if self.is_orphan(kind, object) {
            return Err(format!("deleted an orphan: {object:?}"));
        }
        Ok(())
    }

    fn is_orphan(&self, kind: usize, object: &Meta) -> bool {
        self.orphaned.iter().any(|(dependent, _)| *dependent == (kind, object.uid.clone()))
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

    fn patched(&self, kind: usize, object: Meta, edits: &[Edit]) -> Result<Meta, String> {
        let (mut owners, mut finalizers, mut removed) = (object.owners.to_vec(), object.finalizers.to_vec(), vec![]);
        for &edit in edits {
            match edit {
                Edit::RemoveOwner(at) => removed.push(owners.remove(at)),
                Edit::UnblockOwner(at) if !self.closes_cycle(&object.uid, &owners[at].uid) => {
                    return Err(format!("took a chain for a cycle: {object:?}"));
                }
                Edit::UnblockOwner(at) => owners[at].block_owner_deletion = false,
                Edit::RemoveFinalizer(at) => {
                    if self.awaited.iter().any(|(_, owner)| *owner == (kind, object.uid.clone())) {
                        return Err(format!("ended a foreground deletion early: {object:?}"));
                    }
                    if finalizers.remove(at) == HOLD || !object.deleting {
                        return Err(format!("removed a finalizer that was not due: {object:?}"));
                    }
                }
            }
        }
        let lives = |reference: &OwnerRef| {
            let owner = address(&object, reference).and_then(|key| self.objects.get(&key));
            owner.is_some_and(|owner| owner.meta.uid == reference.uid && !owner.meta.deleting)
        };
        let released = |reference: &OwnerRef| self.orphaners.contains(&reference.uid) && !lives(reference);
        if removed.iter().any(|reference| !released(reference) && !self.is_void(&object, reference)) {
            return Err(format!("removed a sound reference: {object:?}"));
        }
        if owners.is_empty() && !removed.is_empty() && !removed.iter().any(released) {
            return Err(format!("made an orphan of garbage: {object:?}"));
        }
        Ok(Meta { owners: owners.into(), finalizers: finalizers.into(), ..object })
    }

    /// Whether the owner is provably gone, or has asked for its dependents to go first.
    fn is_void(&self, dependent: &Meta, reference: &OwnerRef) -> bool {
        address(dependent, reference).is_some_and(|key| {
            let owner = self.objects.get(&key).filter(|owner| owner.meta.uid == reference.uid);
            owner.is_none() || self.foregrounded.contains(&(key.0, reference.uid.clone()))
        })
    }

    /// What a quiet cluster must look like.
    pub(crate) fn judge_rest(&self) -> Result<(), String> {
        for (key, Live { meta: object, .. }) in &self.objects {
            let void = object.owners.iter().filter(|reference| self.is_void(object, reference)).count();
            let unknown = object.owners.iter().filter(|reference| address(object, reference).is_none()).count();
            let settled = match Phase::of(object) {
                // A void reference stays only beside unknown ones, which prove nothing either way.
                Phase::Live => void == 0 || (unknown > 0 && void + unknown == object.owners.len()),
                Phase::Waiting => self.waits_for_a_live_object(object),
                Phase::Orphaning | Phase::Terminating => false,
            };
            if !settled || self.is_orphan(key.0, object) {
                return Err(format!("left unfinished: {object:?}"));
            }
        }
        Ok(())
    }

    fn waits_for_a_live_object(&self, owner: &Meta) -> bool {
        let (mut seen, mut frontier) = (BTreeSet::new(), vec![&owner.uid]);
        while let Some(uid) = frontier.pop() {
            for Live { meta: object, .. } in self.objects.values() {
                if object.owners.iter().any(|r| r.uid == *uid && r.block_owner_deletion) {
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

pub(crate) fn apply(objects: &mut Objects, key: &Key, live: &Option<Live>) -> Option<Live> {
    match live {
        Some(live) => objects.insert(key.clone(), live.clone()),
        None => objects.remove(key),
    }
}

fn without_finalizers(object: Meta, names: &[&str]) -> Meta {
    let finalizers = object.finalizers.iter().filter(|name| !names.contains(&name.as_str())).cloned().collect();
    Meta { finalizers, ..object }
}
