//! The state: claims, classes, the inventory, and the reservations whose writes have not ended.

mod attempt;
mod extended;
mod reservations;
mod wake;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use features::{Feature, Features};
use model::{Meta, Name, Text, Uid};
use smallvec::SmallVec;

pub use self::attempt::{NOTHING_TO_DEALLOCATE, PostFilter};
pub use self::extended::Usage;
pub use self::reservations::Stale;
pub use self::wake::Wake;
use crate::classes::Classes;
use crate::inventory::Inventory;
use crate::progress::Observed;
use crate::records::{DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice};
use crate::writes::Writes;

/// A namespace and a name.
type Key = (Text, Name);

#[derive(Debug, Default)]
pub struct Devices {
    claims: HashMap<Key, Known>,
    /// The claims that were made for extended resources, by their pod's UID.
    extended_claims: BTreeSet<(Uid, Key)>,
    classes: Classes,
    inventory: Inventory,
    /// By the pod's UID. Each holds its devices in the inventory.
    reservations: HashMap<Uid, Writes>,
}

#[derive(Debug)]
struct Known {
    claim: Arc<ResourceClaim>,
    /// This version came in the reply to a write, and the watch has yet to reach it.
    ahead_of_watch: bool,
    /// A write to deallocate this very version is on its way.
    deallocating: bool,
    /// The binding conditions of this allocation have taken too long.
    timed_out: bool,
    /// The pods with a reservation that includes the claim.
    reserving: SmallVec<[Uid; 1]>,
}

/// An object was added or updated, or is gone.
#[derive(Clone, Debug)]
pub enum DeviceChange {
    Claim(Arc<ResourceClaim>),
    ClaimDeleted(Meta),
    Class(Arc<DeviceClass>),
    ClassDeleted(Arc<DeviceClass>),
    Slice(Arc<ResourceSlice>),
    SliceDeleted(Arc<ResourceSlice>),
    Rule(Arc<DeviceTaintRule>),
    RuleDeleted(Arc<DeviceTaintRule>),
}

fn key(meta: &Meta) -> Key {
    (meta.namespace.clone(), meta.name.clone())
}

fn extended_key(claim: &ResourceClaim) -> Option<(Uid, Key)> {
    Some((claim.extended_for()?.uid.clone(), key(&claim.meta)))
}

impl Devices {
    pub fn new(features: Features) -> Self {
        Self { inventory: Inventory::new(features), ..Self::default() }
    }

    fn features(&self) -> Features {
        self.inventory.snapshot().features
    }

    pub fn apply(&mut self, change: DeviceChange) -> Wake {
        match change {
            DeviceChange::Claim(claim) => return self.watched(claim),
            DeviceChange::ClaimDeleted(claim) => return self.remove_claim(&claim),
            DeviceChange::Class(class) => {
                self.classes.insert(class);
                return Wake { new_class: self.features().has(Feature::DRAExtendedResource), ..Wake::EVERYONE };
            }
            DeviceChange::ClassDeleted(class) => self.classes.remove(&class.meta.name),
            DeviceChange::Slice(slice) => self.inventory.insert(slice),
            // This can help too, by uncovering an older generation or ending a duplicate.
            DeviceChange::SliceDeleted(slice) => self.inventory.remove(&slice.meta.name),
            DeviceChange::Rule(rule) => self.inventory.set_rule(&rule.meta.name, Some(rule.clone())),
            DeviceChange::RuleDeleted(rule) => self.inventory.set_rule(&rule.meta.name, None),
        }
        Wake::EVERYONE
    }

    fn known_mut(&mut self, claim: &Meta) -> Option<&mut Known> {
        self.claims.get_mut(&key(claim)).filter(|known| known.claim.meta.uid == claim.uid)
    }

    fn watched(&mut self, claim: Arc<ResourceClaim>) -> Wake {
        if let Some(known) = self.known_mut(&claim.meta).filter(|known| known.ahead_of_watch || known.claim == claim)
            && !claim.is_newer_than(&known.claim)
        {
            known.ahead_of_watch = known.claim.is_newer_than(&claim);
            return Wake::default();
        }
        let (claims, is_leaving) = ([key(&claim.meta)].into(), claim.is_extended && claim.meta.deleting);
        Wake { any_claim: self.store(claim, false) || is_leaving, claims, ..Wake::default() }
    }

    /// Returns whether a device became free.
    fn store(&mut self, claim: Arc<ResourceClaim>, ahead_of_watch: bool) -> bool {
        self.inventory.hold(claim.grants());
        let mut known =
            Known { claim, ahead_of_watch, deallocating: false, timed_out: false, reserving: SmallVec::new() };
        if let Some(old) = self.known_mut(&known.claim.meta) {
            known.reserving = std::mem::take(&mut old.reserving);
            known.timed_out = old.timed_out && old.claim.allocation == known.claim.allocation;
        }
        self.tell_writers(&known, |observed| observed.note(&known.claim));
        let (key, extended) = (key(&known.claim.meta), extended_key(&known.claim));
        let helps = self.claims.insert(key, known).is_some_and(|old| self.forget(&old.claim));
        self.extended_claims.extend(extended);
        helps
    }

    fn remove_claim(&mut self, claim: &Meta) -> Wake {
        let old = self.known_mut(claim).is_some().then(|| self.claims.remove(&key(claim))).flatten();
        let Some(old) = old else { return Wake::default() };
        self.tell_writers(&old, |observed| observed.ended = Some(format!("claim {claim} got deleted in the meantime")));
        // No pod names a claim for extended resources, so the one that it held up is woken with all the others.
        Wake { any_claim: self.forget(&old.claim) || old.claim.is_extended, ..Wake::default() }
    }

    /// Returns whether a device became free.
    fn forget(&mut self, claim: &ResourceClaim) -> bool {
        if let Some(key) = extended_key(claim) {
            self.extended_claims.remove(&key);
        }
        self.inventory.let_go(claim.grants())
    }

    fn tell_writers(&self, Known { claim, reserving, .. }: &Known, tell: impl Fn(&mut Observed)) {
        let is_written = |writes: &&Writes| writes.claims.iter().any(|write| write.claim.meta.name == claim.meta.name);
        let creating = claim.extended_for().and_then(|pod| self.reservations.get(&pod.uid)).filter(is_written);
        let concerned = reserving.iter().filter_map(|pod| self.reservations.get(pod)).chain(creating);
        concerned.for_each(|writes| writes.observed.send_modify(&tell));
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.claims.is_empty()
            && self.extended_claims.is_empty()
            && self.classes.is_empty()
            && self.reservations.is_empty()
            && self.inventory.is_empty()
    }
}
