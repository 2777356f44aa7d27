//! Holding devices for a pod, from the choice of its node until the writes to its claims have ended.

use std::sync::Arc;

use features::Feature;
use model::{Node, Pod, Uid};

use super::{Devices, Wake, key};
use crate::allocation;
use crate::allocator::Pick;
use crate::inventory::Uses;
use crate::records::ResourceClaim;
use crate::search::{DeviceFit, Finding, Findings};
use crate::writes::{BINDING_TIMEOUT, ClaimWrite, Receipt, Writes};

/// The findings no longer hold. Start the pod's attempt again, from [`Devices::prepare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the devices or claims changed during the search")]
pub struct Stale;

impl Devices {
    /// Whether the devices found on `node` are still published and free, as [`Devices::reserve`] requires.
    pub fn is_free(&self, findings: &Findings, node: &Node) -> bool {
        let Some(Finding { picks: Ok(picks), .. }) = findings.on(node) else { return false };
        let mut uses = Uses::default();
        picks.iter().all(|pick| {
            let wanted = &findings.demand().asks[pick.ask].wanted;
            let offer = self.inventory.offer(&pick.slice, pick.index);
            let free = offer.filter(|offer| offer.is_sound() && (wanted.admin_access || !offer.held));
            free.and_then(|offer| uses.admit(offer, wanted)).map(|admitted| uses.push(admitted)).is_some()
        })
    }

    /// Whether searching `node` again would find the same, be it devices or a rejection. A pod that the findings
    /// [serve](Findings::serves) needs a search of only the nodes where this is false. A search that ran out of time
    /// may not do so again.
    pub fn is_current(&self, findings: &Findings, node: &Node) -> bool {
        findings.on(node).is_some_and(|finding| {
            finding.only_worsens
                && self.inventory.only_taken_since(finding.revision, &node.name)
                && (finding.is_refusal() || self.is_free(findings, node))
        })
    }

    /// Holds the devices found on `node` for the pod, until [`Devices::written`] or [`Devices::release`]. There
    /// are no claims to write, and nothing is held, if device plugins provide all that the pod needs there.
    pub fn reserve(&mut self, pod: &Pod, node: &Node, findings: &Findings) -> Result<Writes, Stale> {
        let prepared = self.prepare(pod).ok().flatten().ok_or(Stale)?;
        let usable = findings.fit(&prepared, node) == DeviceFit::Fits && self.is_free(findings, node);
        let picks =
            findings.on(node).and_then(|finding| finding.picks.as_ref().ok()).filter(|_| usable).ok_or(Stale)?;
        let (demand, needs_timestamp) = (&prepared.demand, self.features().has(Feature::DRADeviceBindingConditions));
        let allocate = |(index, (claim, new))| {
            let claim_of = |pick: &Pick| demand.asks[pick.ask].claim;
            let from_here = picks[picks.partition_point(|pick| claim_of(pick) < index)..].iter();
            let picks: Vec<_> = from_here.take_while(|pick| claim_of(pick) == index).collect();
            let (allocation, grants) = allocation::render(demand, index, &picks, &node.name);
            ClaimWrite { claim, allocation: Some(allocation), grants, new, needs_timestamp }
        };
        let join = |claim: Arc<ResourceClaim>| ClaimWrite {
            grants: claim.grants().to_vec(),
            allocation: None,
            claim,
            new: None,
            needs_timestamp,
        };
        let extended = prepared.extended.and_then(|plan| plan.claim_on(node, &pod.meta));
        let existing = prepared.unallocated.into_iter().map(|claim| (claim, None));
        let unallocated = existing.chain(extended.map(|(claim, new)| (Arc::new(claim), Some(new))));
        // Joining comes first: if it fails, nothing has been allocated in vain.
        let claims = prepared.allocated.into_iter().map(join).chain(unallocated.enumerate().map(allocate)).collect();
        let (permit, observed) = Default::default();
        let writes = Writes { pod: pod.meta.clone(), claims, binding_timeout: BINDING_TIMEOUT, permit, observed };
        for write in &writes.claims {
            self.inventory.hold(&write.grants);
            if let Some(known) = self.known_mut(&write.claim.meta) {
                known.reserving.push(pod.meta.uid.clone());
            }
        }
        if !writes.claims.is_empty() {
            self.reservations.insert(pod.meta.uid.clone(), writes.clone());
        }
        Ok(writes)
    }

    /// Whether the pod has a reservation whose writes have not ended.
    pub fn is_reserving(&self, pod: &Uid) -> bool {
        self.reservations.contains_key(pod)
    }

    /// Calls off the pod's reservation, if it has one. Writes that have begun cannot be called off, since they may
    /// land: their devices stay held until [`Devices::written`].
    pub fn release(&mut self, pod: &Uid) -> Wake {
        let Some(writes) = self.reservations.get(pod) else { return Wake::default() };
        if writes.permit.take() {
            return self.end_reservation(pod);
        }
        writes.observed.send_modify(|observed| observed.ended = Some("the pod lost its place".into()));
        Wake::default()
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
        if let Some((claim, known)) = receipt.timed_out.as_ref().and_then(|it| Some((it, self.known_mut(&it.meta)?))) {
            known.timed_out |= known.claim.allocation == claim.allocation;
        }
        let live = self.reservations.get(&receipt.pod).filter(|writes| writes.permit.is(&receipt.permit));
        // Such a pod may have been refused while its writes went on, and it names no claim to be woken by.
        freed |= live.is_some_and(|writes| writes.creates_a_claim() && writes.observed.borrow().ended.is_some());
        let wake = if live.is_some() { self.end_reservation(&receipt.pod) } else { Wake::default() };
        Wake { any_claim: wake.any_claim || freed, ..wake }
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
}
