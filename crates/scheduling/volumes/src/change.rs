//! Keeping the state in step with the storage objects of the cluster.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;
use model::storage::{
    AttachmentSource, Claim, CsiDriver, CsiNode, InTreePlugin, PersistentVolume, StorageCapacity, StorageClass,
    VolumeAttachment,
};
use model::{Record, Text};

use crate::binding::is_scheduled_as_csi;
use crate::claims::Key;
use crate::{Hint, Plugin, Volumes};

/// The versions of one object must arrive in order, though some may be skipped.
#[derive(Clone, Debug)]
pub enum Update<R> {
    /// The object was added or changed.
    Applied(Arc<R>),
    Deleted(Arc<R>),
}

#[derive(Clone, Debug)]
pub enum StorageChange {
    Claim(Update<Claim>),
    Volume(Update<PersistentVolume>),
    Class(Update<StorageClass>),
    Driver(Update<CsiDriver>),
    CsiNode(Update<CsiNode>),
    Capacity(Update<StorageCapacity>),
    Attachment(Update<VolumeAttachment>),
}

/// An object before and after an update.
type Step<R> = (Option<Arc<R>>, Option<Arc<R>>);

impl<R: Record> Update<R> {
    fn record(&self) -> &R {
        let (Self::Applied(record) | Self::Deleted(record)) = self;
        record
    }

    fn name(&self) -> Text {
        self.record().meta().name.as_str().into()
    }

    /// What the update does to the stored object of that name, if anything.
    fn step(self, old: Option<&Arc<R>>) -> Option<Step<R>> {
        match self {
            Self::Applied(new) => (old != Some(&new)).then(|| (old.cloned(), Some(new))),
            Self::Deleted(gone) => {
                old.filter(|old| old.meta().uid == gone.meta().uid).map(|old| (Some(old.clone()), None))
            }
        }
    }

    fn store<K: Eq + Hash>(self, key: K, objects: &mut HashMap<K, Arc<R>>) -> Option<Step<R>> {
        let (old, new) = self.step(objects.get(&key))?;
        match &new {
            Some(new) => objects.insert(key, new.clone()),
            None => objects.remove(&key),
        };
        Some((old, new))
    }
}

/// Whether an object came, went or changed in the part that `read` takes from it.
fn differs<'a, R, T: PartialEq>((old, new): &'a Step<R>, read: impl Fn(&'a R) -> T) -> bool {
    old.as_deref().map(&read) != new.as_deref().map(&read)
}

impl Volumes {
    pub fn apply(&mut self, change: StorageChange) -> Hint {
        let mut hint = Hint::default();
        match change {
            StorageChange::Claim(update) => self.apply_claim(update, &mut hint),
            StorageChange::Volume(update) => self.apply_volume(update, &mut hint),
            StorageChange::Class(update) => self.apply_class(update, &mut hint),
            StorageChange::Driver(update) => self.apply_driver(update, &mut hint),
            StorageChange::CsiNode(update) => self.apply_csi_node(update, &mut hint),
            StorageChange::Capacity(update) => self.apply_capacity(update, &mut hint),
            StorageChange::Attachment(update) => self.apply_attachment(update, &mut hint),
        }
        hint.waiting = hint.claims.iter().flat_map(|claim| self.waiters.get(claim)).cloned().collect();
        hint.waiting.sort();
        hint.waiting.dedup();
        self.wake_classes(&mut hint);
        hint
    }

    /// Keeps `without_volume` true for one claim.
    fn set_without_volume(&mut self, key: &Key, class: &Text, is_without: bool) {
        if is_without {
            self.without_volume.entry_ref(class).or_default().insert(key.clone());
        } else if let Some(claims) = self.without_volume.get_mut(class) {
            claims.remove(key);
            if claims.is_empty() {
                self.without_volume.remove(class);
            } else if claims.len() * 8 < claims.capacity() {
                // At start every claim may be here until the volumes have been listed.
                claims.shrink_to(claims.len() * 2);
            }
        }
    }

    fn apply_claim(&mut self, update: Update<Claim>, hint: &mut Hint) {
        let key = Key::from(&update.record().meta);
        let Some(step) = update.store(key.clone(), &mut self.claims) else { return };
        let (old, new) = &step;
        if let Some(volume) = old.as_ref().and_then(|claim| claim.volume_name.as_ref()) {
            self.claimants.remove(volume, &key);
        }
        if let Some(volume) = new.as_ref().and_then(|claim| claim.volume_name.clone()) {
            self.claimants.insert(volume, key.clone());
        }
        if let Some(old) = old {
            self.set_without_volume(&key, &old.class, false);
            self.failed_nodes.claim_changed(&key, old, new.as_deref());
            hint.classes.extend(self.capacities.claim_changed(&key, old, new.as_deref()));
        }
        if let Some(new) = new {
            let is_without = new.volume_name.as_ref().is_none_or(|name| self.pool.get(name).is_none());
            self.set_without_volume(&key, &new.class, is_without);
        }
        if let Some(assumption) = self.selected_nodes.end(&key)
            && new.as_ref().is_some_and(|claim| claim.selected_node.as_ref() != Some(&assumption.value))
        {
            self.overtake(&assumption.holders, format!("PVC {:?} changed while its node was being selected", key.name));
        }
        if differs(&step, |claim| (&claim.volume_name, &claim.class, &claim.meta.owners)) {
            self.nodes_using([&key]).iter().for_each(|node| self.recount(node, hint));
        }
        hint.wake_users(key);
    }

    fn apply_volume(&mut self, update: Update<PersistentVolume>, hint: &mut Hint) {
        let name = update.record().name.clone();
        let Some(step) = update.step(self.pool.get(&name)) else { return };
        let (_, new) = &step;
        if let Some(assumption) = self.pool.replace(&name, new.clone(), hint)
            && new.as_ref().is_some_and(|volume| volume.claim.as_ref() != Some(&assumption.value))
        {
            self.overtake(&assumption.holders, format!("pv {name:?} changed while it was being bound"));
        }
        if differs(&step, |volume| &volume.source) {
            let mut nodes = self.nodes_using(self.claimants.get(&name));
            nodes.extend(self.attached_to.get(&name).iter().cloned());
            nodes.iter().for_each(|node| self.recount(node, hint));
        }
        for key in self.claimants.get(&name).to_vec() {
            if let Some(class) = self.claims.get(&key).map(|claim| claim.class.clone()) {
                self.set_without_volume(&key, &class, new.is_none());
            }
            hint.wake_users(key);
        }
    }

    fn apply_class(&mut self, update: Update<StorageClass>, hint: &mut Hint) {
        let name = update.name();
        let Some(step) = update.store(name.clone(), &mut self.classes) else { return };
        // A class says nothing about a claim that has its volume.
        let claims = self.without_volume.get(&name).cloned().unwrap_or_default();
        if differs(&step, |class| &class.provisioner) {
            self.nodes_using(&claims).iter().for_each(|node| self.recount(node, hint));
        }
        hint.claims.extend(claims);
    }

    fn apply_driver(&mut self, update: Update<CsiDriver>, hint: &mut Hint) {
        let name = update.name();
        let Some((Some(old), new)) = update.store(name.clone(), &mut self.drivers) else { return };
        if old.must_be_installed && !self.must_be_installed(&name) {
            hint.wake_everyone(Plugin::NodeVolumeLimits);
        }
        if old.reports_capacity && !new.is_some_and(|new| new.reports_capacity) {
            let provisioned = self.classes.iter().filter(|(_, class)| class.provisioner == name);
            hint.classes.extend(provisioned.map(|(class, _)| class.clone()));
        }
    }

    fn apply_csi_node(&mut self, update: Update<CsiNode>, hint: &mut Hint) {
        let node = update.name();
        let Some(step) = update.step(self.nodes.get(&node).and_then(|here| here.csi.as_ref())) else { return };
        let (old, new) = (step.0.as_deref(), step.1.as_deref());
        let toggled =
            |plugin| old.is_some_and(|csi| csi.has_migrated(plugin)) != new.is_some_and(|csi| csi.has_migrated(plugin));
        // Kubelets list plugins as migrated whether or not the cluster has any such volume.
        let mut listed = old.iter().chain(&new).flat_map(|csi| csi.migrated_plugins.iter().copied());
        if listed.any(|plugin| toggled(plugin) && is_scheduled_as_csi(plugin) && self.pool.has_volumes_of(plugin)) {
            hint.wake_everyone(Plugin::VolumeBinding);
        }
        // A node without a CSINode has no limits, so its first one lets a pod in only by bringing its driver.
        let is_kept = |(driver, before): &(Text, i32)| {
            new.is_some_and(|csi| csi.limits.iter().any(|(other, limit)| other == driver && limit <= before))
        };
        let may_install =
            differs(&step, |csi| &csi.drivers) && self.drivers.keys().any(|it| self.must_be_installed(it));
        if may_install || old.is_some_and(|old| !old.limits.iter().all(is_kept) || toggled(InTreePlugin::Portworx)) {
            hint.wake_everyone(Plugin::NodeVolumeLimits);
        }
        self.nodes.entry_ref(&node).or_default().csi = step.1;
        self.recount(&node, &mut Hint::default());
    }

    fn apply_capacity(&mut self, update: Update<StorageCapacity>, hint: &mut Hint) {
        let key = Key::from(&update.record().meta);
        let Some((old, Some(new))) = update.store(key, &mut self.capacities.objects) else { return };
        // Every provisioned volume shrinks some capacity, which helps nobody.
        let unbounded = |free_bytes: Option<i64>| free_bytes.unwrap_or(i64::MAX);
        if !old.is_some_and(|old| {
            (&old.class, &old.nodes) == (&new.class, &new.nodes)
                && old.largest_bytes >= new.largest_bytes
                && unbounded(old.free_bytes) >= unbounded(new.free_bytes)
        }) {
            hint.classes.push(new.class.clone());
        }
    }

    fn apply_attachment(&mut self, update: Update<VolumeAttachment>, hint: &mut Hint) {
        let name = update.record().meta.name.clone();
        let Some(step) = update.store(name, &mut self.attachments) else { return };
        let counts = differs(&step, |it| (&it.node_name, &it.attacher, &it.source, it.detach_error.is_some()));
        let (old, new) = step;
        if let Some(old) = &old {
            if let Some(here) = self.nodes.get_mut(&old.node_name) {
                here.attachments.retain(|held| !Arc::ptr_eq(held, old));
            }
            if let AttachmentSource::Volume(volume) = &old.source {
                self.attached_to.remove(volume, &old.node_name);
            }
        }
        if let Some(new) = &new {
            self.nodes.entry_ref(&new.node_name).or_default().attachments.push(new.clone());
            if let AttachmentSource::Volume(volume) = &new.source {
                self.attached_to.insert(volume.clone(), new.node_name.clone());
            }
        }
        if counts {
            old.iter().chain(&new).for_each(|attachment| self.recount(&attachment.node_name, hint));
        }
    }
}
