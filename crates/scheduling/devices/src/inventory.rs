//! The published devices, by pool and by node, and which of them are taken.

mod offer;
mod pool;
mod rules;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use features::{Feature, Features};
use model::{Name, Node, Text};

use self::offer::Defect;
pub(crate) use self::offer::{Offer, Uses};
use self::pool::{Pool, repeated_name};
use self::rules::TaintRules;
use crate::records::{DeviceTaintRule, Grant, PoolId, ResourceSlice};

/// A slice's only node, or `None` for a slice that several nodes may reach.
type Place = Option<Text>;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    slices: HashMap<Name, Arc<ResourceSlice>>,
    snapshot: Snapshot,
    /// Counts the changes that can give a search a better result: those to slices and rules, and devices set free.
    revision: u64,
    /// The revision of the last such change that the pools of a node's own slices do not show.
    shared_revision: u64,
}

/// What a search reads. Taking one is three reference counts; a change copies what a running search shares.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub features: Features,
    pools: Arc<HashMap<PoolId, Arc<Pool>>>,
    places: Arc<HashMap<Place, BTreeSet<PoolId>>>,
    rules: Arc<TaintRules>,
}

/// The devices that one node can use, in the order that they are tried.
pub(crate) struct NodeDevices<'a> {
    pub node: &'a Node,
    pub offers: Vec<Offer<'a>>,
    /// A pool that lacks some of its slices.
    pub incomplete: Option<&'a PoolId>,
}

impl Inventory {
    pub(crate) fn new(features: Features) -> Self {
        Self { snapshot: Snapshot { features, ..Snapshot::default() }, ..Self::default() }
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether, since `revision`, the devices that `node` reaches have at most been taken.
    pub(crate) fn only_taken_since(&self, revision: u64, node: &Text) -> bool {
        let Snapshot { pools, places, .. } = &self.snapshot;
        let mut local = places.get(&Some(node.clone())).into_iter().flatten().filter_map(|id| pools.get(id));
        self.shared_revision <= revision && local.all(|pool| pool.revision <= revision)
    }

    /// A device as it is now, if its slice still exists and belongs to the newest generation of its pool.
    pub(crate) fn offer<'a>(&'a self, slice: &'a Arc<ResourceSlice>, index: usize) -> Option<Offer<'a>> {
        let pool = self.snapshot.pools.get(&slice.pool).filter(|pool| pool.newest().generation == slice.generation)?;
        (self.slices.get(&slice.meta.name) == Some(slice)).then(|| self.snapshot.offer(pool, slice, index, None))
    }

    /// Whether the grant is of a whole device that another holds too.
    pub(crate) fn is_held_twice(&self, grant: &Grant) -> bool {
        let is_disputed = |pool: &Arc<Pool>| pool.holders(&grant.device) > 1 || pool.is_shared(&grant.device);
        !grant.admin_access && grant.share.is_none() && self.snapshot.pools.get(&grant.pool).is_some_and(is_disputed)
    }

    pub(crate) fn insert(&mut self, slice: Arc<ResourceSlice>) {
        let old = self.slices.insert(slice.meta.name.clone(), slice.clone());
        let places = Arc::make_mut(&mut self.snapshot.places);
        places.entry(place_of(&slice)).or_default().insert(slice.pool.clone());
        self.pool_mut(&slice.pool).insert(slice.clone());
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
        pool.remove(slice);
        if !pool.has_slices_at(place.as_ref()) {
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

    pub(crate) fn set_rule(&mut self, name: &Name, rule: Option<Arc<DeviceTaintRule>>) {
        if self.snapshot.features.has(Feature::DRADeviceTaintRules) {
            Arc::make_mut(&mut self.snapshot.rules).set(name, rule);
            self.revision += 1;
            self.shared_revision = self.revision;
        }
    }

    pub(crate) fn hold(&mut self, grants: &[Grant]) {
        grants.iter().filter(|grant| !grant.admin_access).for_each(|grant| self.pool_mut(&grant.pool).hold(grant));
    }

    /// Undoes [`Inventory::hold`], and returns whether any device or share is now free.
    pub(crate) fn let_go(&mut self, grants: &[Grant]) -> bool {
        let before = self.revision;
        for grant in grants.iter().filter(|grant| !grant.admin_access) {
            if self.pool_mut(&grant.pool).let_go(grant) {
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
        if pool.has_slices_at(None) {
            self.shared_revision = revision;
        }
    }

    fn forget_if_unused(&mut self, id: &PoolId) {
        if self.snapshot.pools.get(id).is_some_and(|pool| pool.is_unused()) {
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
    pub(crate) fn node_devices<'a>(&'a self, node: &'a Node) -> NodeDevices<'a> {
        static NO_POOLS: BTreeSet<PoolId> = BTreeSet::new();
        let [local, shared] = [Some(node.name.clone()), None].map(|place| self.places.get(&place).unwrap_or(&NO_POOLS));
        let (mut offers, mut last, mut incomplete) = (Vec::new(), Vec::new(), None);
        for (id, pool) in local.union(shared).filter_map(|id| self.pools.get_key_value(id)) {
            let (slices, newest, first) = (pool.slices_for(node), pool.newest(), offers.len());
            if slices.last().is_some_and(|slice| slice.slice_count != newest.slices) {
                incomplete.get_or_insert(id);
            }
            let duplicate = if newest.repeats_names { repeated_name(slices.iter().copied()) } else { None };
            for slice in slices {
                offers.extend(slice.devices_for(node).map(|(index, _)| self.offer(pool, slice, index, duplicate)));
            }
            // A pod would have to wait for such a pool's devices.
            if offers[first..].iter().any(|offer| !offer.device.terms.binding_conditions.is_empty()) {
                last.extend(offers.drain(first..));
            }
        }
        offers.append(&mut last);
        NodeDevices { node, offers, incomplete }
    }

    fn offer<'a>(
        &'a self,
        pool: &'a Pool,
        slice: &'a Arc<ResourceSlice>,
        index: usize,
        duplicate: Option<&'a Text>,
    ) -> Offer<'a> {
        let (device, newest) = (&slice.devices[index], pool.newest());
        // A missing slice may have a device in use, whose counters would then seem free.
        let needs_whole_pool = self.features.has(Feature::IncompletePoolsSkipped) || !device.terms.counters.is_empty();
        let defect = (duplicate.map(Defect::Duplicate))
            .or(device.flaw.as_ref().map(Defect::Flaw))
            .or(device.features().find(|feature| !self.features.has(*feature)).map(Defect::FeatureOff))
            .or((needs_whole_pool && slice.slice_count != newest.slices).then_some(Defect::IncompletePool))
            .or(newest.counter_fault.as_ref().map(Defect::Counters));
        let held = if device.is_shareable() { pool.holders(&device.name) > 0 } else { pool.is_in_use(&device.name) };
        Offer { slice, index, device, held, pool, rules: &self.rules, defect }
    }
}
