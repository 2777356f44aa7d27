//! NodeResourcesFit and NodeResourcesBalancedAllocation.

mod appraisal;
mod total;

use features::{Feature, Features};
use model::{Requests, Resources, Text};
use smallvec::SmallVec;

pub(crate) use self::appraisal::Appraisal;
pub(crate) use self::total::{LoadRange, ResourceTotal};
use super::MAX_SCORE;
use crate::cluster::{Cluster, Gauge, Load, NodeSet, Resource};
use crate::rejection::{Reason, Rejection};
use crate::sieve::Refusals;
use crate::{FitArgs, Plugin, Profile, ScoringStrategy};

/// What a pod needs free on a node.
#[derive(Clone)]
pub(crate) struct Demand {
    needs: SmallVec<[(Resource, i64); 3]>,
    /// On a node whose allocatable lacks one of these, DynamicResources judges it instead.
    from_devices: Vec<Text>,
}

/// For each part of a [`Demand`], how much of it pods added to or taken off a node would change.
pub(crate) type Extra = SmallVec<[i128; 3]>;

fn is_ignored(args: &FitArgs, name: &Text) -> bool {
    name.split_once('/').is_some_and(|(group, _)| {
        !name.contains("kubernetes.io/")
            && (args.ignored_resources.contains(name)
                || args.ignored_resource_groups.iter().any(|other| other == group))
    })
}

impl Demand {
    pub(crate) fn new(args: &FitArgs, requests: &Resources) -> Self {
        let mut needs = SmallVec::new();
        needs.extend([(Resource::Pods, 1), (Resource::Cpu, requests.cpu), (Resource::Memory, requests.memory)]);
        needs.retain(|(_, amount): &mut (_, i64)| *amount > 0);
        let other = requests.other.iter().filter(|(name, _)| !is_ignored(args, name));
        needs.extend(other.map(|(name, amount)| (Resource::Other(name.clone()), *amount)));
        Self { needs, from_devices: Vec::new() }
    }

    pub(crate) fn with_devices<'a>(self, resources: impl Iterator<Item = &'a Text>) -> Self {
        Self { from_devices: resources.cloned().collect(), ..self }
    }

    pub(crate) fn counts_on_devices(&self) -> bool {
        !self.from_devices.is_empty()
    }

    #[inline]
    fn is_left_to_devices(&self, resource: &Resource, load: &Load) -> bool {
        matches!(resource, Resource::Other(name) if self.from_devices.contains(name))
            && load.gauge(resource).allocatable == 0
    }

    #[inline]
    fn finds(&self, resource: &Resource, amount: i128, load: &Load) -> bool {
        amount <= load.gauge(resource).free() || self.is_left_to_devices(resource, load)
    }

    pub(crate) fn no_extra(&self) -> Extra {
        self.needs.iter().map(|_| 0).collect()
    }

    pub(crate) fn account(&self, extra: &mut Extra, other: &Requests, count: i64) {
        for ((resource, _), extra) in self.needs.iter().zip(extra) {
            *extra += i128::from(resource.amount_in(&other.real) * count);
        }
    }

    #[inline]
    pub(crate) fn fits(&self, load: &Load) -> bool {
        self.needs.iter().all(|(resource, amount)| self.finds(resource, i128::from(*amount), load))
    }

    pub(crate) fn fits_with(&self, load: &Load, extra: &Extra) -> bool {
        let mut parts = self.needs.iter().zip(extra);
        parts.all(|((resource, amount), extra)| self.finds(resource, i128::from(*amount) + extra, load))
    }

    pub(crate) fn check(&self, load: &Load, extra: &Extra) -> Result<(), Rejection> {
        let mut rejection =
            Rejection { by: Plugin::NodeResourcesFit.into(), unresolvable: false, reasons: SmallVec::new() };
        for ((resource, amount), extra) in self.needs.iter().zip(extra) {
            if !self.finds(resource, i128::from(*amount) + extra, load) {
                rejection.unresolvable |= *resource != Resource::Pods && *amount > load.gauge(resource).allocatable;
                rejection.reasons.push(lack_of(resource));
            }
        }
        if rejection.reasons.is_empty() { Ok(()) } else { Err(rejection) }
    }

    /// Keeps the nodes that have room. Unlike other filters, it counts every reason that it has against a node, and not
    /// just the first. No node may be irregular.
    pub(crate) fn refuse(&self, cluster: &Cluster, nodes: &mut NodeSet, refusals: &mut Refusals) {
        let (judged, mut big_enough) = (nodes.clone(), nodes.clone());
        for (resource, amount) in &self.needs {
            let mut with_room = judged.clone();
            cluster.keep_with_free(resource, *amount, &mut with_room);
            if self.counts_on_devices() {
                with_room.extend(judged.ones().filter(|&id| self.is_left_to_devices(resource, cluster.load(id))));
            }
            nodes.intersect_with(&with_room);
            let short = &judged ^ &with_room;
            refusals.add(&short, Rejection::resolvable(Plugin::NodeResourcesFit, lack_of(resource)));
            if *resource != Resource::Pods && !short.is_clear() {
                let mut could_hold = short;
                cluster.keep_with_allocatable(resource, *amount, &mut could_hold);
                big_enough.intersect_with(&(&could_hold | &with_room));
            }
        }
        refusals.resolvable.difference_with(&(&judged ^ &big_enough));
    }
}

fn lack_of(resource: &Resource) -> Reason {
    match resource {
        Resource::Pods => Reason::TooManyPods,
        Resource::Cpu => Reason::InsufficientCpu,
        Resource::Memory => Reason::InsufficientMemory,
        Resource::Other(name) => Reason::Insufficient(name.clone()),
    }
}

struct Scored {
    resource: Resource,
    request: i64,
    weight: i64,
}

fn scored<'a>(resources: impl Iterator<Item = (&'a Text, i64)>, requests: &Resources) -> Vec<Scored> {
    let counted = |(name, weight): (&Text, i64)| {
        let resource = Resource::named(name);
        let request = resource.amount_in(requests);
        let always = matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage");
        (always || request > 0).then_some(Scored { resource, request, weight })
    };
    resources.filter_map(counted).collect()
}

fn cpu_and_memory(scored: &[Scored]) -> Option<(&Scored, &Scored)> {
    match scored {
        [cpu, memory] | [memory, cpu] if (&cpu.resource, &memory.resource) == (&Resource::Cpu, &Resource::Memory) => {
            Some((cpu, memory))
        }
        _ => None,
    }
}

/// `part` as a whole percentage of `whole`, for `0 <= part <= whole`.
#[inline]
fn percent(part: i64, whole: i64) -> i64 {
    match part.checked_mul(MAX_SCORE) {
        Some(scaled) => scaled / whole,
        None => (i128::from(part) * i128::from(MAX_SCORE) / i128::from(whole)) as i64,
    }
}

pub(super) fn interpolate(shape: &[(i64, i64)], utilization: i64) -> i64 {
    let after = shape.partition_point(|(x, _)| *x < utilization);
    match (after.checked_sub(1).map(|before| shape[before]), shape.get(after)) {
        (Some((x0, y0)), Some((x1, y1))) => 10 * y0 + 10 * (y1 - y0) * (utilization - x0) / (x1 - x0),
        (Some((_, y)), None) | (None, Some(&(_, y))) => 10 * y,
        (None, None) => 0,
    }
}

/// With `request` added, up to all there is.
#[inline]
fn in_use(gauge: Gauge, request: i64) -> i64 {
    (gauge.requested + i128::from(request)).min(gauge.allocatable.into()) as i64
}

#[inline]
fn share_in_use(gauge: Gauge, request: i64) -> f64 {
    in_use(gauge, request) as f64 / gauge.allocatable as f64
}

#[inline]
fn balance_of(deviation: f64) -> i16 {
    ((1.0 - deviation) * MAX_SCORE as f64) as i16
}

/// Puts no change in balance at 75. A balance is never under 50, so the result is from 50 to 100.
#[inline]
fn change_of_balance(with_pod: i16, without: i16) -> i16 {
    50 + (50 + with_pod - without) / 2
}

/// Both plugins, set up for one pod's requests.
pub(crate) struct Appraiser {
    demand: Demand,
    strategy: ScoringStrategy,
    fit: Vec<Scored>,
    balanced: Vec<Scored>,
    rates_change_of_balance: bool,
}

impl Appraiser {
    pub(crate) fn new(profile: &Profile, requests: &Requests, features: Features) -> Self {
        let mut balanced = scored(profile.balanced_resources.iter().map(|name| (name, 1)), &requests.real);
        if balanced.iter().all(|scored| scored.request == 0) {
            balanced.clear();
        }
        Self {
            demand: Demand::new(&profile.fit, &requests.real),
            strategy: profile.fit.strategy.clone(),
            fit: scored(profile.fit.resources.iter().map(|(name, weight)| (name, *weight)), &requests.scored),
            balanced,
            rates_change_of_balance: features.has(Feature::BalancedAllocationRatesChange),
        }
    }

    #[inline]
    pub(crate) fn fit_score(&self, load: &Load) -> i64 {
        self.fit_score_of(|resource| load.assumed_gauge(resource))
    }

    #[inline]
    fn fit_score_of(&self, gauge_of: impl Fn(&Resource) -> Gauge) -> i64 {
        let (mut sum, mut weights) = (0, 0);
        for Scored { resource, request, weight } in &self.fit {
            let gauge = gauge_of(resource);
            if gauge.allocatable == 0 {
                continue;
            }
            let used = in_use(gauge, *request);
            let score = match &self.strategy {
                ScoringStrategy::LeastAllocated => percent(gauge.allocatable - used, gauge.allocatable),
                ScoringStrategy::MostAllocated => percent(used, gauge.allocatable),
                ScoringStrategy::RequestedToCapacityRatio(shape) => {
                    match interpolate(shape, percent(used, gauge.allocatable)) {
                        0 => continue,
                        score => score,
                    }
                }
            };
            sum += score * weight;
            weights += weight;
        }
        match self.strategy {
            _ if weights == 0 => 0,
            ScoringStrategy::RequestedToCapacityRatio(_) => (sum as f64 / weights as f64).round() as i64,
            _ => sum / weights,
        }
    }

    #[inline]
    pub(crate) fn balanced_score(&self, load: &Load) -> i64 {
        if self.balanced.is_empty() {
            return 0;
        }
        let with_pod = self.balance(load, true);
        i64::from(match self.rates_change_of_balance {
            true => change_of_balance(with_pod, self.balance(load, false)),
            false => with_pod,
        })
    }

    #[inline]
    fn balance(&self, load: &Load, with_pod: bool) -> i16 {
        let mut fractions = SmallVec::<[f64; 4]>::new();
        for Scored { resource, request, .. } in &self.balanced {
            let gauge = load.gauge(resource);
            if gauge.allocatable != 0 {
                fractions.push(share_in_use(gauge, if with_pod { *request } else { 0 }));
            }
        }
        let deviation = match fractions[..] {
            [] | [_] => 0.0,
            [first, second] => ((first - second) / 2.0).abs(),
            _ => {
                let count = fractions.len() as f64;
                let mean = fractions.iter().sum::<f64>() / count;
                (fractions.iter().map(|fraction| (fraction - mean) * (fraction - mean)).sum::<f64>() / count).sqrt()
            }
        };
        balance_of(deviation)
    }
}
