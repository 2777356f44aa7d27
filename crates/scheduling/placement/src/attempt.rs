//! One attempt to place one pod. It reads the world and changes nothing in it.

mod answers;
mod caches;
mod examination;
mod filters;
mod load_tree;
mod preemption;
mod ranking;
mod scoring;
mod shortcuts;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use model::{Node, Pod};

pub(crate) use self::answers::{Answers, Question};
pub(crate) use self::caches::Caches;
pub(crate) use self::filters::filter_error;
use self::filters::{Filters, Refusal};
pub(crate) use self::preemption::Preemption;
use crate::cluster::{NodeId, NodeSet};
use crate::plugins::resources::Appraisal;
use crate::rejection::{Blockers, unavailable};
use crate::sieve::Refusals;
use crate::world::World;
use crate::{Config, Plugin, Profile};

pub(crate) enum Decision {
    /// With whether the pod needs devices reserved.
    Place(NodeId, bool),
    Ask(Question),
    Fail(Box<Failure>),
    NoNodes,
    Error(String),
}

pub(crate) struct Failure {
    pub(crate) blockers: Blockers,
    /// The message, up to what the PostFilter plugins add.
    pub(crate) summary: String,
    pub(crate) claims: Claims,
    pub(crate) preemption: Preemption,
}

/// How far DynamicResources got.
pub(crate) enum Claims {
    /// An earlier PreFilter rejected the pod.
    NotReached,
    None,
    /// With the nodes that it alone refused.
    Prepared(devices::Prepared, Vec<Arc<Node>>),
}

pub(crate) struct Attempt<'a> {
    pub(crate) world: &'a World,
    pub(crate) config: &'a Config,
    pub(crate) profile: &'a Profile,
    pub(crate) pod: &'a Pod,
    pub(crate) now: Duration,
    pub(crate) answers: &'a mut Answers,
    pub(crate) random: &'a mut fastrand::Rng,
}

impl<'a> Attempt<'a> {
    pub(crate) fn decide(mut self, caches: &mut Caches) -> Decision {
        let Self { world, profile, pod, .. } = self;
        let cluster = &world.cluster;
        if cluster.node_count() == 0 {
            return Decision::NoNodes;
        }
        let mut filters = match Filters::new(world, profile, pod, caches.topology.get(world, profile, pod)) {
            Ok(filters) => filters,
            Err(Refusal::Unschedulable(plugin, reason)) => return self.refused_outright(plugin, &reason),
            Err(Refusal::Error(_, error)) => return Decision::Error(error),
        };
        if !self.consults_extenders()
            && let Some(id) = caches.shortcuts.choose(&mut self, &mut filters)
        {
            return Decision::Place(id, false);
        }
        let appraisal = caches.appraisals.get(world, profile, pod);
        let decision = match self.choose_node(&mut filters, appraisal) {
            ControlFlow::Break(decision) => decision,
            ControlFlow::Continue(()) => self.diagnose(&mut filters),
        };
        filters.error.map_or(decision, Decision::Error)
    }

    fn consults_extenders(&self) -> bool {
        self.config.extenders_for(self.pod).any(|extender| extender.filters_or_scores)
    }

    fn choose_node(&mut self, filters: &mut Filters<'_>, appraisal: &Appraisal) -> ControlFlow<Decision> {
        if let Some(id) = self.world.nominated_node(self.pod).filter(|&id| filters.check_node(id).is_ok()) {
            let mut only = self.world.cluster.empty_set();
            only.insert(id);
            self.choose_among(filters, appraisal, only)?;
        }
        let feasible = filters.feasible(Some(&appraisal.fitting));
        // Extenders and device searches hear of every other node before one on which provisioning has failed.
        let mut others = None;
        for id in self.failed_provisioning().filter(|&id| feasible.contains(id)) {
            others.get_or_insert_with(|| feasible.clone()).remove(id);
        }
        if let Some(others) = others {
            self.choose_among(filters, appraisal, others)?;
        }
        self.choose_among(filters, appraisal, feasible)
    }

    /// Continues only if none of the nodes will do.
    fn choose_among(
        &mut self,
        filters: &Filters<'_>,
        appraisal: &Appraisal,
        mut set: NodeSet,
    ) -> ControlFlow<Decision> {
        let world = self.world;
        let with_claims = filters.claims.as_ref().map(|claims| (claims, set.clone()));
        if let Some(question) = filters.claims.as_ref().and_then(|c| self.answers.narrow_by_devices(world, c, &mut set))
        {
            return ControlFlow::Break(Decision::Ask(question));
        }
        let chosen = if self.consults_extenders() {
            let (mut accepted, unasked) = self.answers.split_by_extenders(world, &set);
            self.avoid_failed_provisioning(&mut accepted);
            if accepted.is_clear() && !unasked.is_clear() {
                let batch = self.score(filters, appraisal, &unasked).best(self.extender_batch(), self.random);
                return ControlFlow::Break(Decision::Ask(self.answers.ask_extenders(world, &batch)));
            }
            self.score(filters, appraisal, &accepted)
                .pick_with(|id| self.answers.extender_score(world, id), self.random)
        } else {
            self.avoid_failed_provisioning(&mut set);
            match set.ones().nth(1) {
                Some(_) => self.score(filters, appraisal, &set).pick(self.random),
                None => set.minimum(),
            }
        };
        // The nodes whose device search was postponed are the last that could do.
        if let Some((claims, nodes)) = with_claims.filter(|_| chosen.is_none())
            && let Some(question) = self.answers.search(world, claims, &nodes)
        {
            return ControlFlow::Break(Decision::Ask(question));
        }
        let place = |id| ControlFlow::Break(Decision::Place(id, filters.claims.is_some()));
        chosen.map_or(ControlFlow::Continue(()), place)
    }

    /// Leaves out the nodes on which a provisioner gave up on one of the pod's claims. If that is all of them, it keeps
    /// the one that failed longest ago.
    fn avoid_failed_provisioning(&self, set: &mut NodeSet) {
        let mut oldest = None;
        for id in self.failed_provisioning() {
            if set.contains(id) {
                set.remove(id);
                oldest = Some(id);
            }
        }
        set.extend(oldest.filter(|_| set.is_clear()));
    }

    /// The latest failure comes first.
    fn failed_provisioning(&self) -> impl Iterator<Item = NodeId> {
        self.world.volumes.failed_nodes(self.pod).into_iter().filter_map(|name| self.world.cluster.find(name))
    }

    fn extender_batch(&self) -> usize {
        let nodes = self.world.cluster.node_count();
        let percentage = match self.profile.percentage_of_nodes_to_score {
            0 => 50usize.saturating_sub(nodes / 125).max(5),
            percentage => percentage.into(),
        };
        (nodes * percentage / 100).max(100)
    }

    fn refused_outright(&self, plugin: Plugin, reason: &str) -> Decision {
        let position = |plugin| self.profile.pre_filter.iter().position(|other| *other == plugin);
        let reached = position(plugin) >= position(Plugin::DynamicResources);
        Decision::Fail(Box::new(Failure {
            blockers: plugin.into(),
            summary: unavailable(self.world.cluster.node_count(), reason),
            claims: if reached { Claims::None } else { Claims::NotReached },
            preemption: self.preemption_without_candidates(),
        }))
    }

    /// Finds out why each node was refused, and whether preemption can help on any.
    fn diagnose<'f>(&mut self, filters: &mut Filters<'f>) -> Decision
    where
        'a: 'f,
    {
        let cluster = &self.world.cluster;
        let (mut refusals, mut without_devices) = (Refusals::new(cluster.width()), Vec::new());
        for (id, node) in cluster.nodes(&filters.refuse(&mut refusals)) {
            if let Some(rejection) = self.answers.device_rejection(filters.claims.as_ref(), node) {
                without_devices.push(node.clone());
                refusals.add_node(id, rejection);
            } else if let Some(rejection) = self.answers.extender_rejection(node) {
                refusals.add_node(id, rejection);
            }
        }
        let Refusals { reasons, mut blockers, resolvable } = refusals;
        let preemption = match self.preempt(filters, &resolvable, &mut blockers) {
            Ok(preemption) => preemption,
            Err(question) => return Decision::Ask(question),
        };
        let claims = filters.claims.take().map_or(Claims::None, |claims| Claims::Prepared(claims, without_devices));
        Decision::Fail(Box::new(Failure {
            blockers,
            summary: reasons.message(cluster.node_count()),
            claims,
            preemption,
        }))
    }
}
