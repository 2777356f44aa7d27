//! The filters and scores. A filter comes in two forms that must agree: one narrows a set of nodes, and one judges a
//! single node and gives the reason.

pub(crate) mod images;
pub(crate) mod node_affinity;
pub(crate) mod pod_affinity;
pub(crate) mod resources;
pub(crate) mod spread;
pub(crate) mod taints;

const MAX_SCORE: i64 = 100;

/// One plugin's scores, from 0 to 100.
pub(crate) enum Column {
    Uniform(i64),
    /// In the order of the nodes that were scored.
    Each(Vec<i64>),
    ById(Vec<u8>),
}

impl Column {
    pub(crate) const SKIPPED: Self = Self::Uniform(0);

    /// Scales values kept by node id so that the highest among `nodes` is 100.
    fn relative_to_highest(by_id: &[i64], nodes: &[usize]) -> Self {
        match nodes.iter().map(|&id| by_id[id]).max() {
            None | Some(0) => Self::Uniform(0),
            Some(highest) => Self::Each(nodes.iter().map(|&id| MAX_SCORE * by_id[id] / highest).collect()),
        }
    }

    fn reversed(self) -> Self {
        match self {
            Self::Uniform(score) => Self::Uniform(MAX_SCORE - score),
            Self::Each(scores) => Self::Each(scores.into_iter().map(|score| MAX_SCORE - score).collect()),
            Self::ById(scores) => Self::ById(scores.into_iter().map(|score| MAX_SCORE as u8 - score).collect()),
        }
    }

    pub(crate) fn add_to(&self, totals: &mut [i64], nodes: &[usize], weight: i64) {
        match self {
            Self::Uniform(0) => {}
            Self::Uniform(score) => totals.iter_mut().for_each(|total| *total += score * weight),
            Self::Each(scores) => totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score * weight),
            Self::ById(scores) => {
                totals.iter_mut().zip(nodes).for_each(|(total, &id)| *total += i64::from(scores[id]) * weight)
            }
        }
    }
}
