//! The published devices, by pool and by node, and which of them are taken.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use model::{Name, Node, Text};

use crate::records::{Device, Grant, PoolId, ResourceSlice};

/// A slice's only node, or `None` for a slice that several nodes may reach.
type Place = Option<Text>;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    slices: HashMap<Name, Arc<ResourceSlice>>,
    snapshot: Snapshot,
    /// Counts the changes that can give a search a better result: those to slices, and devices set free.
    revision: u64,
    /// The revision of the last such change that the pools of a node's own slices do not show.
    shared_revision: u64,
}

/// What a search reads. Taking one is two reference counts; a change copies what a running search shares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pools: Arc<HashMap<PoolId, Arc<Pool>>>,
    places: Arc<HashMap<Place, BTreeSet<PoolId>>>,
}

#[derive(Clone, Debug, Default)]
struct Pool {
    /// Of every generation, sorted by place and then by name.
    slices: Vec<Arc<ResourceSlice>>,
    /// The inventory's revision at the pool's last change.
    revision: u64,
    /// How many allocations and reservations hold each device. A device can be held without being published.
    holds: HashMap<Text, usize>,
    newest: OnceLock<Newest>,
}

/// A pool's highest generation. A driver replaces the whole pool at once, so older slices count on no node.
#[derive(Clone, Copy, Debug)]
struct Newest {
    generation: i64,
    slices: usize,
    /// Some device name occurs twice, though perhaps not on one node.
    repeats_names: bool,
}

impl Pool {
    fn newest(&self) -> Newest {
        *self.newest.get_or_init(|| {
            let generation = self.slices.iter().map(|slice| slice.generation).max().unwrap_or_default();
            let current = self.slices.iter().filter(|slice| slice.generation == generation);
            Newest { generation, slices: current.clone().count(), repeats_names: repeated_name(current).is_some() }
        })
    }

    /// Where the slices of one place are in `slices`.
    fn range_of(&self, place: Option<&Text>) -> Range<usize> {
        let start = self.slices.partition_point(|slice| slice.reach.only_node() < place);
        start..self.slices.partition_point(|slice| slice.reach.only_node() <= place)
    }

    /// The newest generation's slices that reach the node, sorted by name.
    fn slices_for(&self, node: &Node) -> Vec<&Arc<ResourceSlice>> {
        let near = [Some(&node.name), None].into_iter().flat_map(|place| &self.slices[self.range_of(place)]);
        let generation = self.newest().generation;
        let mut slices: Vec<_> = near.filter(|it| it.generation == generation && it.reach.includes(node)).collect();
        slices.sort_by_key(|slice| &slice.meta.name);
        slices
    }
}

/// The devices that one node can use, in the order that they are tried.
#[derive(Default)]
pub(crate) struct NodeDevices<'a> {
    pub offers: Vec<Offer<'a>>,
    /// A pool that lacks some of its slices.
    pub incomplete: Option<&'a PoolId>,
}

pub(crate) struct Offer<'a> {
    pub slice: &'a Arc<ResourceSlice>,
    pub device: &'a Device,
    pub held: bool,
    /// A name that the pool gives to two devices, which makes all its devices unusable.
    pub duplicate: Option<&'a Text>,
}

impl Inventory {
    pub(crate) fn snapshot(&self) -> Snapshot {
        self.snapshot.clone()
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether, since `revision`, the devices that `node` reaches have at most been taken.
    pub(crate) fn only_taken_since(&self, revision: u64, node: &Text) -> bool {
        let Snapshot { pools, places } = &self.snapshot;
        let mut local = places.get(&Some(node.clone())).into_iter().flatten().filter_map(|id| pools.get(id));
        self.shared_revision <= revision && local.all(|pool| pool.revision <= revision)
    }

    /// Whether the slice exists, and belongs to the newest generation of its pool.
    pub(crate) fn publishes(&self, slice: &Arc<ResourceSlice>) -> bool {
        self.slices.get(&slice.meta.name) == Some(slice)
            && self.snapshot.pools.get(&slice.pool).is_some_and(|pool| pool.newest().generation == slice.generation)
    }

    pub(crate) fn is_held(&self, pool: &PoolId, device: &Text) -> bool {
        self.snapshot.pools.get(pool).is_some_and(|pool| pool.holds.contains_key(device))
    }

    pub(crate) fn is_held_twice(&self, grant: &Grant) -> bool {
        let holds = self.snapshot.pools.get(&grant.pool).and_then(|pool| pool.holds.get(&grant.device));
        !grant.admin_access && holds.is_some_and(|holds| *holds > 1)
    }

    pub(crate) fn insert(&mut self, slice: Arc<ResourceSlice>) {
        let old = self.slices.insert(slice.meta.name.clone(), slice.clone());
        let places = Arc::make_mut(&mut self.snapshot.places);
        places.entry(place_of(&slice)).or_default().insert(slice.pool.clone());
        let pool = self.pool_mut(&slice.pool);
        let order = (slice.reach.only_node(), &slice.meta.name);
        let index = pool.slices.partition_point(|other| (other.reach.only_node(), &other.meta.name) <= order);
        pool.slices.insert(index, slice.clone());
        pool.newest.take();
        self.revise(&slice.pool);
        if let Some(old) = old {
            self.withdraw(&old);
        }
    }

    pub(crate) fn remove(&mut self, name: &Name) {
        if let Some(slice) = self.slices.remove(name) {
            self.withdraw(&slice);
        }
    }

    fn withdraw(&mut self, slice: &Arc<ResourceSlice>) {
        self.revise(&slice.pool);
        let (pool, place) = (self.pool_mut(&slice.pool), place_of(slice));
        if let Some(index) = pool.range_of(place.as_ref()).find(|&index| Arc::ptr_eq(&pool.slices[index], slice)) {
            pool.slices.remove(index);
        }
        pool.newest.take();
        if pool.range_of(place.as_ref()).is_empty() {
            let places = Arc::make_mut(&mut self.snapshot.places);
            let pools = places.entry(place.clone()).or_default();
            pools.remove(&slice.pool);
            if pools.is_empty() {
                places.remove(&place);
            }
            // The node no longer leads to the pool, so the change is recorded against every node.
            self.shared_revision = self.revision;
        }
        self.forget_if_unused(&slice.pool);
    }

    pub(crate) fn hold(&mut self, grants: &[Grant]) {
        for grant in grants.iter().filter(|grant| !grant.admin_access) {
            *self.pool_mut(&grant.pool).holds.entry(grant.device.clone()).or_default() += 1;
        }
    }

    /// Undoes [`Inventory::hold`], and returns whether any device is now free.
    pub(crate) fn let_go(&mut self, grants: &[Grant]) -> bool {
        let before = self.revision;
        for grant in grants.iter().filter(|grant| !grant.admin_access) {
            let holds = &mut self.pool_mut(&grant.pool).holds;
            if let Some(others @ 2..) = holds.remove(&grant.device) {
                holds.insert(grant.device.clone(), others - 1);
            } else {
                self.revise(&grant.pool);
                self.forget_if_unused(&grant.pool);
            }
        }
        self.revision != before
    }

    fn pool_mut(&mut self, id: &PoolId) -> &mut Pool {
        Arc::make_mut(Arc::make_mut(&mut self.snapshot.pools).entry(id.clone()).or_default())
    }

    fn revise(&mut self, id: &PoolId) {
        self.revision += 1;
        let revision = self.revision;
        let pool = self.pool_mut(id);
        pool.revision = revision;
        if !pool.range_of(None).is_empty() {
            self.shared_revision = revision;
        }
    }

    fn forget_if_unused(&mut self, id: &PoolId) {
        if self.snapshot.pools.get(id).is_some_and(|pool| pool.slices.is_empty() && pool.holds.is_empty()) {
            Arc::make_mut(&mut self.snapshot.pools).remove(id);
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.snapshot.pools.is_empty() && self.snapshot.places.is_empty()
    }
}

fn place_of(slice: &ResourceSlice) -> Place {
    slice.reach.only_node().cloned()
}

impl Snapshot {
    pub(crate) fn node_devices<'a>(&'a self, node: &Node) -> NodeDevices<'a> {
        static NO_POOLS: BTreeSet<PoolId> = BTreeSet::new();
        let [local, shared] = [Some(node.name.clone()), None].map(|place| self.places.get(&place).unwrap_or(&NO_POOLS));
        let mut node_devices = NodeDevices::default();
        for (id, pool) in local.union(shared).filter_map(|id| self.pools.get_key_value(id)) {
            let (slices, newest) = (pool.slices_for(node), pool.newest());
            if slices.last().is_some_and(|slice| slice.slice_count != newest.slices) {
                node_devices.incomplete.get_or_insert(id);
            }
            let duplicate = if newest.repeats_names { repeated_name(slices.iter().copied()) } else { None };
            for slice in slices {
                let offer = |device: &'a Device| Offer {
                    slice,
                    device,
                    held: pool.holds.contains_key(&device.name),
                    duplicate,
                };
                node_devices.offers.extend(slice.devices.iter().map(offer));
            }
        }
        node_devices
    }
}

fn repeated_name<'a>(slices: impl Iterator<Item = &'a Arc<ResourceSlice>>) -> Option<&'a Text> {
    let mut seen = HashSet::new();
    slices.flat_map(|slice| slice.devices.iter()).map(|device| &device.name).find(|name| !seen.insert(*name))
}

impl Offer<'_> {
    /// Why the device cannot be allocated even when it is free.
    pub(crate) fn defect(&self) -> Option<String> {
        let pool = &self.slice.pool;
        match (self.duplicate, &self.device.flaw) {
            (Some(name), _) => Some(format!("pool {} is invalid: duplicate device name {name}", pool.name)),
            (None, Some(flaw)) => Some(format!("a ResourceSlice of driver {} {flaw}", pool.driver)),
            (None, None) => None,
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.duplicate.is_none() && self.device.flaw.is_none()
    }
}
