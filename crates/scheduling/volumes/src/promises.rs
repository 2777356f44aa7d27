//! Choices that are made but not yet seen in the cluster.

use std::hash::Hash;

use hashbrown::HashMap;
use model::Uid;
use smallvec::SmallVec;

/// Where a promise amends one version of an object, its write is guarded by that version. So it lasts until the next
/// version arrives: by then the write has either landed or can no longer do so.
pub(crate) struct AssumeCache<K, V>(HashMap<K, Promise<V>>);

pub(crate) struct Promise<V> {
    pub value: V,
    /// Pods that share a claim share the promise.
    pub holders: SmallVec<[Uid; 1]>,
}

impl<K, V> Default for AssumeCache<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> AssumeCache<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|promise| &promise.value)
    }

    /// Makes the promise, or joins it.
    pub(crate) fn hold(&mut self, key: K, value: V, pod: &Uid) {
        self.0.entry(key).or_insert(Promise { value, holders: SmallVec::new() }).holders.push(pod.clone());
    }

    /// Joins the promise, and returns whether there is one.
    pub(crate) fn join(&mut self, key: &K, pod: &Uid) -> bool {
        self.0.get_mut(key).map(|promise| promise.holders.push(pod.clone())).is_some()
    }

    /// The promise ends with its last holder, and its value is then returned.
    pub(crate) fn withdraw(&mut self, key: &K, pod: &Uid) -> Option<V> {
        let promise = self.0.get_mut(key)?;
        promise.holders.retain(|holder| holder != pod);
        if promise.holders.is_empty() { self.0.remove(key).map(|promise| promise.value) } else { None }
    }

    pub(crate) fn end(&mut self, key: &K) -> Option<Promise<V>> {
        self.0.remove(key)
    }
}
