//! Records by namespace and name, at one pointer each: the key lives in the record.

use std::{hash::BuildHasher, sync::Arc};

use hashbrown::{DefaultHashBuilder, HashTable};
use model::{Meta, Record};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
}

impl<'a> From<&'a Meta> for Key<'a> {
    fn from(meta: &'a Meta) -> Self {
        Self { namespace: &meta.namespace, name: &meta.name }
    }
}

pub(crate) struct Table<T> {
    records: HashTable<Arc<T>>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { records: HashTable::new(), hasher: DefaultHashBuilder::default() }
    }
}

impl<T: Record> Table<T> {
    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.records.iter()
    }

    pub(crate) fn get(&self, key: Key<'_>) -> Option<&Arc<T>> {
        self.records.find(self.hasher.hash_one(key), |record| key == record.meta().into())
    }

    /// Returns the record that it replaces.
    pub(crate) fn insert(&mut self, record: Arc<T>) -> Option<Arc<T>> {
        let key = Key::from(record.meta());
        let hash = self.hasher.hash_one(key);
        match self.records.find_mut(hash, |other| key == other.meta().into()) {
            Some(slot) => Some(std::mem::replace(slot, record)),
            None => {
                self.records.insert_unique(hash, record, |other| self.hasher.hash_one(Key::from(other.meta())));
                None
            }
        }
    }

    pub(crate) fn remove(&mut self, key: Key<'_>) -> Option<Arc<T>> {
        if self.is_empty() {
            return None;
        }
        let entry = self.records.find_entry(self.hasher.hash_one(key), |record| key == record.meta().into());
        let (removed, _) = entry.ok()?.remove();
        if self.records.len() * 8 < self.records.capacity() {
            self.records.shrink_to(self.records.len() * 2, |other| self.hasher.hash_one(Key::from(other.meta())));
        }
        Some(removed)
    }

    pub(crate) fn snapshot(&self) -> Self {
        Self { records: self.records.clone(), hasher: self.hasher.clone() }
    }
}
