//! Why a node was refused, in kube-scheduler's words.

use std::fmt;

use hashbrown::HashMap;
use model::Text;
use smallvec::{SmallVec, smallvec};

use crate::Plugin;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    UnreadablePod,
    Cordoned,
    Tainted,
    NotNamed,
    EnforcedAffinity,
    NodeAffinity,
    Ports,
    TooManyPods,
    InsufficientCpu,
    InsufficientMemory,
    Insufficient(Text),
    SpreadLabel,
    SpreadSkew,
    PodAffinity,
    PodAntiAffinity,
    ExistingAntiAffinity,
    UndeclaredFeature,
    NoVictims,
    PreemptionNotHelpful,
    Other(Text),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnreadablePod => "node(s) had a pod that could not be decoded",
            Self::Cordoned => "node(s) were unschedulable",
            Self::Tainted => "node(s) had untolerated taint(s)",
            Self::NotNamed => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Self::EnforcedAffinity => "node(s) didn't match scheduler-enforced node affinity",
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods => "Too many pods",
            Self::InsufficientCpu => "Insufficient cpu",
            Self::InsufficientMemory => "Insufficient memory",
            Self::Insufficient(resource) => return write!(f, "Insufficient {resource}"),
            Self::SpreadLabel => "node(s) didn't match pod topology spread constraints (missing required label)",
            Self::SpreadSkew => "node(s) didn't match pod topology spread constraints",
            Self::PodAffinity => "node(s) didn't match pod affinity rules",
            Self::PodAntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::ExistingAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
            Self::UndeclaredFeature => "node(s) didn't match Pod's required features",
            Self::NoVictims => "No preemption victims found for incoming pod",
            Self::PreemptionNotHelpful => "Preemption is not helpful for scheduling",
            Self::Other(text) => text,
        })
    }
}

/// What has refused a pod. It decides which events wake the pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Blockers(u32);

impl Blockers {
    pub(crate) const EXTENDER: Self = Self(1 << 29);
    pub(crate) const UNREADABLE_POD: Self = Self(1 << 30);
    pub(crate) const NO_NODES: Self = Self(1 << 31);

    pub(crate) fn has(self, other: impl Into<Self>) -> bool {
        self.0 & other.into().0 != 0
    }

    /// Whether pods and labels on one node may be in the way on another.
    pub(crate) fn has_topology(self) -> bool {
        self.has(Plugin::PodTopologySpread) || self.has(Plugin::InterPodAffinity)
    }

    pub(crate) fn plugins(self) -> impl Iterator<Item = Plugin> {
        Plugin::ALL.into_iter().filter(move |plugin| self.has(*plugin))
    }

    pub(crate) fn add(&mut self, other: impl Into<Self>) {
        self.0 |= other.into().0;
    }
}

impl From<Plugin> for Blockers {
    fn from(plugin: Plugin) -> Self {
        Self(1 << plugin as u32)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Rejection {
    pub(crate) by: Blockers,
    /// Removing pods from the node cannot help.
    pub(crate) unresolvable: bool,
    pub(crate) reasons: SmallVec<[Reason; 2]>,
}

impl Rejection {
    pub(crate) fn resolvable(by: impl Into<Blockers>, reason: Reason) -> Self {
        Self { by: by.into(), unresolvable: false, reasons: smallvec![reason] }
    }

    pub(crate) fn unresolvable(by: impl Into<Blockers>, reason: Reason) -> Self {
        Self { unresolvable: true, ..Self::resolvable(by, reason) }
    }
}

/// How many nodes gave each reason.
#[derive(Default)]
pub(crate) struct Histogram(HashMap<Reason, usize>);

impl Histogram {
    pub(crate) fn add(&mut self, reason: Reason, nodes: usize) {
        if nodes > 0 {
            *self.0.entry(reason).or_default() += nodes;
        }
    }

    pub(crate) fn add_node(&mut self, rejection: Rejection) {
        rejection.reasons.into_iter().for_each(|reason| self.add(reason, 1));
    }

    pub(crate) fn message(&self, node_count: usize) -> String {
        let mut entries: Vec<_> = self.0.iter().map(|(reason, nodes)| format!("{nodes} {reason}")).collect();
        entries.sort();
        unavailable(node_count, &entries.join(", "))
    }
}

pub(crate) fn unavailable(node_count: usize, why: &str) -> String {
    let lead = format!("0/{node_count} nodes are available:");
    if why.is_empty() { lead } else { format!("{lead} {why}.") }
}
