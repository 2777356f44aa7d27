//! The weighted sum of both resource plugins: exactly for one node, and at most for many.

use features::Features;
use model::Requests;

use super::{Appraiser, MAX_SCORE, balance_of, change_of_balance, cpu_and_memory, share_in_use};
use crate::cluster::{Gauge, Load, Resource};
use crate::{Plugin, Profile, ScoringStrategy};

/// The least and the most of an amount.
#[derive(Clone, Copy)]
struct Extremes(i64, i64);

impl Extremes {
    /// No node offers more than `i64::MAX`, so a larger sum scores the same.
    fn of(amount: i128) -> Self {
        let amount = i64::try_from(amount).unwrap_or(i64::MAX);
        Self(amount, amount)
    }

    fn union(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

#[derive(Clone, Copy)]
struct GaugeRange {
    allocatable: Extremes,
    requested: Extremes,
    assumed: Extremes,
}

impl GaugeRange {
    fn emptiest(&self, held: Extremes) -> Gauge {
        Gauge { allocatable: self.allocatable.1, requested: held.0.into() }
    }

    fn fullest(&self, held: Extremes) -> Gauge {
        Gauge { allocatable: self.allocatable.0, requested: held.1.into() }
    }

    fn shares_in_use(&self, request: i64) -> (f64, f64) {
        (share_in_use(self.emptiest(self.requested), request), share_in_use(self.fullest(self.requested), request))
    }
}

/// Between which amounts the CPU and the memory of some nodes lie.
#[derive(Clone, Copy)]
pub(crate) struct LoadRange([GaugeRange; 2]);

impl LoadRange {
    pub(crate) fn of(load: &Load) -> Self {
        Self([&Resource::Cpu, &Resource::Memory].map(|resource| GaugeRange {
            allocatable: Extremes::of(load.gauge(resource).allocatable.into()),
            requested: Extremes::of(load.gauge(resource).requested),
            assumed: Extremes::of(load.assumed_gauge(resource).requested),
        }))
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self([0, 1].map(|at| GaugeRange {
            allocatable: self.0[at].allocatable.union(other.0[at].allocatable),
            requested: self.0[at].requested.union(other.0[at].requested),
            assumed: self.0[at].assumed.union(other.0[at].assumed),
        }))
    }

    fn get(&self, resource: &Resource) -> Option<&GaugeRange> {
        match resource {
            Resource::Cpu => Some(&self.0[0]),
            Resource::Memory => Some(&self.0[1]),
            Resource::Pods | Resource::Other(_) => None,
        }
    }

    /// The lowest and the highest balance with so much more requested.
    fn balances(&self, cpu: i64, memory: i64) -> (i16, i16) {
        let (cpu, memory) = (self.0[0].shares_in_use(cpu), self.0[1].shares_in_use(memory));
        let (widest, narrowest) = ((cpu.1 - memory.0).max(memory.1 - cpu.0), (cpu.0 - memory.1).max(memory.0 - cpu.1));
        (balance_of(widest / 2.0), balance_of(narrowest.max(0.0) / 2.0))
    }
}

pub(crate) struct ResourceTotal {
    appraiser: Appraiser,
    checks_fit: bool,
    fit_weight: i64,
    balanced_weight: i64,
}

impl ResourceTotal {
    pub(crate) fn new(profile: &Profile, requests: &Requests, features: Features) -> Self {
        Self {
            appraiser: Appraiser::new(profile, requests, features),
            checks_fit: profile.filter.contains(&Plugin::NodeResourcesFit),
            fit_weight: profile.weight(Plugin::NodeResourcesFit),
            balanced_weight: profile.weight(Plugin::NodeResourcesBalancedAllocation),
        }
    }

    /// `None` if the pod does not fit.
    #[inline]
    pub(crate) fn on(&self, load: &Load) -> Option<i64> {
        let appraiser = &self.appraiser;
        (!self.checks_fit || appraiser.demand.fits(load)).then(|| {
            self.fit_weight * appraiser.fit_score(load) + self.balanced_weight * appraiser.balanced_score(load)
        })
    }

    /// Whether the pod must fit, and is scored by CPU and memory in one of the two usual ways.
    pub(crate) fn has_bounds(&self) -> bool {
        let Appraiser { strategy, fit, balanced, .. } = &self.appraiser;
        self.checks_fit
            && self.fit_weight.min(self.balanced_weight) >= 0
            && !matches!(strategy, ScoringStrategy::RequestedToCapacityRatio(_))
            && cpu_and_memory(fit).is_some()
            && (balanced.is_empty() || cpu_and_memory(balanced).is_some())
    }

    /// No node in the range has a higher total, if [`Self::has_bounds`]. `None` if the pod fits none of them.
    ///
    /// It applies a node's own formulas to the extremes. Rounding keeps order, so the bound needs no margin, and for
    /// nodes that are alike it is their total.
    pub(crate) fn at_most(&self, range: &LoadRange) -> Option<i64> {
        let appraiser = &self.appraiser;
        let lacks = |(resource, amount): &(Resource, i64)| {
            range.get(resource).is_some_and(|gauges| gauges.emptiest(gauges.requested).free() < i128::from(*amount))
        };
        if appraiser.demand.needs.iter().any(lacks) {
            return None;
        }
        // A node is not scored by a resource that it has none of.
        if range.0.iter().any(|gauges| gauges.allocatable.0 <= 0) {
            return Some((self.fit_weight + self.balanced_weight) * MAX_SCORE);
        }
        let fit = appraiser.fit_score_of(|resource| match (range.get(resource), &appraiser.strategy) {
            (Some(gauges), ScoringStrategy::MostAllocated) => gauges.fullest(gauges.assumed),
            (Some(gauges), _) => gauges.emptiest(gauges.assumed),
            (None, _) => Gauge::default(),
        });
        let balanced = cpu_and_memory(&appraiser.balanced).map_or(0, |(cpu, memory)| {
            let (_, with_pod) = range.balances(cpu.request, memory.request);
            if appraiser.rates_change_of_balance {
                change_of_balance(with_pod, range.balances(0, 0).0)
            } else {
                with_pod
            }
        });
        Some(self.fit_weight * fit + self.balanced_weight * i64::from(balanced))
    }
}
