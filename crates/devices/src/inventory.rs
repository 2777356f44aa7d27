//! The published devices, by pool and by node, and which of them are taken.

use std::collections::{BTreeSet, HashMap, HashSet};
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
    /// The revision of each place's last such change.
    revised: HashMap<Place, u64>,
}

/// What a search reads. Taking one is two reference counts; a change copies what a running search shares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pools: Arc<HashMap<PoolId, Arc<Pool>>>,
    places: Arc<HashMap<Place, BTreeSet<PoolId>>>,
}

#[derive(Clone, Debug, Default)]
struct Pool {
    /// Of every generation, sorted by name.
    slices: Vec<Arc<ResourceSlice>>,
    /// How many allocations and reservations hold each device. A device can be held without being published.
    holds: HashMap<Text, usize>,
    /// Whether any generation has a device name twice.
    repeats_names: OnceLock<bool>,
}

/// The devices that one node can use, in the order that they are tried.
#[derive(Default)]
pub(crate) struct Shelf<'a> {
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
        [None, Some(node.clone())].iter().filter_map(|place| self.revised.get(place)).all(|last| *last <= revision)
    }

    pub(crate) fn publishes(&self, slice: &Arc<ResourceSlice>) -> bool {
        self.slices.get(&slice.meta.name) == Some(slice)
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
        pool.slices.insert(pool.slices.partition_point(|other| other.meta.name <= slice.meta.name), slice.clone());
        pool.repeats_names.take();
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
        if let Some(index) = pool.slices.iter().position(|other| Arc::ptr_eq(other, slice)) {
            pool.slices.remove(index);
        }
        pool.repeats_names.take();
        if pool.slices.iter().all(|other| other.reach.only_node() != place.as_ref()) {
            let places = Arc::make_mut(&mut self.snapshot.places);
            let pools = places.entry(place.clone()).or_default();
            pools.remove(&slice.pool);
            if pools.is_empty() {
                places.remove(&place);
                // The node's entry goes with its last slice, so the change is recorded against every node.
                self.revised.remove(&place);
                self.revised.insert(None, self.revision);
            }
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
        let slices = self.snapshot.pools.get(id).into_iter().flat_map(|pool| &pool.slices);
        self.revised.extend(slices.map(|slice| (place_of(slice), self.revision)));
    }

    fn forget_if_unused(&mut self, id: &PoolId) {
        if self.snapshot.pools.get(id).is_some_and(|pool| pool.slices.is_empty() && pool.holds.is_empty()) {
            Arc::make_mut(&mut self.snapshot.pools).remove(id);
        }
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.snapshot.pools.is_empty() && self.snapshot.places.is_empty() && self.revised.keys().all(Option::is_none)
    }
}

fn place_of(slice: &ResourceSlice) -> Place {
    slice.reach.only_node().cloned()
}

impl Snapshot {
    pub(crate) fn shelf<'a>(&'a self, node: &Node) -> Shelf<'a> {
        static NO_POOLS: BTreeSet<PoolId> = BTreeSet::new();
        let [local, shared] = [Some(node.name.clone()), None].map(|place| self.places.get(&place).unwrap_or(&NO_POOLS));
        let mut shelf = Shelf::default();
        for (id, pool) in local.union(shared).filter_map(|id| self.pools.get_key_value(id)) {
            let reaching = || pool.slices.iter().filter(|slice| slice.reach.includes(node));
            let Some(newest) = reaching().max_by_key(|slice| slice.generation) else { continue };
            let current = || reaching().filter(|slice| slice.generation == newest.generation);
            if pool.slices.iter().filter(|slice| slice.generation == newest.generation).count() != newest.slice_count {
                shelf.incomplete.get_or_insert(id);
            }
            let suspect = *pool.repeats_names.get_or_init(|| repeated_name(pool.slices.iter()).is_some());
            let duplicate = if suspect { repeated_name(current()) } else { None };
            for slice in current() {
                let offer = |device: &'a Device| Offer {
                    slice,
                    device,
                    held: pool.holds.contains_key(&device.name),
                    duplicate,
                };
                shelf.offers.extend(slice.devices.iter().map(offer));
            }
        }
        shelf
    }
}

fn repeated_name<'a>(slices: impl Iterator<Item = &'a Arc<ResourceSlice>>) -> Option<&'a Text> {
    let mut seen = HashSet::new();
    let mut names = slices.flat_map(|slice| slice.devices.iter().map(|device| (slice.generation, &device.name)));
    names.find(|name| !seen.insert(*name)).map(|(_, name)| name)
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
