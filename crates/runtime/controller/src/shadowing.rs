//! Compares the writes at which a shadow's syncs ended with what the cluster then does.
//!
//! The sync itself is the judge. If the object changes as the write would have changed it, and the next sync no longer
//! wants that write, the cluster has agreed. A generated name cannot be known, so any new object of the owner counts.

use hashbrown::HashMap;
use model::{Resource, Uid};
use shadow::{Comparison, IntendedWrite, Outcome};

use crate::{Key, Signal, Write, write::Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    Create,
    Update,
    Delete,
}

/// What a write does, and to which object or for which owner.
type Target = (Verb, Resource, Uid);

pub(crate) struct Shadow<K> {
    pub(crate) comparison: Comparison<Target, Box<str>>,
    by_key: HashMap<K, Vec<Target>>,
    /// Whether the cluster has done such a write since it was last intended.
    followed: HashMap<Target, bool>,
}

impl<K: Key> Shadow<K> {
    pub(crate) fn new(controller: &'static str) -> Self {
        Self { comparison: Comparison::new(controller), by_key: HashMap::new(), followed: HashMap::new() }
    }

    pub(crate) fn observe(&mut self, resource: Resource, signal: &Signal) {
        let (verb, uid) = match signal {
            Signal::Added(meta) => (Verb::Create, meta.controller().map(|owner| &owner.uid)),
            Signal::Updated(meta) if !meta.deleting => (Verb::Update, Some(&meta.uid)),
            Signal::Updated(meta) | Signal::Deleted(meta) => (Verb::Delete, Some(&meta.uid)),
            Signal::Handled | Signal::Synced | Signal::CaughtUp(_) => return,
        };
        if let Some(followed) = uid.and_then(|uid| self.followed.get_mut(&(verb, resource, uid.clone()))) {
            *followed = true;
        }
    }

    /// A sync of `key` has ended, at these writes.
    pub(crate) fn synced(&mut self, key: K, intended: Vec<Write>) {
        let intended: HashMap<_, _> = intended.into_iter().map(|write| (target(&write), write)).collect();
        for target in self.by_key.remove(&key).unwrap_or_default() {
            let was_followed = self.followed.remove(&target) == Some(true);
            // An update that is still wanted was not the one that the cluster made.
            match intended.contains_key(&target) {
                false if !was_followed => self.comparison.withdraw(&target),
                true if !was_followed || target.0 == Verb::Update => {}
                _ => self.comparison.settle(&target, Outcome::Agreed, "did so"),
            }
        }
        for (target, write) in &intended {
            if self.comparison.expected(target).is_some_and(|action| **action != *write.action) {
                self.comparison.withdraw(target);
            }
            self.comparison
                .expect(target.clone(), (*write.action).into(), || IntendedWrite::new(&write.action, write.object()));
            self.followed.insert(target.clone(), false);
        }
        if !intended.is_empty() {
            self.by_key.insert(key, intended.into_keys().collect());
        }
    }
}

fn target(write: &Write) -> Target {
    let verb = match write.operation {
        Operation::Create(_) => Verb::Create,
        Operation::UpdateStatus(_) | Operation::Patch(_) | Operation::PatchStatus(_) => Verb::Update,
        Operation::Delete(_) => Verb::Delete,
    };
    (verb, write.resource, write.uid.clone())
}
