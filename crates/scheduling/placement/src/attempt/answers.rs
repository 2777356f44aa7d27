//! What an attempt has been told by device searches and extenders, and what it has yet to ask.

use std::sync::Arc;
use std::time::Duration;

use devices::{Findings, Prepared, Search};
use hashbrown::HashMap;
use model::{Node, Text, Uid};

use crate::cluster::{NodeId, NodeSet};
use crate::rejection::{Blockers, Reason, Rejection};
use crate::world::World;
use crate::{Candidate, ExtenderVerdict, Plugin};

pub(crate) enum Question {
    Devices(Box<Search>),
    Extenders(Vec<Arc<Node>>),
    Victims(Vec<Candidate>),
}

/// What a device search has to find out.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    /// Slow nodes may stay unsettled beside one that fits.
    SomeFit,
    EveryNode,
}

#[derive(Default)]
pub(crate) struct Answers {
    /// May start out as another pod's, in which case only the nodes that have changed are searched again.
    pub(crate) findings: Option<Findings>,
    /// The nodes on which the findings count for this attempt.
    pub(super) searched: NodeSet,
    /// By node. `None` for one that was sent and not mentioned in the reply.
    pub(crate) verdicts: HashMap<Text, Option<ExtenderVerdict>>,
    pub(crate) victims: Option<Vec<(Text, Vec<Uid>)>>,
}

impl Answers {
    pub(crate) fn absorb(&mut self, later: Findings) {
        match &mut self.findings {
            Some(findings) => findings.absorb(later),
            None => self.findings = Some(later),
        }
    }

    /// The search that is still needed to know about devices on `nodes`.
    pub(super) fn search(&mut self, world: &World, claims: &Prepared, nodes: &NodeSet) -> Option<Question> {
        self.search_for(Goal::EveryNode, world, claims, nodes)
    }

    fn search_for(&mut self, goal: Goal, world: &World, claims: &Prepared, nodes: &NodeSet) -> Option<Question> {
        let findings = self.findings.as_ref().filter(|findings| findings.serves(claims));
        let is_answer = |verdict| match verdict {
            devices::DeviceFit::Fits | devices::DeviceFit::Rejected(_) => true,
            devices::DeviceFit::Postponed => goal == Goal::SomeFit,
            devices::DeviceFit::Unknown => false,
        };
        let known = |id, node: &Node| {
            findings.is_some_and(|findings| {
                let own = self.searched.contains(id) && is_answer(findings.fit(claims, node));
                own || world.devices.is_current(findings, node)
            })
        };
        let unknown = world.cluster.nodes(nodes).filter(|(id, node)| !known(*id, node));
        let unknown: Vec<_> = unknown.map(|(_, node)| node.clone()).collect();
        self.searched.union_with(nodes);
        if unknown.is_empty() {
            return None;
        }
        let mut search = world.devices.search(claims, unknown);
        let fits = |node: &Node| {
            findings
                .is_some_and(|it| it.fit(claims, node) == devices::DeviceFit::Fits && world.devices.is_free(it, node))
        };
        if goal == Goal::SomeFit && world.cluster.nodes(nodes).any(|(_, node)| fits(node)) {
            search.note_fit();
        }
        if claims.needs_allocation() {
            return Some(Question::Devices(Box::new(search)));
        }
        self.absorb(search.run(Duration::ZERO, &|| Duration::ZERO));
        None
    }

    pub(super) fn device_rejection(&self, claims: Option<&Prepared>, node: &Node) -> Option<Rejection> {
        match self.findings.as_ref()?.fit(claims?, node) {
            devices::DeviceFit::Rejected(reason) => {
                Some(Rejection::unresolvable(Plugin::DynamicResources, Reason::Other(reason)))
            }
            devices::DeviceFit::Fits | devices::DeviceFit::Postponed | devices::DeviceFit::Unknown => None,
        }
    }

    /// Keeps the nodes that have devices for the pod. If the only such nodes lost them since, they are searched again.
    pub(super) fn narrow_by_devices(
        &mut self,
        world: &World,
        claims: &Prepared,
        set: &mut NodeSet,
    ) -> Option<Question> {
        if let Some(question) = self.search_for(Goal::SomeFit, world, claims, set) {
            return Some(question);
        }
        let findings = self.findings.as_ref()?;
        let (mut free, mut taken) = (world.cluster.empty_set(), world.cluster.empty_set());
        for (id, node) in world.cluster.nodes(set) {
            if findings.fit(claims, node) == devices::DeviceFit::Fits {
                if world.devices.is_free(findings, node) { &mut free } else { &mut taken }.insert(id);
            }
        }
        *set = free;
        if !set.is_clear() {
            return None;
        }
        self.searched.difference_with(&taken);
        self.search(world, claims, &taken)
    }

    pub(super) fn extender_rejection(&self, node: &Node) -> Option<Rejection> {
        let (unresolvable, reasons) = match self.verdicts.get(&node.name)? {
            Some(ExtenderVerdict::Accepted(_)) => return None,
            Some(ExtenderVerdict::Refused { reason, unresolvable }) => {
                (*unresolvable, [Reason::Other(reason.clone())].into_iter().collect())
            }
            None => (true, Default::default()),
        };
        Some(Rejection { by: Blockers::EXTENDER, unresolvable, reasons })
    }

    /// Splits `set` into the nodes that the extenders accepted and those that they have not been asked about.
    pub(super) fn split_by_extenders(&self, world: &World, set: &NodeSet) -> (NodeSet, NodeSet) {
        let (mut accepted, mut unasked) = (world.cluster.empty_set(), world.cluster.empty_set());
        for (id, node) in world.cluster.nodes(set) {
            match self.verdicts.get(&node.name) {
                Some(Some(ExtenderVerdict::Accepted(_))) => accepted.insert(id),
                Some(_) => {}
                None => unasked.insert(id),
            }
        }
        (accepted, unasked)
    }

    pub(super) fn extender_score(&self, world: &World, id: NodeId) -> i64 {
        match world.cluster.node(id).and_then(|node| self.verdicts.get(&node.name)) {
            Some(Some(ExtenderVerdict::Accepted(score))) => *score,
            _ => 0,
        }
    }

    pub(super) fn ask_extenders(&mut self, world: &World, nodes: &[NodeId]) -> Question {
        let nodes: Vec<_> = nodes.iter().filter_map(|&id| world.cluster.node(id)).cloned().collect();
        self.verdicts.extend(nodes.iter().map(|node| (node.name.clone(), None)));
        Question::Extenders(nodes)
    }
}
