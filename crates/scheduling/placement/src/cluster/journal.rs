//! The latest changes to the cluster, and caches that catch up from them.
//!
//! A change costs the same however many cached values exist. Each value replays what it missed when it is next used.

use std::collections::VecDeque;
use std::hash::Hash;

use hashbrown::HashMap;

use super::{Cluster, NodeId, Peer};

/// A value that has missed more than this is built again.
const LENGTH: usize = if cfg!(test) { 16 } else { 4096 };

/// A value has an entry for each node, so a larger cluster caches fewer values.
const NODES_CACHED: usize = 4_000_000;

pub(crate) enum Entry {
    /// Pods came, or went if `count` is negative.
    Pod {
        node: NodeId,
        peer: Peer,
        count: i64,
    },
    /// `layout` is set if the node came or went, or its labels or taints changed.
    Node {
        node: NodeId,
        layout: bool,
    },
    Namespace,
}

#[derive(Default)]
pub(crate) struct Journal {
    entries: VecDeque<Entry>,
    position: u64,
}

impl Journal {
    pub(super) fn record(&mut self, entry: Entry) {
        if self.entries.len() == LENGTH {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
        self.position += 1;
    }

    fn since(&self, position: u64) -> Option<impl Iterator<Item = &Entry>> {
        let start = self.entries.len().checked_sub(usize::try_from(self.position - position).ok()?)?;
        Some(self.entries.range(start..))
    }
}

pub(crate) trait Follower {
    /// Applies one change, or returns false to be built again. `cluster` already has the later changes too.
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool;
}

struct Cached<V> {
    value: V,
    position: u64,
    last_used: u64,
}

/// Bounded; the value unused for longest goes first.
pub(crate) struct Cache<K, V> {
    values: HashMap<K, Cached<V>>,
    capacity: usize,
    uses: u64,
}

impl<K: Clone + Eq + Hash, V: Follower> Cache<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { values: HashMap::new(), capacity, uses: 0 }
    }

    pub(crate) fn get(&mut self, cluster: &Cluster, key: K, build: impl FnOnce(&K) -> V) -> &mut V {
        let current = self.values.get_mut(&key).is_some_and(|cached| {
            let missed = cluster.journal.since(cached.position);
            missed.is_some_and(|mut entries| entries.all(|entry| cached.value.follow(cluster, entry)))
        });
        if !current {
            self.values.remove(&key);
            self.make_room((NODES_CACHED / cluster.width().max(1)).clamp(1, self.capacity));
        }
        self.uses += 1;
        let fresh = |key: &K| Cached { value: build(key), position: 0, last_used: 0 };
        let cached = self.values.entry(key).or_insert_with_key(fresh);
        (cached.position, cached.last_used) = (cluster.journal.position, self.uses);
        &mut cached.value
    }

    fn make_room(&mut self, capacity: usize) {
        while self.values.len() >= capacity {
            let oldest = self.values.values().map(|cached| cached.last_used).min();
            self.values.retain(|_, cached| Some(cached.last_used) != oldest);
        }
    }
}
