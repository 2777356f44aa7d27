//! The nodes that share a label, taint or image.

use smallvec::SmallVec;

use super::{NodeId, NodeSet};

/// A list while that is smaller than a bitmap would be. A bitmap for every hostname would take quadratic space.
pub(crate) enum Members {
    Few(SmallVec<[u32; 4]>),
    Many(Box<(NodeSet, usize)>),
}

impl Default for Members {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Members {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Few(ids) => ids.len(),
            Self::Many(many) => many.1,
        }
    }

    /// The node must not be a member yet.
    pub(super) fn insert(&mut self, id: NodeId) {
        match self {
            Self::Few(ids) => {
                ids.push(id as u32);
                if ids.len() > (id / 32).max(16) {
                    *self = Self::Many(Box::new((ids.iter().map(|&id| id as NodeId).collect(), ids.len())));
                }
            }
            Self::Many(many) => {
                many.0.grow_and_insert(id);
                many.1 += 1;
            }
        }
    }

    /// The node must be a member.
    pub(super) fn remove(&mut self, id: NodeId) {
        match self {
            Self::Few(ids) => ids.retain(|member| *member as NodeId != id),
            Self::Many(many) => {
                many.0.remove(id);
                many.1 -= 1;
            }
        }
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(NodeId)) {
        match self {
            Self::Few(ids) => ids.iter().map(|&id| id as NodeId).for_each(visit),
            Self::Many(many) => many.0.ones().for_each(visit),
        }
    }

    pub(crate) fn meets(&self, set: &NodeSet) -> bool {
        match self {
            Self::Few(ids) => ids.iter().any(|&id| set.contains(id as NodeId)),
            Self::Many(many) => !many.0.is_disjoint(set),
        }
    }

    /// `set` must be as wide as the cluster.
    pub(crate) fn add_to(&self, set: &mut NodeSet) {
        match self {
            Self::Few(_) => self.for_each(|id| set.insert(id)),
            Self::Many(many) => set.union_with(&many.0),
        }
    }

    /// `set` must be as wide as the cluster.
    pub(crate) fn remove_from(&self, set: &mut NodeSet) {
        match self {
            Self::Few(_) => self.for_each(|id| set.remove(id)),
            Self::Many(many) => set.difference_with(&many.0),
        }
    }
}
