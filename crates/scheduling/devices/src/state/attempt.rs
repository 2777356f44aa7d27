//! The steps of an attempt up to the choice of a node, and after a failure to find one.

use std::collections::HashSet;
use std::sync::Arc;

use features::Feature;
use model::{ClaimSource, Node, Pod, PodClaim, Uid};

use super::{Devices, Known};
use crate::demand::{Demand, Prepared, Rejection};
use crate::records::{Binding, MAX_CONSUMERS};
use crate::search::{Findings, Search};
use crate::writes::Deallocation;

/// The post-filter message for a pod without claims, or one that [`Devices::prepare`] rejected.
pub const NOTHING_TO_DEALLOCATE: &str = "no new claims to deallocate";

#[derive(Debug, PartialEq)]
pub struct PostFilter {
    pub message: &'static str,
    /// Must be carried out: until the claim changes, no pod may use it.
    pub deallocation: Option<Deallocation>,
}

impl Devices {
    /// Why the pod must not be attempted yet (PreEnqueue).
    pub fn gate(&self, pod: &Pod) -> Option<String> {
        pod.claims.iter().find_map(|entry| self.claim_of(pod, entry).err()).map(|rejection| rejection.0)
    }

    /// Looks up the pod's claims and their classes (PreFilter). `None` means that the pod needs no devices.
    pub fn prepare(&self, pod: &Pod) -> Result<Option<Prepared>, Rejection> {
        let (mut allocated, mut unallocated, mut demand) = (Vec::new(), Vec::new(), Demand::default());
        let (mut seen, mut contested, mut unbindable) = (HashSet::new(), Vec::new(), Vec::new());
        for entry in pod.claims.iter() {
            let Some(known) = self.claim_of(pod, entry)?.filter(|known| seen.insert(&known.claim.meta.name)) else {
                continue;
            };
            let claim = &known.claim;
            let spec =
                claim.spec.as_ref().map_err(|flaw| Rejection(format!("resource claim {} {flaw}", claim.meta)))?;
            known.admits(&pod.meta.uid)?;
            if let Some(allocation) = &claim.allocation {
                let is_taken = |grant| self.inventory.is_held_twice(grant);
                if known.is_unused_but_by(&pod.meta.uid) && allocation.grants.iter().any(is_taken) {
                    contested.push(claim.meta.uid.clone());
                }
                if known.timed_out || matches!(allocation.binding, Binding::Failed(_)) {
                    unbindable.push(claim.meta.uid.clone());
                }
                allocated.push(claim.clone());
            } else {
                demand.add(spec, |wanted| self.classes.spec_for(wanted))?;
                unallocated.push(claim.clone());
            }
        }
        let mut leftover = self.leftover(pod).filter(|_| self.features().has(Feature::DRAExtendedResource)).cloned();
        // A bound pod is only asked about, and its claim is in use.
        let own = leftover.take_if(|_| pod.node_name.is_some());
        let extended = self.plan(pod).filter(|_| own.is_none());
        allocated.extend(own);
        if let Some(plan) = &extended {
            demand.add(&plan.spec, |wanted| self.classes.spec_for(wanted))?;
        }
        if allocated.is_empty() && demand.specs.is_empty() && leftover.is_none() {
            return Ok(None);
        }
        if self.is_reserving(&pod.meta.uid) {
            return Err(Rejection("the pod's resource claims are still being written".into()));
        }
        let (pod, demand) = (pod.meta.uid.clone(), Arc::new(demand));
        Ok(Some(Prepared { pod, allocated, contested, unbindable, unallocated, extended, leftover, demand }))
    }

    /// A job that finds devices on each of `nodes`, as things are now.
    pub fn search(&self, prepared: &Prepared, nodes: Vec<Arc<Node>>) -> Search {
        Search::new(prepared, nodes, self.inventory.snapshot().clone(), self.inventory.revision())
    }

    /// For a pod that fits no node: picks an allocated claim that kept it from some node and that no other pod uses.
    /// `nodes` are those that passed the other filters. The findings may cover more, for another pod or for preemption.
    pub fn post_filter(&mut self, prepared: &Prepared, findings: Option<&Findings>, nodes: &[Arc<Node>]) -> PostFilter {
        if let Some(claim) = &prepared.leftover {
            let is_first = self.known_mut(&claim.meta).is_some_and(|it| !std::mem::replace(&mut it.deallocating, true));
            let deallocation =
                is_first.then(|| Deallocation { claim: claim.clone(), contested: false, is_leftover: true });
            return PostFilter { message: "deletion of ResourceClaim completed", deallocation };
        }
        let nodes = || nodes.iter().filter(|node| findings.is_some_and(|findings| findings.has_devices_on(node)));
        for claim in &prepared.allocated {
            let Some(known) = self.known_mut(&claim.meta).filter(|known| known.claim == *claim) else { continue };
            let unused = known.is_unused_but_by(&prepared.pod);
            if unused && nodes().any(|node| prepared.unavailable_on(node).any(|other| Arc::ptr_eq(other, claim))) {
                known.deallocating = true;
                let contested = prepared.contested.contains(&claim.meta.uid);
                let deallocation = Some(Deallocation { claim: claim.clone(), contested, is_leftover: false });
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
