//! The engine's reasons, as plain data. The filters and scores reach the verdicts; this only adds the particulars.

mod witness;

use std::sync::Arc;

use model::{AffinityTerm, HostPort, Node, Pod, Requirement, SpreadConstraint, Taint, Text};

pub(crate) use self::witness::{Scene, Witness};
use crate::{Candidate, Plugin};

/// How one node compares with the best that a pod could have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rating {
    /// The node's total score, or `None` if the pod does not fit there.
    pub score: Option<i64>,
    /// The highest total, or `None` if the pod fits nowhere.
    pub best: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Explanation {
    /// What stands against the pod as a whole, whatever the node.
    pub refusals: Vec<Finding>,
    /// Every node. Its findings do not repeat `refusals`.
    pub nodes: Vec<NodeReport>,
    /// The scheduler's one-line summary, if no node passes.
    pub summary: Option<String>,
    /// If no node passes and preemption is on: the victims that would be chosen, or why there are none.
    pub preemption: Option<Result<Candidate, String>>,
}

#[derive(Debug)]
pub struct NodeReport {
    pub node: Arc<Node>,
    pub findings: Vec<Finding>,
    /// Weighted. Empty unless the node is without findings.
    pub scores: Vec<(Plugin, i64)>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    /// `None` if the reason is not a plugin's.
    pub plugin: Option<Plugin>,
    /// In kube-scheduler's words.
    pub message: Text,
    pub cause: Cause,
}

#[derive(Clone, Debug)]
pub enum Cause {
    Cordoned,
    Taint(Taint),
    /// A requirement of `nodeSelector`, or of the required term that the node comes closest to, and the node's value.
    Label {
        requirement: Requirement,
        found: Option<Text>,
    },
    Port {
        port: HostPort,
        holder: Arc<Pod>,
    },
    /// CPU is in millicores. `free` leaves out the room that is kept for nominated pods.
    Shortage {
        resource: Text,
        needed: i64,
        free: i64,
        allocatable: i64,
        largest: Option<Arc<Pod>>,
    },
    /// The node lacks the label that a spread constraint goes by.
    NoTopology(Text),
    Skew {
        constraint: SpreadConstraint,
        domain: Text,
        pods: i64,
        limit: i64,
    },
    /// The node's domain, if it has one, lacks the pod that the term asks for.
    NoCompanion {
        term: AffinityTerm,
        domain: Option<Text>,
    },
    /// The domain holds a pod that this one avoids or, with `theirs`, one that avoids this one.
    Rival {
        key: Text,
        domain: Text,
        pod: Option<Arc<Pod>>,
        theirs: bool,
    },
    /// The node does not declare this feature.
    NoFeature(Text),
    /// The message says it all.
    Stated,
}

impl Finding {
    pub(crate) fn stated(plugin: Option<Plugin>, message: impl Into<Text>) -> Self {
        Self { plugin, message: message.into(), cause: Cause::Stated }
    }
}

impl NodeReport {
    pub fn score(&self) -> Option<i64> {
        self.findings.is_empty().then(|| self.scores.iter().map(|(_, score)| score).sum())
    }
}

impl Explanation {
    pub fn fits(&self) -> bool {
        self.refusals.is_empty() && self.nodes.iter().any(|report| report.findings.is_empty())
    }
}
