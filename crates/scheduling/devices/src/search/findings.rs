//! What a search found, and what that means for one pod on one node.

use std::collections::HashMap;
use std::sync::Arc;

use model::{Node, Text};

use crate::allocator::Pick;
use crate::demand::{Demand, Prepared};

pub(super) const TIMED_OUT: &str = "timed out trying to allocate devices";
const NOT_AVAILABLE: &str = "resourceclaim not available on the node";
const LEFTOVER: &str = "cannot schedule extended resource claim";

/// What a search found on each node. It also serves other pods that ask for the same.
#[derive(Clone, Debug)]
pub struct Findings {
    pub(super) demand: Arc<Demand>,
    pub(super) nodes: HashMap<Text, Finding>,
    pub(super) error: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub(super) node: Arc<Node>,
    /// The inventory's revision when the search began.
    pub revision: u64,
    /// Others taking devices can only make the result worse. That is not so for a request for all devices, which leaves
    /// out the shareable ones that are full.
    pub only_worsens: bool,
    pub picks: Result<Vec<Pick>, Miss>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Miss {
    /// The search ran to its end.
    Refused(Text),
    TimedOut,
    Postponed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceFit {
    Fits,
    /// With the reason. Preemption cannot help.
    Rejected(Text),
    /// The node was left out because another fits and the search was slow. Search it if the others fall through.
    Postponed,
    /// The node was not searched for this demand, or its labels or allocatable have changed since.
    Unknown,
}

impl Findings {
    /// What aborts the pod's attempt, whatever was found on the nodes.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Whether the search was for what this pod needs allocated.
    pub fn serves(&self, prepared: &Prepared) -> bool {
        self.error.is_none() && (Arc::ptr_eq(&self.demand, &prepared.demand) || self.demand == prepared.demand)
    }

    /// The verdict as of the search. [`Devices::is_current`](crate::Devices::is_current) says whether it still stands.
    pub fn fit(&self, prepared: &Prepared, node: &Node) -> DeviceFit {
        match self.on(node).filter(|_| self.serves(prepared)).map(|finding| &finding.picks) {
            None => DeviceFit::Unknown,
            Some(_) if prepared.leftover.is_some() => DeviceFit::Rejected(LEFTOVER.into()),
            Some(Err(Miss::Refused(reason))) => DeviceFit::Rejected(reason.clone()),
            Some(Err(Miss::TimedOut)) => DeviceFit::Rejected(TIMED_OUT.into()),
            Some(Err(Miss::Postponed)) => DeviceFit::Postponed,
            Some(Ok(_)) if prepared.unavailable_on(node).next().is_some() => DeviceFit::Rejected(NOT_AVAILABLE.into()),
            Some(Ok(_)) => DeviceFit::Fits,
        }
    }

    /// How early in their `firstAvailable` lists the pod's requests are met on the node. Higher is better.
    pub fn preference(&self, prepared: &Prepared, node: &Node) -> i64 {
        let Some(Finding { picks: Ok(picks), .. }) = self.on(node).filter(|_| prepared.needs_allocation()) else {
            return 0;
        };
        let chosen = picks.chunk_by(|one, other| one.ask == other.ask).map(|picks| &self.demand.asks[picks[0].ask]);
        let allocated = prepared.allocated.iter().flat_map(|claim| &claim.allocation).map(|it| it.preference);
        chosen.map(|ask| ask.wanted.preference).chain(allocated).map(i64::from).sum()
    }

    /// Takes in a later search, which need only have covered the nodes that were out of date.
    pub fn absorb(&mut self, later: Self) {
        if self.error.is_none() && later.error.is_none() && self.demand == later.demand {
            self.nodes.extend(later.nodes);
        } else {
            *self = later;
        }
    }

    pub(crate) fn demand(&self) -> &Demand {
        &self.demand
    }

    pub(crate) fn on(&self, node: &Node) -> Option<&Finding> {
        self.nodes.get(&node.name).filter(|it| it.node.labels == node.labels && it.node.allocatable == node.allocatable)
    }

    /// Whether the node has devices for the unallocated claims.
    pub(crate) fn has_devices_on(&self, node: &Node) -> bool {
        self.on(node).is_some_and(|finding| finding.picks.is_ok())
    }
}

impl Finding {
    /// Whether the search ran to its end and found nothing.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.picks, Err(Miss::Refused(_)))
    }
}
