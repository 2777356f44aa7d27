//! Both resource plugins' verdicts on every node, shared by the pods that have the same requests.

use std::ops::Range;

use super::{Appraiser, Scored, change_of_balance, cpu_and_memory};
use crate::ScoringStrategy;
use crate::cluster::{Amounts, Cluster, Entry, Follower, Load, NodeId, NodeSet};
use crate::plugins::Column;

/// Adding this rounds a small number to a whole one and leaves that in the lowest bits. Unlike `floor` and `as`, it
/// vectorises on every processor.
const WHOLE: f64 = (1u64 << 52) as f64;

const BLOCK: usize = 64;

/// Rounds down the scores that `of` gives for a range of nodes. They are narrowed in two steps, a block at a time,
/// because a single loop from `f64` to `u8` vectorises poorly.
#[inline(always)]
fn whole_scores<I: Iterator<Item = f64>>(nodes: usize, of: impl Fn(Range<NodeId>) -> I) -> Vec<u8> {
    let (mut scores, mut wide) = (Vec::with_capacity(nodes), [0u32; BLOCK]);
    for start in (0..nodes).step_by(BLOCK) {
        let block = start..nodes.min(start + BLOCK);
        for (wide, score) in wide.iter_mut().zip(of(block.clone())) {
            let nearest = score + WHOLE;
            *wide = nearest.to_bits().wrapping_sub(u64::from(nearest - WHOLE > score)) as u32;
        }
        scores.extend(wide[..block.len()].iter().map(|score| *score as u8));
    }
    scores
}

/// For each node, what would be in use with the pod there, up to all there is, and how much there is.
#[inline(always)]
fn usage<'a>(
    amounts: &'a Amounts,
    held: &'a [f64],
    request: i64,
    nodes: Range<NodeId>,
) -> impl Iterator<Item = (f64, f64)> {
    let request = request as f64;
    (held[nodes.clone()].iter().zip(&amounts.allocatable[nodes]))
        .map(move |(&held, &all)| (if held + request < all { held + request } else { all }, all))
}

impl Appraiser {
    fn fitting_nodes(&self, cluster: &Cluster) -> NodeSet {
        let mut set = cluster.columns.with_pod_slot.clone();
        self.demand.needs.iter().for_each(|(resource, amount)| cluster.keep_with_free(resource, *amount, &mut set));
        set
    }

    /// `None` unless the profile scores in one of the two usual ways.
    fn usual_fit_scores(&self, cluster: &Cluster) -> Option<Vec<u8>> {
        let (columns, (cpu, memory)) = (&cluster.columns, cpu_and_memory(&self.fit)?);
        let (base, sign) = match self.strategy {
            ScoringStrategy::LeastAllocated => (100.0, -100.0),
            ScoringStrategy::MostAllocated => (0.0, 100.0),
            ScoringStrategy::RequestedToCapacityRatio(_) => return None,
        };
        let percentages = |amounts: &Amounts, scored: &Scored| -> Vec<u8> {
            let percentage = move |(used, all): (f64, f64)| (base * all + sign * used) / all;
            whole_scores(cluster.width(), |ids| usage(amounts, &amounts.assumed, scored.request, ids).map(percentage))
        };
        let (mut scores, others) = (percentages(&columns.cpu, cpu), percentages(&columns.memory, memory));
        if cpu.weight == memory.weight {
            scores.iter_mut().zip(others).for_each(|(score, other)| *score = score.midpoint(other));
        } else {
            for (score, other) in scores.iter_mut().zip(others) {
                let sum = i64::from(*score) * cpu.weight + i64::from(other) * memory.weight;
                *score = (sum / (cpu.weight + memory.weight)) as u8;
            }
        }
        Some(scores)
    }

    fn usual_balanced_scores(&self, cluster: &Cluster) -> Option<Vec<u8>> {
        let (columns, (cpu, memory)) = (&cluster.columns, cpu_and_memory(&self.balanced)?);
        let balance =
            |((a, all_a), (b, all_b)): ((f64, f64), (f64, f64))| (1.0 - ((a / all_a - b / all_b) / 2.0).abs()) * 100.0;
        let balances = |cpu, memory| {
            whole_scores(cluster.width(), |ids| {
                let cpu = usage(&columns.cpu, &columns.cpu.requested, cpu, ids.clone());
                cpu.zip(usage(&columns.memory, &columns.memory.requested, memory, ids)).map(balance)
            })
        };
        let mut scores = balances(cpu.request, memory.request);
        if self.rates_change_of_balance {
            for (score, without) in scores.iter_mut().zip(balances(0, 0)) {
                *score = change_of_balance((*score).into(), without.into()) as u8;
            }
        }
        Some(scores)
    }
}

pub(crate) struct Appraisal {
    appraiser: Appraiser,
    pub(crate) fitting: NodeSet,
    fit: Vec<u8>,
    balanced: Vec<u8>,
}

impl Appraisal {
    pub(crate) fn new(cluster: &Cluster, appraiser: Appraiser) -> Self {
        let one_by_one = |score: fn(&Appraiser, &Load) -> i64| {
            (0..cluster.width()).map(|id| score(&appraiser, cluster.load(id)) as u8).collect()
        };
        let mut appraisal = Self {
            fitting: appraiser.fitting_nodes(cluster),
            fit: appraiser.usual_fit_scores(cluster).unwrap_or_else(|| one_by_one(Appraiser::fit_score)),
            balanced: appraiser.usual_balanced_scores(cluster).unwrap_or_else(|| one_by_one(Appraiser::balanced_score)),
            appraiser,
        };
        cluster.columns.irregular.ones().for_each(|id| appraisal.appraise(cluster.load(id), id));
        appraisal
    }

    fn appraise(&mut self, load: &Load, id: NodeId) {
        self.fitting.set(id, self.appraiser.demand.fits(load));
        self.fit[id] = self.appraiser.fit_score(load) as u8;
        self.balanced[id] = self.appraiser.balanced_score(load) as u8;
    }

    pub(crate) fn fit_scores(&self) -> Column<'_> {
        Column::ById(self.fit.as_slice().into())
    }

    pub(crate) fn balanced_scores(&self) -> Column<'_> {
        Column::ById(self.balanced.as_slice().into())
    }
}

impl Follower for Appraisal {
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool {
        if let Entry::Pod { node, .. } | Entry::Node { node, .. } = *entry {
            self.fitting.grow(cluster.width());
            self.fit.resize(cluster.width(), 0);
            self.balanced.resize(cluster.width(), 0);
            self.appraise(cluster.load(node), node);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use features::Features;
    use model::{Node, Pod, Requests, Resources, Text};

    use super::*;
    use crate::Profile;

    /// Of any magnitude, and often round, since rounding goes wrong at exact percentages first.
    fn amount(random: &mut fastrand::Rng, unit: i64) -> i64 {
        if random.u8(..8) == 0 { random.i64(0..) >> random.u8(..63) } else { unit * random.i64(0..=100) }
    }

    #[test]
    fn the_vector_loops_agree_with_integer_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let units = [(); 2].map(|()| (random.i64(1..1 << 42) >> random.u8(..42)).max(1));
            let requests = |random: &mut fastrand::Rng| {
                let real = Resources {
                    cpu: amount(random, units[0]) / 2,
                    memory: amount(random, units[1]) / 2,
                    other: vec![],
                };
                Requests {
                    assumed_cpu: real.cpu,
                    assumed_memory: real.memory,
                    scored: real.clone(),
                    real,
                    extended: vec![],
                }
            };
            let mut cluster = Cluster::default();
            for name in (0..70).map(|index| Text::from(index.to_string())) {
                let [cpu, memory] =
                    units.map(|unit| if random.bool() { unit * 100 } else { amount(&mut random, unit) });
                let allocatable = Resources { cpu, memory, other: vec![("pods".into(), random.i64(1..9))] }.into();
                cluster.set_node(&name, Some(Arc::new(Node { allocatable, ..Node::default() })));
                cluster.add_pod(&name, Arc::new(Pod { requests: requests(&mut random).into(), ..Pod::default() }));
            }
            let mut profile = Profile::default();
            profile.fit.resources.iter_mut().for_each(|(_, weight)| *weight = [1, 3, 100][random.usize(..3)]);
            if random.bool() {
                profile.fit.strategy = ScoringStrategy::MostAllocated;
            }
            let features = Features::of(if random.bool() { features::OLDEST } else { features::NEWEST });
            let mut appraisal = Appraisal::new(&cluster, Appraiser::new(&profile, &requests(&mut random), features));
            let in_bulk = (appraisal.fitting.clone(), appraisal.fit.clone(), appraisal.balanced.clone());
            (0..cluster.width()).for_each(|id| appraisal.appraise(cluster.load(id), id));
            assert_eq!(in_bulk, (appraisal.fitting, appraisal.fit, appraisal.balanced));
        }
    }
}
