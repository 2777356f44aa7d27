//! Keeping the state in step with the storage objects of the cluster.

use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;
use model::storage::{
    AttachmentSource, Claim, CsiDriver, CsiNode, PersistentVolume, StorageCapacity, StorageClass, VolumeAttachment,
};
use model::{Record, Text};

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
pub enum Change {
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
    pub fn apply(&mut self, change: Change) -> Hint {
        let mut hint = Hint::default();
        match change {
            Change::Claim(update) => self.apply_claim(update, &mut hint),
            Change::Volume(update) => self.apply_volume(update, &mut hint),
            Change::Class(update) => self.apply_class(update, &mut hint),
            Change::Driver(update) => self.apply_driver(update, &mut hint),
            Change::CsiNode(update) => self.apply_csi_node(update, &mut hint),
            Change::Capacity(update) => self.apply_capacity(update, &mut hint),
            Change::Attachment(update) => self.apply_attachment(update, &mut hint),
        }
        hint.waiting = hint.claims.iter().flat_map(|claim| self.waiters.get(claim)).cloned().collect();
        hint.waiting.sort();
        hint.waiting.dedup();
        hint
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
        if let Some(promise) = self.selected_nodes.end(&key)
            && new.as_ref().is_some_and(|claim| claim.selected_node.as_ref() != Some(&promise.value))
        {
            self.overtake(&promise.holders, format!("PVC {:?} changed while its node was being selected", key.name));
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
        if let Some(promise) = self.pool.replace(&name, new.clone(), hint)
            && new.as_ref().is_some_and(|volume| volume.claim.as_ref() != Some(&promise.value))
        {
            self.overtake(&promise.holders, format!("pv {name:?} changed while it was being bound"));
        }
        if differs(&step, |volume| &volume.source) {
            let mut nodes = self.nodes_using(self.claimants.get(&name));
            nodes.extend(self.attached_to.get(&name).iter().cloned());
            nodes.iter().for_each(|node| self.recount(node, hint));
        }
        self.claimants.get(&name).iter().for_each(|claim| hint.wake_users(claim.clone()));
    }

    fn apply_class(&mut self, update: Update<StorageClass>, hint: &mut Hint) {
        let name = update.name();
        let Some(step) = update.store(name.clone(), &mut self.classes) else { return };
        if differs(&step, |class| &class.provisioner) {
            // Only a claim without a volume is counted by its class.
            let has_volume = |claim: &Claim| claim.volume_name.as_ref().is_some_and(|it| self.pool.get(it).is_some());
            let counted = self.claims.iter().filter(|(_, claim)| claim.class == name && !has_volume(claim));
            self.nodes_using(counted.map(|(key, _)| key)).iter().for_each(|node| self.recount(node, hint));
            hint.wake_everyone(Plugin::NodeVolumeLimits);
        }
        hint.wake_everyone(Plugin::VolumeBinding);
        hint.wake_everyone(Plugin::VolumeZone);
    }

    fn apply_driver(&mut self, update: Update<CsiDriver>, hint: &mut Hint) {
        let name = update.name();
        if let Some((Some(old), new)) = update.store(name, &mut self.drivers)
            && old.reports_capacity
            && !new.is_some_and(|new| new.reports_capacity)
        {
            hint.wake_everyone(Plugin::VolumeBinding);
        }
    }

    fn apply_csi_node(&mut self, update: Update<CsiNode>, hint: &mut Hint) {
        let node = update.name();
        let Some(step) = update.step(self.nodes.get(&node).and_then(|here| here.csi.as_ref())) else { return };
        if differs(&step, |csi| &csi.migrated_plugins) {
            hint.wake_everyone(Plugin::VolumeBinding);
        }
        if differs(&step, |csi| (&csi.limits, &csi.migrated_plugins)) {
            hint.wake_everyone(Plugin::NodeVolumeLimits);
        }
        self.nodes.entry_ref(&node).or_default().csi = step.1;
        self.recount(&node, hint);
    }

    fn apply_capacity(&mut self, update: Update<StorageCapacity>, hint: &mut Hint) {
        let key = Key::from(&update.record().meta);
        let Some((old, Some(new))) = update.store(key, &mut self.capacities) else { return };
        // Every provisioned volume shrinks some capacity, which helps nobody.
        if !old.is_some_and(|old| {
            (&old.class, &old.nodes) == (&new.class, &new.nodes) && old.largest_bytes >= new.largest_bytes
        }) {
            hint.wake_everyone(Plugin::VolumeBinding);
        }
    }

    fn apply_attachment(&mut self, update: Update<VolumeAttachment>, hint: &mut Hint) {
        let name = update.record().meta.name.clone();
        let Some(step) = update.store(name, &mut self.attachments) else { return };
        let moved = differs(&step, |attachment| (&attachment.node_name, &attachment.attacher, &attachment.source));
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
        if moved {
            old.iter().chain(&new).for_each(|attachment| self.recount(&attachment.node_name, hint));
        }
    }
}
