//! Runs the garbage collector's rules. Garbage elsewhere is not the question's doing, so they are shown only objects that
//! are being deleted, and what hangs from those.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use garbage_collector::{Action, Address, Collector, GraphChange, MetadataEdit, ObjectId};
use http::Method;
use model::Meta;
use serde_json::{Value, json};
use simulator::Written;

use super::key::{Key, PODS};
use super::{Index, Simulation, decode};

pub(super) struct Collection {
    collector: Collector,
    shown: HashSet<ObjectId>,
    /// The claims and the like that controllers have made, by owner.
    made: HashMap<ObjectId, Vec<Key>>,
}

impl Collection {
    pub(super) fn new(index: &Index<'_>) -> Self {
        let collector = Collector::for_rehearsal(index.resources().cloned());
        Self { collector, shown: HashSet::new(), made: HashMap::new() }
    }
}

impl Simulation<'_> {
    /// The object as it is now, whether or not it has been loaded.
    pub(crate) fn meta(&self, key: &Key) -> Option<Meta> {
        match self.get(key) {
            Some(object) => decode(json!({"metadata": object["metadata"]}).to_string().as_bytes()).ok(),
            None => self.index.get(key).filter(|_| !self.is_loaded(key)).map(|stored| stored.meta().clone()),
        }
    }

    pub(super) fn show_collector(&mut self, key: &Key, meta: &Meta, written: &Written) {
        let Some(resource) = self.index.resource(&key.resource) else { return };
        let id = ObjectId::new(resource, &meta.uid);
        if written.is_new && key.resource != PODS {
            for owner in meta.owners.iter() {
                self.collection.made.entry(ObjectId::of_owner(owner)).or_default().push(key.clone());
            }
        }
        let is_going = (meta.deleting || written.is_gone)
            && (meta.has_finalizer("orphan") || meta.has_finalizer("foregroundDeletion") || self.has_dependents(&id));
        let is_first = is_going && self.collection.shown.insert(id.clone());
        if is_first {
            self.show_dependents(&id);
        }
        if is_first || (self.collection.shown.contains(&id) && !written.is_gone) {
            self.collection.collector.apply(GraphChange::Observed(resource.clone(), Arc::new(meta.clone())));
        }
        if written.is_gone && self.collection.shown.contains(&id) {
            self.collection.collector.apply(GraphChange::Removed(id));
        }
    }

    fn has_dependents(&self, id: &ObjectId) -> bool {
        !self.index.dependents(id).is_empty() || self.collection.made.contains_key(id)
    }

    fn show_dependents(&mut self, owner: &ObjectId) {
        let (index, mut owners) = (self.index, vec![owner.clone()]);
        while let Some(owner) = owners.pop() {
            let made = self.collection.made.get(&owner).cloned().unwrap_or_default();
            for key in index.dependents(&owner).iter().map(|stored| Key::of_stored(stored)).chain(made) {
                let Some((resource, meta)) = index.resource(&key.resource).zip(self.meta(&key)) else { continue };
                let id = ObjectId::new(resource, &meta.uid);
                if self.collection.shown.insert(id.clone()) {
                    self.collection.collector.apply(GraphChange::Observed(resource.clone(), Arc::new(meta)));
                    owners.push(id);
                    self.load_key(&key);
                }
            }
        }
    }

    /// Makes the writes that are due. The collector sees their effect at the next step.
    pub(super) fn collect_garbage(&mut self) {
        let mut collector = std::mem::take(&mut self.collection.collector);
        while !collector.due.is_empty() {
            let (due, mut taken) = (std::mem::take(&mut collector.due), HashSet::new());
            for work in due.iter().filter(|work| taken.insert(*work)) {
                // The first object that the rules read is the one that they judge.
                let judged = std::cell::OnceCell::new();
                let read = |Address { resource, namespace, name }: &Address| {
                    let key = Key::new(&resource.to_string(), namespace, name);
                    judged.get_or_init(|| key.clone());
                    self.meta(&key).map(Arc::new)
                };
                if let Some(((_, action), key)) = collector.rehearse(work, read).zip(judged.get()) {
                    self.carry_out(key, action);
                }
            }
        }
        self.collection.collector = collector;
    }

    fn carry_out(&mut self, key: &Key, action: Action) {
        match action {
            Action::Delete(propagation) => {
                if let Some(pod) = self.index.get(key).and_then(|it| it.pod()).filter(|_| self.scheduler.is_some()) {
                    self.doom(pod, self.cause);
                }
                self.delete(key, json!({"propagationPolicy": format!("{propagation:?}")}));
            }
            Action::Patch(edits) => {
                let operation = |edit: MetadataEdit| match edit {
                    MetadataEdit::RemoveOwner(at) => remove("ownerReferences", at),
                    MetadataEdit::RemoveFinalizer(at) => remove("finalizers", at),
                    MetadataEdit::UnblockOwner(at) => {
                        let path = format!("/metadata/ownerReferences/{at}/blockOwnerDeletion");
                        json!({"op": "add", "path": path, "value": false})
                    }
                };
                let _ = self.cluster.request(Method::PATCH, &key.path(), edits.into_iter().map(operation).collect());
            }
        }
    }
}

fn remove(list: &str, at: usize) -> Value {
    json!({"op": "remove", "path": format!("/metadata/{list}/{at}")})
}
