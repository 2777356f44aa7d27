//! A set of nodes that filters narrow in turn, and that can keep count of why.

use crate::cluster::{NodeId, NodeSet};
use crate::rejection::{Blockers, Histogram, Rejection};

pub(crate) struct Sieve<'a> {
    pub(crate) nodes: NodeSet,
    /// Only an attempt that has failed needs these.
    pub(crate) refusals: Option<&'a mut Refusals>,
}

impl Sieve<'_> {
    /// The nodes that `narrow` takes out of the set are refused with `rejection`.
    #[inline]
    pub(crate) fn sift(&mut self, rejection: Rejection, narrow: impl FnOnce(&mut NodeSet)) {
        let Some(refusals) = &mut self.refusals else { return narrow(&mut self.nodes) };
        let mut refused = self.nodes.clone();
        narrow(&mut self.nodes);
        refused.difference_with(&self.nodes);
        refusals.add(&refused, rejection);
    }
}

/// The first objection to each node, summed up.
pub(crate) struct Refusals {
    pub(crate) reasons: Histogram,
    pub(crate) blockers: Blockers,
    /// The nodes on which removing pods might help.
    pub(crate) resolvable: NodeSet,
}

impl Refusals {
    pub(crate) fn new(width: usize) -> Self {
        let (reasons, blockers) = Default::default();
        Self { reasons, blockers, resolvable: NodeSet::with_capacity(width) }
    }

    pub(crate) fn add(&mut self, nodes: &NodeSet, rejection: Rejection) {
        if !rejection.unresolvable {
            self.resolvable.union_with(nodes);
        }
        self.count(nodes.count_ones(..), rejection);
    }

    pub(crate) fn add_node(&mut self, id: NodeId, rejection: Rejection) {
        self.resolvable.set(id, !rejection.unresolvable);
        self.count(1, rejection);
    }

    fn count(&mut self, nodes: usize, rejection: Rejection) {
        if nodes > 0 {
            self.blockers.add(rejection.by);
            rejection.reasons.into_iter().for_each(|reason| self.reasons.add(reason, nodes));
        }
    }
}
