//! The CPU and memory of every node as plain arrays, for loops that the compiler can vectorise.

use super::load::Gauge;
use super::{Cluster, Load, NodeId, NodeSet, Resource};

/// Below this, a whole percentage of an amount comes out the same in floating point as in integers.
const EXACT_BELOW: i64 = 1 << 46;

#[derive(Default)]
pub(crate) struct Amounts {
    pub(crate) allocatable: Vec<f64>,
    pub(crate) requested: Vec<f64>,
    pub(crate) assumed: Vec<f64>,
}

#[derive(Default)]
pub(crate) struct Columns {
    pub(crate) cpu: Amounts,
    pub(crate) memory: Amounts,
    pub(crate) with_pod_slot: NodeSet,
    /// Slots that offer no CPU or memory, or an absurd amount. Their entries above are not to be trusted.
    pub(crate) irregular: NodeSet,
}

impl Columns {
    pub(super) fn set(&mut self, id: NodeId, load: &Load) {
        let width = self.irregular.len().max(id + 1);
        let mut regular = true;
        for (amounts, resource) in [(&mut self.cpu, Resource::Cpu), (&mut self.memory, Resource::Memory)] {
            let (real, assumed) = (load.gauge(&resource), load.assumed_gauge(&resource));
            regular &= (1..EXACT_BELOW).contains(&real.allocatable);
            for (column, amount) in [
                (&mut amounts.allocatable, real.allocatable.into()),
                (&mut amounts.requested, real.requested),
                (&mut amounts.assumed, assumed.requested),
            ] {
                column.resize(width, 0.0);
                column[id] = amount.min(EXACT_BELOW.into()) as i64 as f64;
            }
        }
        for (set, member) in
            [(&mut self.irregular, !regular), (&mut self.with_pod_slot, load.gauge(&Resource::Pods).free() > 0)]
        {
            set.grow(width);
            set.set(id, member);
        }
    }
}

impl Amounts {
    /// Keeps the nodes that `pass`, which is given what is requested of a node and what it offers.
    #[inline(always)]
    fn keep(&self, nodes: &mut NodeSet, pass: impl Fn(f64, f64) -> bool) {
        let bits = usize::BITS as usize;
        let chunks = self.requested.chunks(bits).zip(self.allocatable.chunks(bits));
        for (block, (held, all)) in nodes.as_mut_slice().iter_mut().zip(chunks).filter(|(block, _)| **block != 0) {
            let passes = held.iter().zip(all).map(|(held, all)| pass(*held, *all));
            // Counting vectorises and packing bits does not, and neighbours tend to agree.
            match passes.clone().map(usize::from).sum() {
                0 => *block = 0,
                count if count == held.len() => {}
                _ => *block &= passes.rev().fold(0, |block, passes| block << 1 | usize::from(passes)),
            }
        }
    }
}

/// Neither is to be trusted about [`Columns::irregular`] nodes.
impl Cluster {
    /// A pod takes one pod slot, whatever `amount` says.
    pub(crate) fn keep_with_free(&self, resource: &Resource, amount: i64, nodes: &mut NodeSet) {
        match (resource, self.amounts(resource)) {
            (Resource::Pods, _) => nodes.intersect_with(&self.columns.with_pod_slot),
            (_, Some(amounts)) => amounts.keep(nodes, |held, all| held + amount as f64 <= all),
            (_, None) => self.keep_one_by_one(resource, nodes, |gauge| gauge.free() >= amount.into()),
        }
    }

    pub(crate) fn keep_with_allocatable(&self, resource: &Resource, amount: i64, nodes: &mut NodeSet) {
        match self.amounts(resource) {
            Some(amounts) => amounts.keep(nodes, |_, all| amount as f64 <= all),
            None => self.keep_one_by_one(resource, nodes, |gauge| gauge.allocatable >= amount),
        }
    }

    fn amounts(&self, resource: &Resource) -> Option<&Amounts> {
        match resource {
            Resource::Cpu => Some(&self.columns.cpu),
            Resource::Memory => Some(&self.columns.memory),
            Resource::Pods | Resource::Other(_) => None,
        }
    }

    fn keep_one_by_one(&self, resource: &Resource, nodes: &mut NodeSet, pass: impl Fn(Gauge) -> bool) {
        nodes.clone().ones().for_each(|id| nodes.set(id, pass(self.load(id).gauge(resource))));
    }
}
