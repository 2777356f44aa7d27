//! What the controller's rules make of one autoscaler, for `explain`. The metrics are those that its status reports.

use std::sync::Arc;

use features::Features;
use jiff::Timestamp;
use model::{Name, Pod};

pub use crate::record::Autoscaler;
use crate::{
    Options,
    calculator::Calculator,
    history::History,
    quantity,
    record::{Amount, Metric, Source},
    status::ABLE_TO_SCALE,
};

/// The target's `spec.replicas` and `status.replicas`.
#[derive(Clone, Copy)]
pub struct Scale {
    pub replicas: i32,
    pub status_replicas: i32,
}

pub struct Inspection {
    /// Someone else has scaled the target to zero.
    pub is_paused: bool,
    /// One for each entry of `spec.metrics`.
    pub metrics: Vec<Reading>,
    /// The most that a metric asks for, if the controller can act on that.
    pub recommended: Option<i32>,
    pub desired: Option<i32>,
    /// The reason and message for a bound or policy that keeps the two apart.
    pub limit: Option<(&'static str, String)>,
}

#[derive(Default)]
pub struct Reading {
    pub name: String,
    pub target: String,
    pub current: Option<String>,
    pub replicas: Option<i32>,
    /// It is off its target, but by too little to count.
    pub is_tolerated: bool,
    /// For a utilization, the resource and the container whose request it is a share of. An empty one means all.
    pub requests: Option<(Name, Name)>,
    pub error: Option<String>,
}

/// Without `pods`, every replica is taken to be ready.
pub fn inspect(
    autoscaler: &Autoscaler,
    Scale { replicas, status_replicas }: Scale,
    pods: Option<&[Arc<Pod>]>,
    options: &Options,
    features: Features,
    now: Timestamp,
) -> Inspection {
    let Autoscaler { spec, status, .. } = autoscaler;
    let tolerated = spec.tolerated(options.tolerance);
    let calculator = Calculator { pods: pods.unwrap_or_default(), replicas, status_replicas, tolerated, options, now };
    let read = |metric: &Metric| {
        let mut reported = status.current_metrics.iter().filter_map(|it| Some((it, &source(it)?.amount)));
        let current = reported.find(|(it, amount)| metric.with_current(amount) == **it).map(|(_, amount)| amount);
        reading(metric, current, &calculator, pods.is_some())
    };
    let metrics = Vec::from_iter(spec.metrics.iter().map(read));
    let is_paused = autoscaler.is_paused(replicas, features);
    let is_whole = metrics.iter().all(|metric| metric.replicas.is_some());
    let highest = metrics.iter().filter_map(|metric| metric.replicas).max();
    let recommended = highest.filter(|highest| !is_paused && (is_whole || *highest >= replicas));

    let bounded = replicas.max(spec.min_replicas.unwrap_or(1)).min(spec.max_replicas);
    let wanted = if bounded == replicas || is_paused { recommended } else { Some(replicas) };
    let mut history = History::default();
    status.last_rescale().into_iter().for_each(|rescale| history.note_rescale(rescale));
    let step = wanted.map(|wanted| history.step(spec, bounded, wanted, options.downscale_stabilization, now));
    let (desired, limit) = step.map(|step| (step.replicas, step.limited)).unzip();
    // Only the controller remembers its earlier recommendations.
    let is_stabilized = status.reason(ABLE_TO_SCALE).is_some_and(|reason| reason.ends_with("Stabilized"));
    let desired = desired.map(|desired| if is_stabilized { status.desired_replicas } else { desired });
    let limit = limit.flatten().map(|cause| (cause.reason, cause.message));
    Inspection { is_paused, metrics, recommended, desired, limit }
}

fn source(Metric { resource, container_resource, pods, object, external, .. }: &Metric) -> Option<&Source> {
    [resource, container_resource, pods, object, external].into_iter().find_map(Option::as_deref)
}

fn reading(metric: &Metric, current: Option<&Amount>, calculator: &Calculator<'_>, has_pods: bool) -> Reading {
    let Some(Source { name, container, metric: custom, amount: target, .. }) = source(metric) else {
        return Reading { error: Some(format!("unknown metric source type {:?}", metric.kind)), ..Reading::default() };
    };
    let is_average = target.average_value.is_some() && !(metric.kind == "Object" && target.kind == "Value");
    let is_utilization = !is_average && custom.is_none();
    let written = |amount: &Amount| match (is_average, is_utilization) {
        (true, _) => amount.average_value.as_ref().map(Name::to_string),
        (_, true) => amount.average_utilization.map(|percent| format!("{percent}%")),
        _ => amount.value.as_ref().map(Name::to_string),
    };
    let (current, target) = (current.and_then(written), written(target).unwrap_or_default());
    let millis = |text: &str| quantity::parse(text.trim_end_matches('%')).ok();
    let amounts = current.as_deref().and_then(millis).zip(millis(&target).filter(|target| *target > 0));
    // These are shared among the replicas, and the others are measured over the ready pods.
    let is_shared = is_average && matches!(&*metric.kind, "Object" | "External");
    let outcome = amounts.map(|(current, target)| match has_pods && !is_shared {
        true => calculator.value(current, target),
        false => {
            Ok(calculator.average_value(current.saturating_mul(calculator.status_replicas.max(1).into()), target).0)
        }
    });
    let is_near = |(current, target): (i64, i64)| calculator.tolerated.contains(&(current as f64 / target as f64));
    Reading {
        name: match custom {
            Some(custom) => custom.name.to_string(),
            None if container.is_empty() => name.to_string(),
            None => format!("{name} of container {container}"),
        },
        target,
        current,
        replicas: outcome.clone().and_then(Result::ok),
        is_tolerated: amounts.is_some_and(|amounts| amounts.0 != amounts.1 && is_near(amounts)),
        requests: is_utilization.then(|| (name.clone(), container.clone())),
        error: outcome.and_then(Result::err),
    }
}
