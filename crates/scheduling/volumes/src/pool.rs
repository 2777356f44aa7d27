//! The persistent volumes, indexed by whom they can serve.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use model::storage::{Claim, ClaimRef, InTreePlugin, PersistentVolume, VolumeSource};
use model::{NodeSelector, Shared, Text, Uid};

use crate::Hint;
use crate::assume_cache::{AssumeCache, Assumption};
use crate::claims::Key;
use crate::multimap::MultiMap;

/// Volumes with one class and one node affinity, smallest first.
type Group = BTreeMap<(i64, Text), Arc<PersistentVolume>>;

#[derive(Default)]
pub(crate) struct Pool {
    volumes: HashMap<Text, Arc<PersistentVolume>>,
    assumed: AssumeCache<Text, ClaimRef>,
    /// Volumes that any claim may take, by class and then by node affinity.
    free: HashMap<Text, HashMap<Option<Shared<NodeSelector>>, Group>>,
    /// The volumes that refer to each claim, or are assumed for it.
    earmarked: MultiMap<Key, Text>,
    /// How many volumes each in-tree plugin has.
    in_tree: HashMap<InTreePlugin, usize>,
}

/// The order in which volumes are preferred. The name only makes the choice repeatable.
pub(crate) fn rank(volume: &PersistentVolume) -> (i64, &Text) {
    (volume.capacity_bytes, &volume.name)
}

impl Pool {
    pub(crate) fn get(&self, name: &Text) -> Option<&Arc<PersistentVolume>> {
        self.volumes.get(name)
    }

    pub(crate) fn has_volumes_of(&self, plugin: InTreePlugin) -> bool {
        self.in_tree.get(&plugin).is_some_and(|count| *count > 0)
    }

    pub(crate) fn is_assumed_for(&self, name: &Text, claim: &Claim) -> bool {
        self.assumed.get(name).is_some_and(|assumed| assumed.refers_to(&claim.meta))
    }

    /// The volume that is set aside for a claim, if one can serve it.
    pub(crate) fn earmarked_for(&self, claim: &Claim) -> Option<&Arc<PersistentVolume>> {
        (self.earmarked.get(&Key::from(&claim.meta)).iter().filter_map(|name| self.volumes.get(name)))
            .filter(|volume| self.claim_of(volume).is_some_and(|held| held.refers_to(&claim.meta)))
            .filter(|volume| volume.class == claim.class && can_hold(volume, claim))
            .min_by_key(|volume| rank(volume))
    }

    /// The free volumes that suit a claim, but only the best `depth` of those with the same node affinity.
    pub(crate) fn free_for<'a>(
        &'a self,
        claim: &'a Claim,
        depth: usize,
    ) -> impl Iterator<Item = &'a Arc<PersistentVolume>> {
        let smallest = (claim.requested_bytes, Text::default());
        self.free.get(&claim.class).into_iter().flat_map(HashMap::values).flat_map(move |group| {
            (group.range(&smallest..).map(|(_, volume)| volume))
                .filter(|volume| can_hold(volume, claim) && volume.access_modes.contains(claim.access_modes))
                .filter(|volume| claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels)))
                .take(depth)
        })
    }

    /// Stores the next version of a volume, or its absence, and gives back the assumption that this ends.
    pub(crate) fn replace(
        &mut self,
        name: &Text,
        volume: Option<Arc<PersistentVolume>>,
        hint: &mut Hint,
    ) -> Option<Assumption<ClaimRef>> {
        self.edit(name, hint, |pool| {
            match volume {
                Some(volume) => pool.volumes.insert(name.clone(), volume),
                None => pool.volumes.remove(name),
            };
            pool.assumed.end(name)
        })
    }

    pub(crate) fn assume(&mut self, name: &Text, claim: ClaimRef, pod: &Uid) {
        self.edit(name, &mut Hint::default(), |pool| pool.assumed.hold(name.clone(), claim, pod));
    }

    pub(crate) fn withdraw(&mut self, name: &Text, pod: &Uid, hint: &mut Hint) {
        if self.assumed.get(name).is_some() {
            self.edit(name, hint, |pool| pool.assumed.withdraw(name, pod));
        }
    }

    fn claim_of<'a>(&'a self, volume: &'a PersistentVolume) -> Option<&'a ClaimRef> {
        self.assumed.get(&volume.name).or(volume.claim.as_ref())
    }

    /// Keeps the indexes true across a change to one volume or its assumption.
    fn edit<T>(&mut self, name: &Text, hint: &mut Hint, change: impl FnOnce(&mut Self) -> T) -> T {
        if let Some(volume) = self.volumes.get(name).cloned() {
            self.unindex(&volume, hint);
        }
        let result = change(self);
        if let Some(volume) = self.volumes.get(name).cloned() {
            self.index(volume, hint);
        }
        result
    }

    fn index(&mut self, volume: Arc<PersistentVolume>, hint: &mut Hint) {
        if let VolumeSource::Migrated(migrated) = &volume.source {
            *self.in_tree.entry(migrated.plugin).or_default() += 1;
        }
        if let Some(claim) = self.claim_of(&volume).map(Key::from) {
            self.earmarked.insert(claim.clone(), volume.name.clone());
            hint.wake_users(claim);
        } else if volume.available {
            let groups = self.free.entry(volume.class.clone()).or_default();
            let group = groups.entry(volume.node_affinity.clone()).or_default();
            hint.classes.push(volume.class.clone());
            group.insert((volume.capacity_bytes, volume.name.clone()), volume);
        }
    }

    fn unindex(&mut self, volume: &PersistentVolume, hint: &mut Hint) {
        if let VolumeSource::Migrated(migrated) = &volume.source {
            self.in_tree.entry(migrated.plugin).and_modify(|count| *count -= 1);
        }
        if let Some(claim) = self.claim_of(volume).map(Key::from) {
            self.earmarked.remove(&claim, &volume.name);
            hint.wake_users(claim);
        } else if let Some(groups) = self.free.get_mut(&volume.class)
            && let Some(group) = groups.get_mut(&volume.node_affinity)
        {
            group.remove(&(volume.capacity_bytes, volume.name.clone()));
            if group.is_empty() {
                groups.remove(&volume.node_affinity);
            }
            if groups.is_empty() {
                self.free.remove(&volume.class);
            }
        }
    }
}

/// What even a volume that was set aside for the claim must offer.
fn can_hold(volume: &PersistentVolume, claim: &Claim) -> bool {
    volume.capacity_bytes >= claim.requested_bytes
        && volume.block == claim.block
        && volume.attributes_class == claim.attributes_class
        && !volume.meta.deleting
}
