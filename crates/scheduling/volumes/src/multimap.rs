//! An index whose keys mostly have one value.

use std::hash::Hash;

use hashbrown::HashMap;
use smallvec::SmallVec;

/// A value is held as many times as it was inserted.
#[derive(Debug)]
pub(crate) struct MultiMap<K, V>(HashMap<K, SmallVec<[V; 1]>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> MultiMap<K, V> {
    pub(crate) fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], |values| values)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) {
        self.0.entry(key).or_default().push(value);
    }

    pub(crate) fn remove(&mut self, key: &K, value: &V)
    where
        V: PartialEq,
    {
        let Some(values) = self.0.get_mut(key) else { return };
        if let Some(position) = values.iter().position(|held| held == value) {
            values.swap_remove(position);
        }
        if values.is_empty() {
            self.0.remove(key);
        }
    }
}
