//! Runs the garbage collector against a copy of the cluster's metadata. This file plays the API server.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use garbage_collector::{
    Change, Collector, Edit, Ledger, Live, Propagation, Reply, Request, ResourceType, Step, Target, Verb,
};
use model::{Meta, Name, Shared, Text, Uid};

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
    pub(super) objects: HashMap<Uid, Object>,
    /// The objects that name each UID as an owner, or that it contains, in order of kind and name.
    pub(super) below: HashMap<Uid, Vec<Uid>>,
    /// The target, and then all that is below it.
    pub(super) reach: Vec<Uid>,
    addresses: HashMap<(Shared<ResourceType>, Text, Name), Uid>,
    collector: Collector,
    /// Deleting objects with finalizers of others.
    held: Vec<Uid>,
}

impl Rehearsal {
    pub(super) fn run(inventory: &Inventory, target: &Uid, propagation: Propagation) -> Self {
        let mut this = Self::new(inventory, target);
        this.collector.set_catalog(inventory.objects.keys().cloned().collect());
        this.collector.set_ledger(Ledger::default());
        // Garbage elsewhere is not this delete's doing, so the collector is shown only what the target can reach.
        for uid in this.reach.clone() {
            this.store(Meta::clone(&this.objects[&uid].before));
        }
        let root = &this.objects[target];
        let contents: Vec<_> = this.reach.iter().filter(|uid| root.contains(&this.objects[*uid])).cloned().collect();
        if !root.before.deleting {
            this.delete(target, propagation);
        }
        contents.iter().for_each(|uid| this.delete(uid, Propagation::Background));
        this.settle();
        let is_emptied = contents.iter().all(|uid| this.objects[uid].after.is_none());
        for (uid, object) in &mut this.objects {
            object.lingers = object.after.is_some() || (uid == target && !is_emptied);
        }
        while !this.held.is_empty() {
            std::mem::take(&mut this.held).iter().for_each(|uid| this.lift_finalizers(uid));
            this.settle();
        }
        this
    }

    fn new(inventory: &Inventory, target: &Uid) -> Self {
        let (mut objects, mut addresses) = (HashMap::new(), HashMap::new());
        for (resource, listed) in &inventory.objects {
            for meta in listed {
                addresses.insert((resource.clone(), meta.namespace.clone(), meta.name.clone()), meta.uid.clone());
                let (resource, before, after) = (resource.clone(), meta.clone(), Some(meta.clone()));
                objects.insert(
                    meta.uid.clone(),
                    Object { resource, before, after, finalizers: Vec::new(), lingers: false },
                );
            }
        }
        let (root, mut below) = (&objects[target], HashMap::<_, Vec<_>>::new());
        for (uid, object) in &objects {
            let owners = || object.before.owners.iter().map(|owner| &owner.uid);
            let has_owner_inside =
                || owners().any(|owner| objects.get(owner).is_some_and(|owner| root.contains(owner)));
            let container = (root.contains(object) && !has_owner_inside()).then_some(target);
            owners().chain(container).for_each(|owner| below.entry(owner.clone()).or_default().push(uid.clone()));
        }
        let (mut reach, mut seen, mut next) = (vec![target.clone()], HashSet::from([target.clone()]), 0);
        let order =
            |uid: &Uid| (&objects[uid].resource.kind, &objects[uid].before.namespace, &objects[uid].before.name);
        let mut contents: Vec<_> = objects.keys().filter(|uid| root.contains(&objects[*uid])).collect();
        contents.sort_by_key(|uid| order(uid));
        let mut contents = contents.into_iter();
        while let Some(uid) = reach.get(next) {
            if let Some(dependents) = below.get_mut(uid) {
                dependents.sort_by_key(order);
                dependents.dedup();
                reach.extend(dependents.iter().filter(|&uid| seen.insert(uid.clone())).cloned());
            }
            next += 1;
            // Contents that own each other in a circle hang from nothing.
            if next == reach.len()
                && let Some(uid) = contents.find(|uid| !seen.contains(*uid))
            {
                below.entry(target.clone()).or_default().push(uid.clone());
                seen.insert(uid.clone());
                reach.push(uid.clone());
            }
        }
        Self { objects, below, reach, addresses, collector: Collector::default(), held: Vec::new() }
    }

    /// Nothing changes behind the collector's back here, so a retry could not turn out differently.
    fn settle(&mut self) {
        loop {
            if let Some(round) = self.collector.begin_round() {
                self.collector.finish_round(round, &[]);
            }
            let (due, mut taken) = (self.collector.take_effects().due, HashSet::new());
            if due.is_empty() {
                return;
            }
            for uid in due.iter().filter(|uid| taken.insert(*uid)) {
                let mut step = self.collector.begin(uid);
                loop {
                    step = match step {
                        Step::Send(request, task) => {
                            let reply = self.serve(request);
                            self.collector.resume(task, reply)
                        }
                        Step::Recheck => self.collector.begin(uid),
                        Step::Done | Step::Retry => break,
                    };
                }
            }
        }
    }

    fn serve(&mut self, Request { target: Target { resource, namespace, name }, verb }: Request) -> Reply {
        let uid = self.addresses.get(&(resource, namespace, name));
        let Some(mut meta) = uid.and_then(|uid| self.objects[uid].after.as_deref()).cloned() else {
            return Reply::NotFound;
        };
        match verb {
            Verb::Get => {}
            Verb::Delete(_, propagation) => {
                self.delete(&meta.uid, propagation);
                return Reply::Deleted;
            }
            Verb::Patch(_, edits) => {
                let (mut owners, mut finalizers) = (meta.owners.to_vec(), meta.finalizers.to_vec());
                for edit in edits {
                    match edit {
                        Edit::RemoveOwner(at) => _ = owners.remove(at),
                        Edit::UnblockOwner(at) => owners[at].block_owner_deletion = false,
                        Edit::RemoveFinalizer(at) => _ = finalizers.remove(at),
                    }
                }
                (meta.owners, meta.finalizers) = (owners.into(), finalizers.into());
                self.store(meta.clone());
            }
        }
        Reply::Found(Live { meta, resource_version: Name::default() })
    }

    fn delete(&mut self, uid: &Uid, propagation: Propagation) {
        let Some(meta) = self.objects[uid].after.clone() else { return };
        let policy = match propagation {
            Propagation::Background => None,
            Propagation::Foreground => Some(FOREGROUND.into()),
            Propagation::Orphan => Some(ORPHAN.into()),
        };
        let finalizers = meta.finalizers.iter().filter(|name| is_foreign(name)).cloned().chain(policy).collect();
        self.store(Meta { finalizers, deleting: true, ..Meta::clone(&meta) });
    }

    fn lift_finalizers(&mut self, uid: &Uid) {
        let Some(object) = self.objects.get_mut(uid) else { return };
        let Some(meta) = object.after.clone() else { return };
        let (foreign, own): (Vec<_>, Vec<_>) = meta.finalizers.iter().cloned().partition(|name| is_foreign(name));
        object.finalizers.extend(foreign);
        self.store(Meta { finalizers: own.into(), ..Meta::clone(&meta) });
    }

    fn store(&mut self, meta: Meta) {
        let uid = meta.uid.clone();
        let Some(object) = self.objects.get_mut(&uid) else { return };
        if meta.deleting && meta.finalizers.iter().any(|name| is_foreign(name)) {
            self.held.push(uid.clone());
        }
        object.after = (!meta.deleting || !meta.finalizers.is_empty()).then(|| Arc::new(meta));
        self.collector.apply(match object.after.clone() {
            Some(meta) => Change::Observed(object.resource.clone(), meta),
            None => Change::Removed(uid),
        });
    }
}

impl Object {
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
