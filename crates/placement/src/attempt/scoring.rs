//! The weighted sum of a profile's scores.

use super::Attempt;
use super::filters::Filters;
use crate::Plugin;
use crate::cluster::{NodeId, NodeSet};
use crate::plugins::resources::Appraisal;
use crate::plugins::{Column, images, node_affinity, taints};

pub(super) struct Scores {
    pub(super) nodes: Vec<NodeId>,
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
        let Self { profile, pod, .. } = *self;
        let (cluster, rules) = (&self.world.cluster, &pod.node_rules);
        let mut nodes = Vec::with_capacity(feasible.count_ones(..));
        nodes.extend(feasible.ones());
        let mut totals = vec![0; nodes.len()];
        let ignores_others = profile.ignore_preferred_terms_of_existing_pods && pod.pod_rules.preferred.is_empty();
        for &(plugin, weight) in profile.score.iter().filter(|_| nodes.len() > 1) {
            let column = match (plugin, &filters.spread, &filters.affinity) {
                (Plugin::TaintToleration, ..) => taints::score(cluster, rules, &nodes),
                (Plugin::NodeAffinity, ..) => node_affinity::score(cluster, profile, rules, &nodes),
                (Plugin::NodeResourcesFit, ..) => appraisal.fit_scores(&nodes),
                (Plugin::NodeResourcesBalancedAllocation, ..) => appraisal.balanced_scores(&nodes),
                (Plugin::ImageLocality, ..) => images::score(cluster, rules, &nodes),
                (Plugin::PodTopologySpread, Some(spread), _) => spread.score(cluster, feasible, &nodes),
                (Plugin::InterPodAffinity, _, Some(affinity)) if !ignores_others => affinity.score(cluster, &nodes),
                _ => Column::SKIPPED,
            };
            column.add_to(&mut totals, weight.into());
        }
        Scores { nodes, totals }
    }
}
