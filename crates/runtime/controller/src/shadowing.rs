//! Compares the writes at which a shadow's syncs ended with what the cluster then does.
//!
//! The sync itself is the judge. If the object changes as the write would have changed it, and the next sync no longer
//! wants that write, the cluster has agreed. A generated name cannot be known, so any new object of the owner counts.

use std::{
    borrow::Cow,
    hash::{DefaultHasher, Hash, Hasher},
};

use hashbrown::HashMap;
use model::{Meta, Resource, Uid};
use shadow::{IntendedWrite, Outcome};

use crate::{Key, Write, write::Operation};

/// What a shadow would do about each subject, until the cluster has had its say.
pub type Comparison = shadow::Comparison<Subject, Cow<'static, str>>;

/// What one decision is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject(u64);

impl Subject {
    pub fn of(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// What became of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

pub(crate) struct Shadow<K> {
    pub(crate) comparison: Comparison,
    by_key: HashMap<K, Vec<(Subject, Verb)>>,
    /// Whether the cluster has done such a write since it was last intended.
    followed: HashMap<Subject, bool>,
}

impl<K: Key> Shadow<K> {
    pub(crate) fn new(controller: &'static str) -> Self {
        Self { comparison: Comparison::new(controller), by_key: HashMap::new(), followed: HashMap::new() }
    }

    pub(crate) fn observe(&mut self, verb: Verb, resource: Option<Resource>, object: &Meta) {
        let mut follow =
            |verb, uid| self.followed.get_mut(&subject(verb, resource, &object.namespace, uid)).map(|it| *it = true);
        match verb {
            Verb::Create => follow(verb, object.controller().map_or(&Uid::default(), |owner| &owner.uid).clone()),
            // An object goes with the update that takes off its last finalizer.
            Verb::Delete | Verb::Update if object.deleting => {
                follow(Verb::Update, object.uid.clone());
                follow(Verb::Delete, object.uid.clone())
            }
            Verb::Delete | Verb::Update => follow(verb, object.uid.clone()),
        };
    }

    /// A sync of `key` has ended, at these writes.
    pub(crate) fn synced(&mut self, key: K, intended: Vec<Write>) {
        let intended: HashMap<_, _> = intended.into_iter().map(|write| (identify(&write), write)).collect();
        for (subject, verb) in self.by_key.remove(&key).unwrap_or_default() {
            let was_followed = self.followed.remove(&subject) == Some(true);
            // An update that is still wanted was not the one that the cluster made.
            match intended.contains_key(&(subject, verb)) {
                false if !was_followed => self.comparison.withdraw(&subject),
                true if !was_followed || verb == Verb::Update => {}
                _ => self.comparison.settle(&subject, Outcome::Agreed, "did so"),
            }
        }
        for ((subject, _), Write { action, target, .. }) in &intended {
            if self.comparison.expected(subject).is_some_and(|expected| expected != action) {
                self.comparison.withdraw(subject);
            }
            self.comparison.expect(*subject, action.clone(), || IntendedWrite::new(action, &target.object));
            self.followed.insert(*subject, false);
        }
        if !intended.is_empty() {
            self.by_key.insert(key, intended.into_keys().collect());
        }
    }
}

/// A create is known by its resource, its namespace and its owner's UID, and any other write by its object's.
fn subject(verb: Verb, resource: Option<Resource>, namespace: &str, uid: Uid) -> Subject {
    Subject::of((verb, (verb == Verb::Create).then_some((resource, namespace)), uid))
}

fn identify(Write { target, operation, .. }: &Write) -> (Subject, Verb) {
    let verb = match operation {
        Operation::Create(_) => Verb::Create,
        Operation::Update(_) | Operation::Patch(..) | Operation::Apply(..) => Verb::Update,
        Operation::Delete(_) | Operation::DeleteCollection => Verb::Delete,
    };
    (subject(verb, target.resource, &target.object.namespace, target.uid.clone()), verb)
}
