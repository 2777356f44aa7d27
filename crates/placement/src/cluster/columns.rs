//! The CPU and memory of every node as plain arrays, for loops that the compiler can vectorise.

use super::{Load, NodeId, NodeSet, Resource};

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
