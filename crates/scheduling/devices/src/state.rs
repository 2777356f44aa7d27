//! The state: claims, classes, the inventory, and the reservations whose writes have not ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use features::Features;
use model::{ClaimSource, Meta, Name, Node, Pod, PodClaim, Shared, Text, Uid};
use smallvec::SmallVec;

use crate::allocation;
use crate::allocator::Pick;
use crate::demand::{Demand, Prepared, Rejection};
use crate::inventory::Inventory;
use crate::records::{Alternative, ClassSpec, DeviceClass, MAX_CONSUMERS, ResourceClaim, ResourceSlice};
use crate::search::{DeviceFit, Finding, Findings, Search};
use crate::writes::{ClaimWrite, Deallocation, Receipt, Writes};

/// The post-filter message for a pod without claims, or one that [`Devices::prepare`] rejected.
pub const NOTHING_TO_DEALLOCATE: &str = "no new claims to deallocate";

/// A namespace and a name.
type Key = (Text, Name);

#[derive(Debug, Default)]
pub struct Devices {
    features: Features,
    claims: HashMap<Key, Known>,
    classes: HashMap<Name, Arc<DeviceClass>>,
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
    /// The pods with a reservation that includes the claim.
    reserving: SmallVec<[Uid; 1]>,
}

/// An object was added or updated, or is gone.
#[derive(Clone, Debug)]
pub enum DeviceChange {
    Claim(Arc<ResourceClaim>),
    ClaimDeleted(Arc<ResourceClaim>),
    Class(Arc<DeviceClass>),
    ClassDeleted(Arc<DeviceClass>),
    Slice(Arc<ResourceSlice>),
    SliceDeleted(Arc<ResourceSlice>),
}

/// Which gated or rejected pods a change may help.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Wake {
    any_claim: bool,
    claims: SmallVec<[Key; 1]>,
}

/// The findings no longer hold. Start the pod's attempt again, from [`Devices::prepare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the devices or claims changed during the search")]
pub struct Stale;

#[derive(Debug, PartialEq)]
pub struct PostFilter {
    pub message: &'static str,
    /// Must be carried out: until the claim changes, no pod may use it.
    pub deallocation: Option<Deallocation>,
}

impl Wake {
    const EVERYONE: Self = Self { any_claim: true, claims: SmallVec::new_const() };

    pub fn helps(&self, pod: &Pod) -> bool {
        let is_own = |entry: &PodClaim| match &entry.source {
            ClaimSource::Named(own) | ClaimSource::Generated(own) => {
                self.claims.iter().any(|(namespace, name)| name == own && *namespace == pod.meta.namespace)
            }
            ClaimSource::NotGenerated | ClaimSource::NotNeeded => false,
        };
        pod.claims.iter().any(|entry| self.any_claim || is_own(entry))
    }

    /// The namespaces and names of the claims whose users it helps, unless it helps other pods too.
    pub fn only_claims(&self) -> Option<&[(Text, Name)]> {
        (!self.any_claim).then_some(&self.claims)
    }

    /// It helps no pod.
    pub fn is_empty(&self) -> bool {
        !self.any_claim && self.claims.is_empty()
    }
}

fn key(meta: &Meta) -> Key {
    (meta.namespace.clone(), meta.name.clone())
}

impl Devices {
    pub fn new(features: Features) -> Self {
        Self { features, ..Self::default() }
    }

    pub fn features(&self) -> Features {
        self.features
    }

    pub fn apply(&mut self, change: DeviceChange) -> Wake {
        match change {
            DeviceChange::Claim(claim) => return self.watched(claim),
            DeviceChange::ClaimDeleted(claim) => return self.remove_claim(&claim.meta),
            DeviceChange::Class(class) => drop(self.classes.insert(class.meta.name.clone(), class)),
            DeviceChange::ClassDeleted(class) => drop(self.classes.remove(&class.meta.name)),
            DeviceChange::Slice(slice) => self.inventory.insert(slice),
            // This can help too, by uncovering an older generation or ending a duplicate.
            DeviceChange::SliceDeleted(slice) => self.inventory.remove(&slice.meta.name),
        }
        Wake::EVERYONE
    }

    /// Why the pod must not be attempted yet (PreEnqueue).
    pub fn gate(&self, pod: &Pod) -> Option<String> {
        pod.claims.iter().find_map(|entry| self.claim_of(pod, entry).err()).map(|rejection| rejection.0)
    }

    /// Looks up the pod's claims and their classes (PreFilter). `None` means that the pod has no claims.
    pub fn prepare(&self, pod: &Pod) -> Result<Option<Prepared>, Rejection> {
        let (mut allocated, mut unallocated, mut demand) = (Vec::new(), Vec::new(), Demand::default());
        let (mut seen, mut contested) = (HashSet::new(), Vec::new());
        for entry in pod.claims.iter() {
            let Some(known) = self.claim_of(pod, entry)?.filter(|known| seen.insert(&known.claim.meta.name)) else {
                continue;
            };
            let claim = &known.claim;
            let spec =
                claim.spec.as_ref().map_err(|flaw| Rejection(format!("resource claim {} {flaw}", claim.meta)))?;
            known.admits(&pod.meta.uid)?;
            if let Some(allocation) = &claim.allocation {
                let is_taken = |grant| !allocation.has_shares && self.inventory.is_held_twice(grant);
                if known.is_unused_but_by(&pod.meta.uid) && allocation.grants.iter().any(is_taken) {
                    contested.push(claim.meta.uid.clone());
                }
                allocated.push(claim.clone());
            } else {
                demand.add(spec, |wanted| self.class_of(wanted))?;
                unallocated.push(claim.clone());
            }
        }
        if seen.is_empty() {
            return Ok(None);
        }
        if self.is_reserving(&pod.meta.uid) {
            return Err(Rejection("the pod's resource claims are still being written".into()));
        }
        Ok(Some(Prepared { pod: pod.meta.uid.clone(), allocated, contested, unallocated, demand: Arc::new(demand) }))
    }

    /// A job that finds devices on each of `nodes`, as things are now.
    pub fn search(&self, prepared: &Prepared, nodes: Vec<Arc<Node>>) -> Search {
        Search::new(prepared, nodes, self.inventory.snapshot(), self.inventory.revision())
    }

    /// Whether the devices found on `node` are still published and free, as [`Devices::reserve`] requires.
    pub fn is_free(&self, findings: &Findings, node: &Node) -> bool {
        let Some(Finding { picks: Ok(picks), .. }) = findings.on(node) else { return false };
        picks.iter().all(|pick| {
            let shares = findings.demand().asks[pick.ask].wanted.admin_access;
            self.inventory.publishes(&pick.slice) && (shares || !self.inventory.is_held(&pick.slice.pool, &pick.device))
        })
    }

    /// Whether searching `node` again would find the same, be it devices or a rejection. A pod that the findings
    /// [serve](Findings::serves) needs a search of only the nodes where this is false. A search that ran out of time
    /// may not do so again.
    pub fn is_current(&self, findings: &Findings, node: &Node) -> bool {
        findings.on(node).is_some_and(|finding| {
            self.inventory.only_taken_since(finding.revision, &node.name)
                && (finding.is_refusal() || self.is_free(findings, node))
        })
    }

    /// Holds the devices found on `node` for the pod, until [`Devices::written`] or [`Devices::release`].
    pub fn reserve(&mut self, pod: &Pod, node: &Node, findings: &Findings) -> Result<Writes, Stale> {
        let prepared = self.prepare(pod).ok().flatten().ok_or(Stale)?;
        let usable = findings.fit(&prepared, node) == DeviceFit::Fits && self.is_free(findings, node);
        let picks =
            findings.on(node).and_then(|finding| finding.picks.as_ref().ok()).filter(|_| usable).ok_or(Stale)?;
        let demand = &prepared.demand;
        let allocate = |(index, claim)| {
            let claim_of = |pick: &Pick| demand.asks[pick.ask].claim;
            let from_here = picks[picks.partition_point(|pick| claim_of(pick) < index)..].iter();
            let picks: Vec<_> = from_here.take_while(|pick| claim_of(pick) == index).collect();
            let grants = picks.iter().map(|pick| pick.grant(demand)).collect();
            ClaimWrite { claim, allocation: Some(allocation::render(demand, index, &picks)), grants }
        };
        let join = |claim: Arc<ResourceClaim>| ClaimWrite { grants: claim.grants().to_vec(), allocation: None, claim };
        // Joining comes first: if it fails, nothing has been allocated in vain.
        let joined = prepared.allocated.into_iter().map(join);
        let claims = joined.chain(prepared.unallocated.into_iter().enumerate().map(allocate)).collect();
        let writes = Writes { pod: pod.meta.clone(), claims, permit: Default::default() };
        for write in &writes.claims {
            self.inventory.hold(&write.grants);
            if let Some(known) = self.known_mut(&write.claim.meta) {
                known.reserving.push(pod.meta.uid.clone());
            }
        }
        self.reservations.insert(pod.meta.uid.clone(), writes.clone());
        Ok(writes)
    }

    /// Whether the pod has a reservation whose writes have not ended.
    pub fn is_reserving(&self, pod: &Uid) -> bool {
        self.reservations.contains_key(pod)
    }

    /// Calls off the pod's reservation, if it has one. Writes that have begun cannot be called off, since they may
    /// land: their devices stay held until [`Devices::written`].
    pub fn release(&mut self, pod: &Uid) -> Wake {
        let called_off = self.reservations.get(pod).is_some_and(|writes| writes.permit.take());
        if called_off { self.end_reservation(pod) } else { Wake::default() }
    }

    /// Ends a reservation whose writes have succeeded or failed. What landed is known from here on, however far the
    /// watch lags, and the other devices are free again.
    pub fn written(&mut self, receipt: Receipt) -> Wake {
        let mut freed = false;
        for claim in receipt.claims {
            if self.known_mut(&claim.meta).is_some_and(|known| claim.is_newer_than(&known.claim)) {
                freed |= self.store(claim, true);
            }
        }
        let is_live = self.reservations.get(&receipt.pod).is_some_and(|writes| writes.permit.is(&receipt.permit));
        let wake = if is_live { self.end_reservation(&receipt.pod) } else { Wake::default() };
        Wake { any_claim: wake.any_claim || freed, ..wake }
    }

    /// For a pod that fits no node: picks an allocated claim that kept it from some node and that no other pod uses.
    /// `nodes` are those that passed the other filters. The findings may cover more, for another pod or for preemption.
    pub fn post_filter(&mut self, prepared: &Prepared, findings: Option<&Findings>, nodes: &[Arc<Node>]) -> PostFilter {
        let nodes = || nodes.iter().filter(|node| findings.is_some_and(|findings| findings.has_devices_on(node)));
        for claim in &prepared.allocated {
            let Some(known) = self.known_mut(&claim.meta).filter(|known| known.claim == *claim) else { continue };
            let unused = known.is_unused_but_by(&prepared.pod);
            if unused && nodes().any(|node| prepared.unavailable_on(node).any(|other| Arc::ptr_eq(other, claim))) {
                known.deallocating = true;
                let contested = prepared.contested.contains(&claim.meta.uid);
                let deallocation = Some(Deallocation { claim: claim.clone(), contested });
                return PostFilter { message: "deallocation of ResourceClaim completed", deallocation };
            }
        }
        PostFilter { message: "still not schedulable", deallocation: None }
    }

    fn claim_of(&self, pod: &Pod, entry: &PodClaim) -> Result<Option<&Known>, Rejection> {
        let reject = |message| Err(Rejection(message));
        let name = match &entry.source {
            ClaimSource::Named(name) | ClaimSource::Generated(name) => name,
            ClaimSource::NotNeeded => return Ok(None),
            ClaimSource::NotGenerated => return reject(format!("pod \"{}\": ResourceClaim not created yet", pod.meta)),
        };
        let Some(known) = self.claims.get(&(pod.meta.namespace.clone(), name.clone())) else {
            return reject(format!("could not find ResourceClaim \"{}/{name}\"", pod.meta.namespace));
        };
        let claim = &known.claim.meta;
        let is_own = claim.controller().is_some_and(|owner| owner.uid == pod.meta.uid);
        if claim.deleting {
            reject(format!("resourceclaim \"{name}\" is being deleted"))
        } else if matches!(entry.source, ClaimSource::Generated(_)) && !is_own {
            reject(format!("ResourceClaim {claim} was not created for pod {} (pod is not owner)", pod.meta))
        } else {
            Ok(Some(known))
        }
    }

    fn class_of(&self, wanted: &Alternative) -> Result<Shared<ClassSpec>, Rejection> {
        let reject =
            |problem: &str| Rejection(format!("request {}: device class {} {problem}", wanted.name, wanted.class));
        let class = self.classes.get(wanted.class.as_str()).ok_or_else(|| reject("does not exist"))?;
        class.spec.clone().map_err(|flaw| reject(&flaw))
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
        let claims = [key(&claim.meta)].into();
        Wake { any_claim: self.store(claim, false), claims }
    }

    /// Returns whether a device became free.
    fn store(&mut self, claim: Arc<ResourceClaim>, ahead_of_watch: bool) -> bool {
        self.inventory.hold(claim.grants());
        let reserving = self.known_mut(&claim.meta).map(|known| std::mem::take(&mut known.reserving));
        let known = Known { claim, ahead_of_watch, deallocating: false, reserving: reserving.unwrap_or_default() };
        let old = self.claims.insert(key(&known.claim.meta), known);
        old.is_some_and(|old| self.inventory.let_go(old.claim.grants()))
    }

    fn remove_claim(&mut self, claim: &Meta) -> Wake {
        let old = self.known_mut(claim).is_some().then(|| self.claims.remove(&key(claim))).flatten();
        Wake { any_claim: old.is_some_and(|old| self.inventory.let_go(old.claim.grants())), ..Wake::default() }
    }

    fn end_reservation(&mut self, pod: &Uid) -> Wake {
        let mut wake = Wake::default();
        for write in self.reservations.remove(pod).into_iter().flat_map(|writes| writes.claims) {
            wake.any_claim |= self.inventory.let_go(&write.grants);
            wake.claims.push(key(&write.claim.meta));
            if let Some(known) = self.known_mut(&write.claim.meta) {
                known.reserving.retain(|other| other != pod);
            }
        }
        wake
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.classes.is_empty() && self.reservations.is_empty() && self.inventory.is_empty()
    }
}

impl Known {
    fn is_unused_but_by(&self, pod: &Uid) -> bool {
        self.reserving.is_empty() && self.claim.reserved_for.iter().all(|user| user == pod)
    }

    /// Whether `pod` can be given the claim now.
    fn admits(&self, pod: &Uid) -> Result<(), Rejection> {
        let claim = &self.claim;
        let busy = |doing| Rejection(format!("resource claim {} is in the process of being {doing}", claim.meta));
        let arriving = self.reserving.iter().filter(|other| !claim.reserved_for.contains(other)).count();
        if self.deallocating {
            Err(busy("deallocated"))
        } else if claim.allocation.is_none() && !self.reserving.is_empty() {
            Err(busy("allocated"))
        } else if claim.reserved_for.len() + arriving >= MAX_CONSUMERS && !claim.reserved_for.contains(pod) {
            Err(Rejection("resourceclaim in use".into()))
        } else {
            Ok(())
        }
    }
}
