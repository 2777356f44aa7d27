//! A store's records by other keys than their names.

use std::{
    any::{Any, TypeId},
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Mutex},
};

use client::lock;
use model::Record;
use smallvec::SmallVec;

use crate::{Buckets, Position, Store};

/// Follows a store's records. It is called under the store's lock, so it must not look anything up there.
pub trait Indexer<T>: Any + Send {
    fn replace(&mut self, position: Position, old: Option<&T>, new: Option<&T>);
}

/// An [`Indexer`] that changes in step with its store, until its last user drops it.
pub struct Indexed<I, T> {
    indexer: Arc<Mutex<I>>,
    store: Store<T>,
}

impl<I: Indexer<T>, T: Record> Indexed<I, T> {
    /// `function` is what tells this indexer from others of its type. If it captures nothing, then everyone who passes
    /// that very function shares one indexer.
    pub fn new<F: 'static>(store: &Store<T>, function: F, make: impl FnOnce(F) -> I) -> Self {
        let identity = (size_of::<F>() == 0).then(TypeId::of::<(I, F)>);
        Self { indexer: store.0.feed.cache().objects.indexer(identity, || make(function)), store: store.clone() }
    }

    pub fn records(&self, find: impl FnOnce(&I) -> Vec<Position>) -> Vec<Arc<T>> {
        let cache = self.store.0.feed.cache();
        let positions = find(&lock(&self.indexer));
        positions.into_iter().filter_map(|position| cache.objects.table.at(position).cloned()).collect()
    }
}

/// A [`Store`]'s records by another key.
pub struct Index<K, T>(Indexed<ByKey<K, T>, T>);

impl<T: Record> Store<T> {
    /// Indexes the records, present and future, under the keys that `keys_of` gives: an `Option`, an array or a `Vec`.
    /// Those who pass the same named function share one index.
    pub fn index<K, Keys>(&self, keys_of: impl Fn(&T) -> Keys + Send + 'static) -> Index<K, T>
    where
        K: Hash + Eq + Send + 'static,
        Keys: IntoIterator<Item = K>,
    {
        Index(Indexed::new(self, keys_of, |keys_of| ByKey {
            keys_of: Box::new(move |record| keys_of(record).into_iter().collect()),
            buckets: Buckets::default(),
        }))
    }
}

impl<K: Hash + Eq + Send + 'static, T: Record> Index<K, T> {
    /// The records under `key`, in no order.
    pub fn get<Q>(&self, key: &Q) -> Vec<Arc<T>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.0.records(|index| index.buckets.get(key).copied().collect())
    }

    pub fn count(&self, key: &K) -> usize {
        lock(&self.0.indexer).buckets.count(key)
    }
}

type KeysOf<K, T> = dyn Fn(&T) -> SmallVec<[K; 1]> + Send;

struct ByKey<K, T> {
    keys_of: Box<KeysOf<K, T>>,
    buckets: Buckets<K, Position>,
}

impl<K: Hash + Eq + Send + 'static, T: Record> Indexer<T> for ByKey<K, T> {
    fn replace(&mut self, position: Position, old: Option<&T>, new: Option<&T>) {
        let [old, new] = [old, new].map(|record| record.map(&self.keys_of).unwrap_or_default());
        if old != new {
            old.iter().for_each(|key| _ = self.buckets.remove(key, &position));
            new.into_iter().for_each(|key| _ = self.buckets.insert(key, position));
        }
    }
}
