//! Runs the garbage collector against a copy of the cluster's metadata. This file plays the API server.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use garbage_collector::{Action, Address, Collector, GraphChange, MetadataEdit, ObjectId, Propagation, ResourceType};
use model::{Meta, Name, Shared, Text};

use crate::cluster::Inventory;

const ORPHAN: &str = "orphan";
const FOREGROUND: &str = "foregroundDeletion";

pub(super) struct Object {
    pub(super) resource: Shared<ResourceType>,
    pub(super) before: Arc<Meta>,
    /// `None` once it is gone.
    pub(super) after: Option<Arc<Meta>>,
    /// Finalizers that someone other than the collector has to remove.
    pub(super) finalizers: Vec<Text>,
    /// It is still there when the collector has done all that it can alone.
    pub(super) lingers: bool,
}

pub(super) struct Rehearsal {
    pub(super) objects: HashMap<ObjectId, Object>,
    /// The objects that name each one as an owner, or that it contains, in order of kind and name.
    pub(super) below: HashMap<ObjectId, Vec<ObjectId>>,
    /// The target, and then all that is below it.
    pub(super) reach: Vec<ObjectId>,
    addresses: HashMap<(Shared<ResourceType>, Text, Name), ObjectId>,
    collector: Collector,
    /// Deleting objects with finalizers of others.
    held: Vec<ObjectId>,
}

impl Rehearsal {
    pub(super) fn run(inventory: &Inventory, target: &ObjectId, propagation: Propagation) -> Self {
        let mut this = Self::new(inventory, target);
        // Garbage elsewhere is not this delete's doing, so the collector is shown only what the target can reach.
        for id in this.reach.clone() {
            this.store(&id, Meta::clone(&this.objects[&id].before));
        }
        let root = &this.objects[target];
        let contents: Vec<_> = this.reach.iter().filter(|id| root.contains(&this.objects[*id])).cloned().collect();
        if !root.before.deleting {
            this.delete(target, propagation);
        }
        contents.iter().for_each(|id| this.delete(id, Propagation::Background));
        this.settle();
        let is_emptied = contents.iter().all(|id| this.objects[id].after.is_none());
        for (id, object) in &mut this.objects {
            object.lingers = object.after.is_some() || (id == target && !is_emptied);
        }
        while !this.held.is_empty() {
            std::mem::take(&mut this.held).iter().for_each(|id| this.lift_finalizers(id));
            this.settle();
        }
        this
    }

    /// Whether something below the target also has an owner of this kind.
    pub(super) fn refers_to(&self, resource: &ResourceType) -> bool {
        let mut references = self.reach.iter().skip(1).flat_map(|id| self.objects[id].before.owners.iter());
        references.any(|reference| ObjectId::of_owner(reference).is_in(resource))
    }

    fn new(inventory: &Inventory, target: &ObjectId) -> Self {
        let (mut objects, mut addresses) = (HashMap::new(), HashMap::new());
        for resource in inventory.snapshot.objects.resources() {
            for stored in inventory.snapshot.objects.of(&resource.group, &resource.kind) {
                let meta = Arc::new(stored.meta().clone());
                let id = ObjectId::new(resource, &meta.uid);
                addresses.insert((resource.clone(), meta.namespace.clone(), meta.name.clone()), id.clone());
                let (resource, before, after) = (resource.clone(), meta.clone(), Some(meta.clone()));
                objects.insert(id, Object { resource, before, after, finalizers: Vec::new(), lingers: false });
            }
        }
        let (root, mut below) = (&objects[target], HashMap::<_, Vec<_>>::new());
        for (id, object) in &objects {
            let owners = || object.before.owners.iter().map(ObjectId::of_owner);
            let has_owner_inside =
                || owners().any(|owner| objects.get(&owner).is_some_and(|owner| root.contains(owner)));
            let container = (root.contains(object) && !has_owner_inside()).then(|| target.clone());
            owners().chain(container).for_each(|owner| below.entry(owner).or_default().push(id.clone()));
        }
        let (mut reach, mut seen, mut next) = (vec![target.clone()], HashSet::from([target.clone()]), 0);
        let order =
            |id: &ObjectId| (&objects[id].resource.kind, &objects[id].before.namespace, &objects[id].before.name);
        let mut contents: Vec<_> = objects.keys().filter(|id| root.contains(&objects[*id])).collect();
        contents.sort_by_key(|id| order(id));
        let mut contents = contents.into_iter();
        while let Some(id) = reach.get(next) {
            if let Some(dependents) = below.get_mut(id) {
                dependents.sort_by_key(order);
                dependents.dedup();
                reach.extend(dependents.iter().filter(|&id| seen.insert(id.clone())).cloned());
            }
            next += 1;
            // Contents that own each other in a circle hang from nothing.
            if next == reach.len()
                && let Some(id) = contents.find(|id| !seen.contains(*id))
            {
                below.entry(target.clone()).or_default().push(id.clone());
                seen.insert(id.clone());
                reach.push(id.clone());
            }
        }
        let collector = Collector::for_rehearsal(inventory.snapshot.objects.resources().cloned());
        Self { objects, below, reach, addresses, collector, held: Vec::new() }
    }

    fn settle(&mut self) {
        while !self.collector.due.is_empty() {
            let (due, mut taken) = (std::mem::take(&mut self.collector.due), HashSet::new());
            for key in due.iter().filter(|key| taken.insert(*key)) {
                let read = |address: &Address| {
                    let Address { resource, namespace, name } = address.clone();
                    self.objects.get(self.addresses.get(&(resource, namespace, name))?)?.after.clone()
                };
                match self.collector.rehearse(key, read) {
                    Some((id, Action::Delete(propagation))) => self.delete(&id, propagation),
                    Some((id, Action::Patch(edits))) => self.patch(&id, edits),
                    None => {}
                }
            }
        }
    }

    fn patch(&mut self, id: &ObjectId, edits: Vec<MetadataEdit>) {
        let Some(meta) = self.objects[id].after.clone() else { return };
        let (mut owners, mut finalizers) = (meta.owners.to_vec(), meta.finalizers.to_vec());
        for edit in edits {
            match edit {
                MetadataEdit::RemoveOwner(at) => _ = owners.remove(at),
                MetadataEdit::UnblockOwner(at) => owners[at].block_owner_deletion = false,
                MetadataEdit::RemoveFinalizer(at) => _ = finalizers.remove(at),
            }
        }
        self.store(id, Meta { owners: owners.into(), finalizers: finalizers.into(), ..Meta::clone(&meta) });
    }

    fn delete(&mut self, id: &ObjectId, propagation: Propagation) {
        let Some(meta) = self.objects[id].after.clone() else { return };
        let policy = match propagation {
            Propagation::Background => None,
            Propagation::Foreground => Some(FOREGROUND.into()),
            Propagation::Orphan => Some(ORPHAN.into()),
        };
        let finalizers = meta.finalizers.iter().filter(|name| is_foreign(name)).cloned().chain(policy).collect();
        self.store(id, Meta { finalizers, deleting: true, ..Meta::clone(&meta) });
    }

    fn lift_finalizers(&mut self, id: &ObjectId) {
        let Some(object) = self.objects.get_mut(id) else { return };
        let Some(meta) = object.after.clone() else { return };
        let (foreign, own): (Vec<_>, Vec<_>) = meta.finalizers.iter().cloned().partition(|name| is_foreign(name));
        object.finalizers.extend(foreign);
        self.store(id, Meta { finalizers: own.into(), ..Meta::clone(&meta) });
    }

    fn store(&mut self, id: &ObjectId, meta: Meta) {
        let Some(object) = self.objects.get_mut(id) else { return };
        if meta.deleting && meta.finalizers.iter().any(|name| is_foreign(name)) {
            self.held.push(id.clone());
        }
        object.after = (!meta.deleting || !meta.finalizers.is_empty()).then(|| Arc::new(meta));
        self.collector.apply(match object.after.clone() {
            Some(meta) => GraphChange::Observed(object.resource.clone(), meta),
            None => GraphChange::Removed(id.clone()),
        });
    }
}

impl Object {
    pub(super) fn id(&self) -> ObjectId {
        ObjectId::new(&self.resource, &self.before.uid)
    }

    /// Kubernetes empties a namespace or a CustomResourceDefinition before it removes one.
    fn contains(&self, other: &Self) -> bool {
        match (self.resource.group.as_str(), self.resource.kind.as_str()) {
            ("", "Namespace") => *other.before.namespace == *self.before.name,
            ("apiextensions.k8s.io", "CustomResourceDefinition") => other.resource.to_string() == self.before.name,
            _ => false,
        }
    }
}

fn is_foreign(finalizer: &str) -> bool {
    !matches!(finalizer, ORPHAN | FOREGROUND)
}
