//! One pool: its slices, and what allocations and reservations have taken of it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use model::{Node, Quantity, Shared, Text};

use crate::records::{Counter, Grant, ResourceSlice, Share};

#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    /// Of every generation, sorted by place and then by name.
    slices: Vec<Arc<ResourceSlice>>,
    /// The inventory's revision at the pool's last change.
    pub revision: u64,
    /// How many allocations and reservations hold each whole device. A device can be held without being published.
    holds: HashMap<Text, usize>,
    shares: HashMap<Text, Shares>,
    newest: OnceLock<Newest>,
    /// What the devices in use leave of each counter.
    remaining: OnceLock<HashMap<Counter, Quantity>>,
}

/// The shares of one device.
#[derive(Clone, Debug, Default)]
struct Shares {
    /// A share that both a claim and a reservation hold is consumed once.
    holds: HashMap<Shared<Share>, usize>,
    /// Their sum, by capacity.
    consumed: OnceLock<HashMap<Text, Quantity>>,
}

/// A pool's highest generation. A driver replaces the whole pool at once, so older slices count on no node.
#[derive(Clone, Debug)]
pub(super) struct Newest {
    pub generation: i64,
    pub slices: usize,
    /// Some device name occurs twice, though perhaps not on one node.
    pub repeats_names: bool,
    /// What is wrong with the counters, which makes all the devices unusable.
    pub counter_fault: Option<Text>,
}

/// Counts one holder less, and returns whether it was the last.
fn count_down<K: Eq + std::hash::Hash>(holds: &mut HashMap<K, usize>, key: &K) -> bool {
    let Some((key, count @ 2..)) = holds.remove_entry(key) else { return true };
    holds.insert(key, count - 1);
    false
}

impl Pool {
    pub(super) fn newest(&self) -> &Newest {
        self.newest.get_or_init(|| {
            let generation = self.slices.iter().map(|slice| slice.generation).max().unwrap_or_default();
            let current = self.of_generation(generation);
            Newest {
                generation,
                slices: current.clone().count(),
                repeats_names: repeated_name(current.clone()).is_some(),
                counter_fault: counter_fault(current).map(Text::from),
            }
        })
    }

    fn of_generation(&self, generation: i64) -> impl Iterator<Item = &Arc<ResourceSlice>> + Clone {
        self.slices.iter().filter(move |slice| slice.generation == generation)
    }

    /// Where the slices of one place are in `slices`.
    fn range_of(&self, place: Option<&Text>) -> Range<usize> {
        let start = self.slices.partition_point(|slice| slice.reach.only_node() < place);
        start..self.slices.partition_point(|slice| slice.reach.only_node() <= place)
    }

    pub(super) fn has_slices_at(&self, place: Option<&Text>) -> bool {
        !self.range_of(place).is_empty()
    }

    /// The newest generation's slices that reach the node, sorted by name.
    pub(super) fn slices_for(&self, node: &Node) -> Vec<&Arc<ResourceSlice>> {
        let near = [Some(&node.name), None].into_iter().flat_map(|place| &self.slices[self.range_of(place)]);
        let generation = self.newest().generation;
        let mut slices: Vec<_> = near.filter(|it| it.generation == generation && it.reaches(node)).collect();
        slices.sort_by_key(|slice| &slice.meta.name);
        slices
    }

    pub(super) fn insert(&mut self, slice: Arc<ResourceSlice>) {
        let order = (slice.reach.only_node(), &slice.meta.name);
        let index = self.slices.partition_point(|other| (other.reach.only_node(), &other.meta.name) <= order);
        self.slices.insert(index, slice);
        (self.newest, self.remaining) = Default::default();
    }

    pub(super) fn remove(&mut self, slice: &Arc<ResourceSlice>) {
        if let Some(index) = self.range_of(slice.reach.only_node()).find(|&at| Arc::ptr_eq(&self.slices[at], slice)) {
            self.slices.remove(index);
        }
        (self.newest, self.remaining) = Default::default();
    }

    pub(super) fn is_unused(&self) -> bool {
        self.slices.is_empty() && self.holds.is_empty() && self.shares.is_empty()
    }

    pub(super) fn hold(&mut self, Grant { device, share, .. }: &Grant) {
        self.remaining.take();
        let Some(share) = share else { return *self.holds.entry(device.clone()).or_default() += 1 };
        let shares = self.shares.entry(device.clone()).or_default();
        *shares.holds.entry(share.clone()).or_default() += 1;
        shares.consumed.take();
    }

    /// Undoes [`Pool::hold`], and returns whether the device or the share is now free.
    pub(super) fn let_go(&mut self, Grant { device, share, .. }: &Grant) -> bool {
        self.remaining.take();
        let Some(share) = share else { return count_down(&mut self.holds, device) };
        let shares = self.shares.entry(device.clone()).or_default();
        let is_free = count_down(&mut shares.holds, share);
        shares.consumed.take();
        if shares.holds.is_empty() {
            self.shares.remove(device);
        }
        is_free
    }

    /// How many hold the whole device.
    pub(super) fn holders(&self, device: &Text) -> usize {
        self.holds.get(device).copied().unwrap_or_default()
    }

    pub(super) fn is_shared(&self, device: &Text) -> bool {
        self.shares.contains_key(device)
    }

    pub(super) fn is_in_use(&self, device: &Text) -> bool {
        self.holders(device) > 0 || self.is_shared(device)
    }

    /// What the device's shares consume, by the capacities' names as the allocations spell them.
    pub(super) fn consumed(&self, device: &Text) -> impl Iterator<Item = (&Text, &Quantity)> {
        self.shares.get(device).into_iter().flat_map(|shares| {
            shares.consumed.get_or_init(|| {
                let mut sums = HashMap::<Text, Quantity>::new();
                for (name, amount) in shares.holds.keys().flat_map(|share| &share.consumed) {
                    let sum = sums.entry(name.clone()).or_default();
                    *sum = *sum + *amount;
                }
                sums
            })
        })
    }

    pub(super) fn remaining(&self, counter: &Counter) -> Quantity {
        let remaining = self.remaining.get_or_init(|| {
            let slices = self.of_generation(self.newest().generation);
            let mut left: HashMap<_, _> = slices.clone().flat_map(|slice| slice.counters.iter().cloned()).collect();
            let in_use = slices.flat_map(|slice| slice.devices.iter()).filter(|device| self.is_in_use(&device.name));
            for (counter, amount) in in_use.flat_map(|device| &device.terms.counters) {
                left.entry(counter.clone()).and_modify(|left| *left = *left - *amount);
            }
            left
        });
        remaining.get(counter).copied().unwrap_or_default()
    }
}

pub(super) fn repeated_name<'a>(slices: impl Iterator<Item = &'a Arc<ResourceSlice>>) -> Option<&'a Text> {
    let mut seen = HashSet::new();
    slices.flat_map(|slice| slice.devices.iter()).map(|device| &device.name).find(|name| !seen.insert(*name))
}

fn counter_fault<'a>(slices: impl Iterator<Item = &'a Arc<ResourceSlice>> + Clone) -> Option<String> {
    let (mut offered, mut homes) = (HashSet::new(), HashMap::new());
    for slice in slices.clone() {
        for (counter, _) in slice.counters.iter() {
            offered.insert(counter);
            if **homes.entry(&counter.set).or_insert(&slice.meta.name) != slice.meta.name {
                return Some(format!("duplicate counter set name {}", counter.set));
            }
        }
    }
    let mut consumed = slices.flat_map(|slice| slice.devices.iter()).flat_map(|device| &device.terms.counters);
    let (Counter { set, name }, _) = consumed.find(|(counter, _)| !offered.contains(counter))?;
    Some(format!("counter {name} not found in counter set {set}"))
}
