//! Records by namespace and name. The key lives in the record.

use std::{hash::BuildHasher, num::NonZeroU64, sync::Arc};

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

/// Where a store keeps an object. It stays the same while the name exists, so an update touches no index whose keys it
/// leaves alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position(u32);

/// A record, and the resource version at which the object was last seen to be so. That is kept apart from the record,
/// which outlasts the updates that change nothing in it.
type Entry<T> = (Arc<T>, Option<NonZeroU64>);

pub(crate) struct Table<T> {
    entries: Vec<Option<Entry<T>>>,
    free: Vec<Position>,
    by_key: HashTable<Position>,
    hasher: DefaultHashBuilder,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (entries, free, by_key, hasher) = Default::default();
        Self { entries, free, by_key, hasher }
    }
}

impl<T: Record> Table<T> {
    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Position, &Arc<T>)> {
        (0..).zip(&self.entries).filter_map(|(at, entry)| Some((Position(at), &entry.as_ref()?.0)))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Arc<T>> {
        self.iter().map(|(_, record)| record)
    }

    pub(crate) fn at(&self, position: Position) -> Option<&Arc<T>> {
        Some(&self.entries.get(position.0 as usize)?.as_ref()?.0)
    }

    pub(crate) fn get(&self, key: Key<'_>) -> Option<&Arc<T>> {
        self.at(self.find(key)?)
    }

    pub(crate) fn get_with_version(&self, key: Key<'_>) -> Option<(&Arc<T>, NonZeroU64)> {
        let (record, version) = self.entries[self.find(key)?.0 as usize].as_ref()?;
        Some((record, (*version)?))
    }

    /// Returns the record that it replaces.
    pub(crate) fn insert(&mut self, record: Arc<T>, version: Option<NonZeroU64>) -> (Position, Option<Arc<T>>) {
        let key = Key::from(record.meta());
        let position = self.find(key).unwrap_or_else(|| {
            let position = self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                Position(self.entries.len() as u32 - 1)
            });
            let rehash = |other: &Position| self.hasher.hash_one(key_at(&self.entries, *other));
            self.by_key.insert_unique(self.hasher.hash_one(Some(key)), position, rehash);
            position
        });
        (position, self.entries[position.0 as usize].replace((record, version)).map(|(old, _)| old))
    }

    pub(crate) fn remove(&mut self, key: Key<'_>) -> Option<(Position, Arc<T>)> {
        if self.by_key.is_empty() {
            return None;
        }
        let is_it = |other: &Position| key_at(&self.entries, *other) == Some(key);
        let (position, _) = self.by_key.find_entry(self.hasher.hash_one(Some(key)), is_it).ok()?.remove();
        let (removed, _) = self.entries[position.0 as usize].take()?;
        self.free.push(position);
        if self.by_key.is_empty() {
            *self = Self::default();
        }
        Some((position, removed))
    }

    pub(crate) fn snapshot(&self) -> Self {
        let Self { entries, by_key, hasher, .. } = self;
        Self { entries: entries.clone(), free: Vec::new(), by_key: by_key.clone(), hasher: hasher.clone() }
    }

    fn find(&self, key: Key<'_>) -> Option<Position> {
        let is_it = |other: &Position| key_at(&self.entries, *other) == Some(key);
        self.by_key.find(self.hasher.hash_one(Some(key)), is_it).copied()
    }
}

fn key_at<T: Record>(entries: &[Option<Entry<T>>], position: Position) -> Option<Key<'_>> {
    entries[position.0 as usize].as_ref().map(|(record, _)| record.meta().into())
}
