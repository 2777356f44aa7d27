//! Look-ups in a watch's records.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Mutex},
};

use client::{Call, Client, lock};
use hashbrown::HashMap;
use model::Record;

use crate::{
    cache::Indexer,
    table::{Key, Table},
    watch::Watch,
};

/// The latest records of a watch. It may be ahead of the events that a subscriber has taken, never behind.
///
/// Clones are cheap. A store keeps its watch running, so one who needs no events may drop the subscription.
pub struct Store<T>(pub(crate) Arc<Watch<T>>);

impl<T> Clone for Store<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Record> Store<T> {
    /// `namespace` is empty for a cluster-scoped object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.0.feed.cache().objects.table.get(Key { namespace, name }).cloned()
    }

    /// Every record, in no order.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.feed.cache().objects.table.iter().cloned().collect()
    }

    /// A request for the objects that the watch selects.
    pub fn request(&self, client: &Client) -> Call {
        self.0.feed.scope.request(client, None)
    }

    /// Indexes the records, present and future, under the keys that `keys_of` gives: an `Option`, an array or a `Vec`.
    pub fn index<K, Keys>(&self, keys_of: impl Fn(&T) -> Keys + Send + Sync + 'static) -> Index<K, T>
    where
        K: Hash + Eq + Send + 'static,
        Keys: IntoIterator<Item = K>,
    {
        let keys_of = Box::new(move |record: &T, each: &mut dyn FnMut(K)| keys_of(record).into_iter().for_each(each));
        let buckets = Arc::new(Buckets { keys_of, by_key: Mutex::default() });
        self.0.feed.cache().objects.add_indexer(&buckets);
        Index { buckets, _store: self.clone() }
    }
}

/// A [`Store`]'s records by another key. It changes in step with the store, until it is dropped.
pub struct Index<K, T> {
    buckets: Arc<Buckets<K, T>>,
    _store: Store<T>,
}

impl<K: Hash + Eq, T: Record> Index<K, T> {
    /// The records under `key`, in no order.
    pub fn get<Q>(&self, key: &Q) -> Vec<Arc<T>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        lock(&self.buckets.by_key).get(key).map(|bucket| bucket.iter().cloned().collect()).unwrap_or_default()
    }

    pub fn count(&self, key: &K) -> usize {
        lock(&self.buckets.by_key).get(key).map_or(0, Table::len)
    }
}

type KeysOf<K, T> = dyn Fn(&T, &mut dyn FnMut(K)) + Send + Sync;

struct Buckets<K, T> {
    keys_of: Box<KeysOf<K, T>>,
    by_key: Mutex<HashMap<K, Table<T>>>,
}

impl<K: Hash + Eq + Send, T: Record> Indexer<T> for Buckets<K, T> {
    fn replace(&self, old: Option<&Arc<T>>, new: Option<&Arc<T>>) {
        let mut by_key = lock(&self.by_key);
        if let Some(old) = old {
            (self.keys_of)(old, &mut |key| {
                let Some(bucket) = by_key.get_mut(&key) else { return };
                bucket.remove(old.meta().into());
                if bucket.is_empty() {
                    by_key.remove(&key);
                }
            });
        }
        if let Some(new) = new {
            (self.keys_of)(new, &mut |key| drop(by_key.entry(key).or_default().insert(new.clone())));
        }
    }
}
