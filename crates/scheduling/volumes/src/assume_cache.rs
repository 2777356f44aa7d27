//! Choices that are made but not yet seen in the cluster.

use std::hash::Hash;

use hashbrown::HashMap;
use model::Uid;
use smallvec::SmallVec;

/// Where an assumption amends one version of an object, its write is guarded by that version. So it lasts until the
/// next version arrives: by then the write has either landed or can no longer do so.
pub(crate) struct AssumeCache<K, V>(HashMap<K, Assumption<V>>);

pub(crate) struct Assumption<V> {
    pub value: V,
    /// Pods that share a claim share the assumption.
    pub holders: SmallVec<[Uid; 1]>,
}

impl<K, V> Default for AssumeCache<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> AssumeCache<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key).map(|assumption| &assumption.value)
    }

    /// Makes the assumption, or joins it.
    pub(crate) fn hold(&mut self, key: K, value: V, pod: &Uid) {
        self.0.entry(key).or_insert(Assumption { value, holders: SmallVec::new() }).holders.push(pod.clone());
    }

    /// Joins the assumption, and returns whether there is one.
    pub(crate) fn join(&mut self, key: &K, pod: &Uid) -> bool {
        self.0.get_mut(key).map(|assumption| assumption.holders.push(pod.clone())).is_some()
    }

    /// The assumption ends with its last holder, and its value is then returned.
    pub(crate) fn withdraw(&mut self, key: &K, pod: &Uid) -> Option<V> {
        let assumption = self.0.get_mut(key)?;
        assumption.holders.retain(|holder| holder != pod);
        if assumption.holders.is_empty() { self.0.remove(key).map(|assumption| assumption.value) } else { None }
    }

    pub(crate) fn end(&mut self, key: &K) -> Option<Assumption<V>> {
        self.0.remove(key)
    }
}
