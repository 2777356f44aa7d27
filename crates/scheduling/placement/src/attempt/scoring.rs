//! The weighted sum of a profile's scores.

use features::Feature;

use super::Attempt;
use super::filters::Filters;
use crate::Plugin;
use crate::cluster::{NodeId, NodeSet};
use crate::plugins::resources::{Appraisal, Appraiser};
use crate::plugins::{Column, dynamic_resources, images, node_affinity, storage_capacity, taints};

/// Up to this sum of weights, every total fits in 16 bits.
const LIGHT: i64 = i16::MAX as i64 / u8::MAX as i64;
/// Adding up whole columns pays once this share of the nodes is scored.
const ONE_IN: usize = 16;
const LANES: usize = 16;
const NOT_SCORED: i16 = -1;

pub(super) struct Scores<'a> {
    nodes: &'a NodeSet,
    /// Each plugin that scores, with its weight.
    columns: Vec<(Plugin, i64, Column<'a>)>,
}

impl Scores<'_> {
    pub(super) fn parts(&self, id: NodeId) -> impl Iterator<Item = (Plugin, i64)> {
        self.columns.iter().map(move |(plugin, weight, column)| (*plugin, weight * column.at(id)))
    }

    pub(super) fn total(&self, id: NodeId) -> i64 {
        self.parts(id).map(|(_, part)| part).sum()
    }

    /// One of the nodes with the top score, each equally likely.
    pub(super) fn pick(&self, random: &mut fastrand::Rng) -> Option<NodeId> {
        let weights: i64 = self.columns.iter().map(|(_, weight, _)| weight).sum();
        let light = weights <= LIGHT && self.columns.iter().all(|(_, weight, _)| *weight >= 0);
        if light && self.nodes.count_ones(..) * ONE_IN > self.nodes.len() {
            position_of_a_top(&self.totals_by_id(), random)
        } else {
            self.pick_with(|_| 0, random)
        }
    }

    /// Like [`Scores::pick`], with more added to each total.
    pub(super) fn pick_with(&self, more: impl Fn(NodeId) -> i64, random: &mut fastrand::Rng) -> Option<NodeId> {
        let totals: Vec<_> = self.nodes.ones().map(|id| self.total(id).saturating_add(more(id))).collect();
        self.nodes.ones().nth(position_of_a_top(&totals, random)?)
    }

    /// The best `count` nodes, with ties in random order.
    pub(super) fn best(&self, count: usize, random: &mut fastrand::Rng) -> Vec<NodeId> {
        let mut ranked: Vec<_> = self.nodes.ones().map(|id| (self.total(id), id)).collect();
        random.shuffle(&mut ranked);
        ranked.sort_by_key(|(total, _)| std::cmp::Reverse(*total));
        ranked.into_iter().take(count).map(|(_, id)| id).collect()
    }

    /// Leaves out the scores that are the same on every node.
    fn totals_by_id(&self) -> Vec<i16> {
        let (blocks, bits) = (self.nodes.as_slice(), usize::BITS as usize);
        let mut totals = vec![0; blocks.len() * bits];
        for (_, weight, column) in &self.columns {
            if let Column::ById(scores) = column {
                let weight = *weight as i16;
                totals.iter_mut().zip(&**scores).for_each(|(total, score)| *total += weight * i16::from(*score));
            }
        }
        let members =
            blocks.iter().flat_map(|block| (0..bits / LANES).map(move |part| (block >> (part * LANES)) as u16));
        for (totals, members) in totals.as_chunks_mut::<LANES>().0.iter_mut().zip(members) {
            if members != u16::MAX {
                *totals = std::array::from_fn(|lane| if members & 1 << lane == 0 { NOT_SCORED } else { totals[lane] });
            }
        }
        totals
    }
}

/// Ties are counted a block at a time, in loops that vectorise.
fn position_of_a_top<T: Copy + Ord>(totals: &[T], random: &mut fastrand::Rng) -> Option<usize> {
    const BLOCK: usize = 256;
    let top = totals.iter().copied().reduce(T::max)?;
    let ties_in = |block: &[T]| usize::from(block.iter().map(|total| u16::from(*total == top)).sum::<u16>());
    let mut skipped = random.usize(..totals.chunks(BLOCK).map(ties_in).sum::<usize>());
    for (block, start) in totals.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
        match skipped.checked_sub(ties_in(block)) {
            Some(left) => skipped = left,
            None => return (start..).zip(block).filter(|(_, total)| **total == top).nth(skipped).map(|(at, _)| at),
        }
    }
    None
}

impl Attempt<'_> {
    pub(super) fn score<'a>(&self, filters: &Filters<'_>, appraisal: &'a Appraisal, nodes: &'a NodeSet) -> Scores<'a> {
        let Self { profile, pod, .. } = *self;
        let (cluster, rules) = (&self.world.cluster, &pod.node_rules);
        let ignores_others = profile.ignore_preferred_terms_of_existing_pods && pod.pod_rules.preferred.is_empty();
        let (spread, affinity) = (filters.spread.as_deref(), filters.affinity.as_deref());
        // With no node to score, the pod is refused, and that should cost no more than it must.
        let plugins = if nodes.is_clear() { &[] } else { &profile.score[..] };
        let columns = plugins.iter().filter_map(|&(plugin, weight)| {
            let column = match (plugin, spread, affinity) {
                (Plugin::TaintToleration, ..) => taints::score(cluster, rules, nodes),
                (Plugin::NodeAffinity, ..) => node_affinity::score(cluster, profile, rules, nodes),
                (Plugin::NodeResourcesFit, ..) => {
                    let weighs = |resource: &_| profile.fit.resources.iter().any(|(other, _)| other == resource);
                    dynamic_resources::resource_scores((self.world, profile, pod), nodes, weighs, Appraiser::fit_score)
                        .unwrap_or_else(|| appraisal.fit_scores())
                }
                (Plugin::NodeResourcesBalancedAllocation, ..) => {
                    let weighs = |resource: &_| profile.balanced_resources.contains(resource);
                    dynamic_resources::resource_scores(
                        (self.world, profile, pod),
                        nodes,
                        weighs,
                        Appraiser::balanced_score,
                    )
                    .unwrap_or_else(|| appraisal.balanced_scores())
                }
                (Plugin::DynamicResources, ..) if self.world.features.has(Feature::ScoredDeviceAlternatives) => {
                    dynamic_resources::score(
                        self.world,
                        filters.claims.as_ref()?,
                        self.answers.findings.as_ref()?,
                        nodes,
                    )
                }
                (Plugin::ImageLocality, ..) => images::score(self.world, rules, nodes),
                (Plugin::VolumeBinding, ..) if self.world.features.has(Feature::StorageCapacityScoring) => {
                    storage_capacity::score(self.world, profile, filters.unbound_claims()?, nodes)
                }
                (Plugin::PodTopologySpread, Some(spread), _) => spread.score(cluster, nodes),
                (Plugin::InterPodAffinity, _, Some(affinity)) if !ignores_others => affinity.score(cluster, nodes),
                (Plugin::PodTopologySpread | Plugin::InterPodAffinity, ..) => Column::SKIPPED,
                _ => return None,
            };
            Some((plugin, weight.into(), column))
        });
        Scores { nodes, columns: columns.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_up_whole_columns_picks_the_same_node_as_scoring_one_by_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for seed in 0..300 {
            let (width, share, most) = (random.usize(1..700), random.u8(..), random.u8(..=100));
            let mut nodes = NodeSet::with_capacity(width);
            nodes.extend((0..width).filter(|_| random.u8(..) <= share));
            let columns = (0..3).map(|_| {
                let scores = Column::ById((0..width).map(|_| random.u8(..=most)).collect());
                (Plugin::ImageLocality, [1, 2, 42, 1000][random.usize(..4)], scores)
            });
            let scores = Scores { nodes: &nodes, columns: columns.collect() };
            let picked = scores.pick(&mut fastrand::Rng::with_seed(seed));
            assert_eq!(picked, scores.pick_with(|_| 0, &mut fastrand::Rng::with_seed(seed)));
            assert_eq!(picked.map(|id| scores.total(id)), nodes.ones().map(|id| scores.total(id)).max());
        }
    }

    #[test]
    fn every_tie_can_win() {
        let ties = [0, 255, 256, 599];
        let totals: Vec<_> = (0..600).map(|at| ties.contains(&at)).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut winners: Vec<_> = (0..100).filter_map(|_| position_of_a_top(&totals, &mut random)).collect();
        winners.sort_unstable();
        winners.dedup();
        assert_eq!(winners, ties);
    }
}
