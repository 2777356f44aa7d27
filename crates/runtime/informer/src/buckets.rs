//! A set of values for each key. It gives its room back as it empties.

use std::{borrow::Borrow, hash::Hash};

use hashbrown::{HashMap, HashSet, hash_map::Entry};

pub struct Buckets<K, V>(HashMap<K, Bucket<V>>);

/// Most labels and selectors have one value, for which a set would cost five times as much.
enum Bucket<V> {
    One(V),
    Many(Box<HashSet<V>>),
}

impl<K, V> Default for Buckets<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, V: Hash + Eq + Clone> Buckets<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> impl Iterator<Item = &V> + use<'_, Q, K, V>
    where
        K: Borrow<Q>,
    {
        let (one, many) = match self.0.get(key) {
            None => (None, None),
            Some(Bucket::One(value)) => (Some(value), None),
            Some(Bucket::Many(values)) => (None, Some(&**values)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn count(&self, key: &K) -> usize {
        match self.0.get(key) {
            None => 0,
            Some(Bucket::One(_)) => 1,
            Some(Bucket::Many(values)) => values.len(),
        }
    }

    /// Returns whether the key is new.
    pub fn insert(&mut self, key: K, value: V) -> bool {
        let bucket = match self.0.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(Bucket::One(value));
                return true;
            }
        };
        match bucket {
            Bucket::One(first) => *bucket = Bucket::Many(Box::new([first.clone(), value].into())),
            Bucket::Many(values) => _ = values.insert(value),
        }
        false
    }

    /// Returns whether that was the key's last value.
    pub fn remove(&mut self, key: &K, value: &V) -> bool {
        let was_last = match self.0.get_mut(key) {
            None => false,
            Some(Bucket::One(only)) => only == value,
            Some(Bucket::Many(values)) => {
                values.remove(value);
                if values.len() * 8 < values.capacity() {
                    values.shrink_to(values.len() * 2);
                }
                values.is_empty()
            }
        };
        if was_last {
            self.0.remove(key);
            if self.0.len() * 8 < self.0.capacity() {
                self.0.shrink_to(self.0.len() * 2);
            }
        }
        was_last
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn buckets_hold_what_a_set_of_pairs_holds() {
        let (mut buckets, mut pairs, mut random) = (Buckets::default(), BTreeSet::new(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let (key, value) = (random.u8(..3), random.u8(..3));
            let values =
                |pairs: &BTreeSet<(u8, u8)>| Vec::from_iter(pairs.iter().filter(|it| it.0 == key).map(|it| it.1));
            let before = values(&pairs);
            if random.bool() {
                pairs.insert((key, value));
                assert_eq!(buckets.insert(key, value), before.is_empty());
            } else {
                pairs.remove(&(key, value));
                assert_eq!(buckets.remove(&key, &value), before == [value]);
            }
            let mut found = Vec::from_iter(buckets.get(&key).copied());
            found.sort();
            assert_eq!((buckets.count(&key), found), (values(&pairs).len(), values(&pairs)));
        }
    }
}
