//! The filters and scores. A filter comes in two forms that must agree: one narrows a set of nodes, and one judges a
//! single node and gives the reason.

pub(crate) mod declared_features;
pub(crate) mod dynamic_resources;
pub(crate) mod images;
pub(crate) mod node_affinity;
pub(crate) mod pod_affinity;
pub(crate) mod resources;
pub(crate) mod spread;
pub(crate) mod storage_capacity;
pub(crate) mod taints;

use std::borrow::Cow;

use crate::cluster::{NodeId, NodeSet};

const MAX_SCORE: i64 = 100;

/// One plugin's scores, from 0 to 100.
pub(crate) enum Column<'a> {
    Uniform(i64),
    /// Only the entries of the nodes that were scored mean anything.
    ById(Cow<'a, [u8]>),
}

impl Column<'_> {
    pub(crate) const SKIPPED: Self = Self::Uniform(0);

    fn of(nodes: &NodeSet, score: impl Fn(NodeId) -> i64) -> Self {
        let mut scores = vec![0; nodes.len()];
        nodes.ones().for_each(|id| scores[id] = score(id) as u8);
        Self::ById(scores.into())
    }

    /// Scales values kept by node id so that the highest among `nodes` is 100, and makes a score of each.
    fn relative_to_highest(by_id: &[i64], nodes: &NodeSet, score: impl Fn(i64) -> i64) -> Self {
        match nodes.ones().map(|id| by_id[id]).max() {
            None | Some(0) => Self::Uniform(score(0)),
            Some(highest) => Self::of(nodes, |id| score(MAX_SCORE * by_id[id] / highest)),
        }
    }

    pub(crate) fn at(&self, id: NodeId) -> i64 {
        match self {
            Self::Uniform(score) => *score,
            Self::ById(scores) => scores[id].into(),
        }
    }
}
