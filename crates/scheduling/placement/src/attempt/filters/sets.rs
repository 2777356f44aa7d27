//! The filters' forms for whole sets of nodes.

use super::{Filters, Step};
use crate::Plugin;
use crate::cluster::{NodeId, NodeSet};
use crate::plugins::{declared_features, node_affinity, taints};
use crate::rejection::{Reason, Rejection};
use crate::sieve::{Refusals, Sieve};

impl Filters<'_> {
    /// The nodes that pass. `fitting` has those with enough resources; without it, resources are not looked at.
    pub(in crate::attempt) fn feasible(&mut self, fitting: Option<&NodeSet>) -> NodeSet {
        let cluster = &self.world.cluster;
        let mut sieve = Sieve { nodes: self.named.as_ref().unwrap_or(&cluster.live).clone(), refusals: None };
        sieve.nodes.difference_with(&cluster.unreadable);
        self.steps.iter().for_each(|step| self.sift(step, fitting, &mut sieve));
        // Volumes and nominations have no form for sets, so the nodes that they concern are judged one by one.
        let mut set = sieve.nodes;
        let doubtful: Vec<NodeId> = if self.steps.iter().any(Step::is_for_volumes) {
            set.ones().collect()
        } else {
            self.nominated_nodes().filter(|&id| set.contains(id)).collect()
        };
        for id in doubtful {
            set.set(id, self.check_node(id).is_ok());
        }
        set
    }

    /// Counts why the filters refuse each node, and returns the nodes that they pass.
    pub(in crate::attempt) fn refuse(&mut self, refusals: &mut Refusals) -> NodeSet {
        let cluster = &self.world.cluster;
        let mut sieve = Sieve { nodes: cluster.live.clone(), refusals: Some(refusals) };
        if let Some(named) = &self.named {
            let unnamed = Rejection::unresolvable(Plugin::NodeAffinity, Reason::NotNamed);
            sieve.sift(unnamed, |nodes| nodes.intersect_with(named));
        }
        let mut doubtful = cluster.unreadable.clone();
        doubtful.union_with(&cluster.columns.irregular);
        doubtful.extend(self.nominated_nodes());
        doubtful.intersect_with(&sieve.nodes);
        sieve.nodes.difference_with(&doubtful);
        // Only a node's first objection counts, so no filter may overtake one that has no form for sets.
        self.steps.iter().take_while(|step| !step.is_for_volumes()).for_each(|step| self.sift(step, None, &mut sieve));
        doubtful.union_with(&sieve.nodes);

        let mut passed = cluster.empty_set();
        for id in doubtful.ones() {
            match self.check_node(id) {
                Ok(()) => passed.insert(id),
                Err(rejection) => refusals.add_node(id, rejection),
            }
        }
        passed
    }

    fn nominated_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.world.nominations.nodes().filter_map(|name| self.world.cluster.find(name))
    }

    fn sift(&self, step: &Step, fitting: Option<&NodeSet>, sieve: &mut Sieve<'_>) {
        let Self { world, profile, pod, .. } = *self;
        let (cluster, rules) = (&world.cluster, &pod.node_rules);
        match step {
            Step::Cordon => sieve.sift(taints::cordoned(), |nodes| taints::narrow_by_cordon(cluster, rules, nodes)),
            Step::Taints => sieve.sift(taints::tainted(), |nodes| taints::narrow(cluster, rules, nodes)),
            Step::NodeAffinity => node_affinity::sift(cluster, profile, rules, sieve),
            Step::Ports(taken) => {
                sieve.sift(Rejection::resolvable(Plugin::NodePorts, Reason::Ports), |nodes| {
                    nodes.difference_with(taken)
                });
            }
            Step::Resources => match &mut sieve.refusals {
                Some(refusals) => self.demand.refuse(cluster, &mut sieve.nodes, refusals),
                None if fitting.is_some() && self.demand.counts_on_devices() => {
                    sieve.nodes.clone().ones().for_each(|id| sieve.nodes.set(id, self.demand.fits(cluster.load(id))));
                }
                None => fitting.iter().for_each(|fitting| sieve.nodes.intersect_with(fitting)),
            },
            Step::Spread => self.spread.iter().for_each(|spread| spread.sift(cluster, &pod.labels, sieve)),
            Step::PodAffinity => self.affinity.iter().for_each(|sums| sums.sift(cluster, &pod.labels, sieve)),
            Step::DeclaredFeatures => {
                sieve.sift(declared_features::undeclared(), |nodes| declared_features::narrow(cluster, rules, nodes));
            }
            Step::Volumes(..) => {}
        }
    }
}
