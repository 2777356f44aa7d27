//! The weighted sum of a profile's scores.

use super::Attempt;
use super::filters::Filters;
use crate::Plugin;
use crate::cluster::{NodeId, NodeSet};
use crate::plugins::resources::Appraisal;
use crate::plugins::{Column, images, node_affinity, taints};

pub(super) struct Scores {
    pub(super) nodes: Vec<NodeId>,
    /// Without the scores that are the same on every node.
    pub(super) totals: Vec<i64>,
}

impl Scores {
    /// One of the nodes with the top score, each equally likely.
    pub(super) fn pick(&self, random: &mut fastrand::Rng) -> Option<NodeId> {
        let top = *self.totals.iter().max()?;
        let ties = self.totals.iter().filter(|total| **total == top).count();
        let mut best = self.nodes.iter().zip(&self.totals).filter(|(_, total)| **total == top);
        best.nth(random.usize(..ties)).map(|(&id, _)| id)
    }

    /// The best `count` nodes, with ties in random order.
    pub(super) fn best(self, count: usize, random: &mut fastrand::Rng) -> Vec<NodeId> {
        let mut ranked: Vec<_> = self.totals.into_iter().zip(self.nodes).collect();
        random.shuffle(&mut ranked);
        ranked.sort_by_key(|(total, _)| std::cmp::Reverse(*total));
        ranked.into_iter().take(count).map(|(_, id)| id).collect()
    }
}

impl Attempt<'_> {
    pub(super) fn score(&self, filters: &Filters<'_>, appraisal: &Appraisal, feasible: &NodeSet) -> Scores {
        let mut nodes = Vec::with_capacity(feasible.count_ones(..));
        nodes.extend(feasible.ones());
        let mut totals = vec![0; nodes.len()];
        if nodes.len() > 1 {
            for (_, weight, column) in self.columns(filters, appraisal, feasible, &nodes) {
                if !matches!(column, Column::Uniform(_)) {
                    column.add_to(&mut totals, &nodes, weight);
                }
            }
        }
        Scores { nodes, totals }
    }

    /// Each plugin that scores, with its weight. `nodes` lists the members of `feasible`.
    pub(super) fn columns(
        &self,
        filters: &Filters<'_>,
        appraisal: &Appraisal,
        feasible: &NodeSet,
        nodes: &[NodeId],
    ) -> impl Iterator<Item = (Plugin, i64, Column)> {
        let Self { profile, pod, .. } = *self;
        let (cluster, rules) = (&self.world.cluster, &pod.node_rules);
        let ignores_others = profile.ignore_preferred_terms_of_existing_pods && pod.pod_rules.preferred.is_empty();
        let (spread, affinity) = (filters.spread.as_deref(), filters.affinity.as_deref());
        profile.score.iter().filter_map(move |&(plugin, weight)| {
            let column = match (plugin, spread, affinity) {
                (Plugin::TaintToleration, ..) => taints::score(cluster, rules, nodes),
                (Plugin::NodeAffinity, ..) => node_affinity::score(cluster, profile, rules, nodes),
                (Plugin::NodeResourcesFit, ..) => appraisal.fit_scores(),
                (Plugin::NodeResourcesBalancedAllocation, ..) => appraisal.balanced_scores(),
                (Plugin::ImageLocality, ..) => images::score(cluster, rules, nodes),
                (Plugin::PodTopologySpread, Some(spread), _) => spread.score(cluster, feasible, nodes),
                (Plugin::InterPodAffinity, _, Some(affinity)) if !ignores_others => affinity.score(cluster, nodes),
                (Plugin::PodTopologySpread | Plugin::InterPodAffinity, ..) => Column::SKIPPED,
                _ => return None,
            };
            Some((plugin, weight.into(), column))
        })
    }
}
