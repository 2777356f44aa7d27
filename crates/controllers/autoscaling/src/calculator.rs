//! The replicas that one metric asks for. Values are in thousandths, and targets are above zero.
//!
//! The rules are those of `pkg/controller/podautoscaler/replica_calculator.go`.

use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use jiff::Timestamp;
use model::{Name, Phase, Pod, Readiness};

use crate::Options;

const NO_PODS: &str = "no pods returned by selector while calculating replica count";

/// By the pod's name.
pub(crate) type Samples = HashMap<Name, Sample>;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) value: i64,
    /// For CPU, which a starting pod uses much of: when the sample's window began, in seconds since the Unix epoch.
    pub(crate) cpu_since: Option<f64>,
}

/// What each pod should use.
#[derive(Clone, Copy)]
pub(crate) enum PodTarget<'a> {
    Average(i64),
    /// A percentage of what the container requests or, if that is empty, the pod.
    Utilization {
        percent: i32,
        resource: &'a str,
        container: &'a str,
    },
}

/// The sums over some pods.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pods: i128,
    usage: i128,
    requests: i128,
}

impl Totals {
    pub(crate) fn average(&self) -> i64 {
        (self.usage / self.pods.max(1)).try_into().unwrap_or(i64::MAX)
    }

    pub(crate) fn utilization(&self) -> i32 {
        (self.usage * 100 / self.requests.max(1)).try_into().unwrap_or(i32::MAX)
    }

    fn add(&mut self, usage: i64, request: i64) {
        *self = self.and(Self { pods: 1, usage: usage.into(), requests: request.into() });
    }

    fn and(self, more: Self) -> Self {
        Self { pods: self.pods + more.pods, usage: self.usage + more.usage, requests: self.requests + more.requests }
    }
}

impl PodTarget<'_> {
    fn request(&self, pod: &Pod) -> Result<i64, String> {
        let Self::Utilization { resource, container, .. } = *self else { return Ok(0) };
        let part = pod.autoscaled().ok_or_else(|| format!("the requests of Pod {} cannot be read", pod.meta.name))?;
        part.requests.of(resource, container).map_err(|container| match container {
            Some(name) => format!("missing request for {resource} in container {name} of Pod {}", pod.meta.name),
            None => format!("missing pod-level request for {resource} in Pod {}", pod.meta.name),
        })
    }

    /// What a pod without a sample is taken to use when the others ask for fewer replicas.
    fn busy(&self, request: i64) -> i64 {
        match *self {
            Self::Average(target) => target,
            Self::Utilization { percent, .. } => request.saturating_mul(percent.max(100).into()) / 100,
        }
    }

    fn ratio(&self, totals: Totals) -> f64 {
        match *self {
            Self::Average(target) => totals.average() as f64 / target as f64,
            Self::Utilization { percent, .. } => f64::from(totals.utilization()) / f64::from(percent),
        }
    }
}

pub(crate) struct Calculator<'a> {
    pub(crate) pods: &'a [Arc<Pod>],
    /// The scale's `spec.replicas` and `status.replicas`.
    pub(crate) replicas: i32,
    pub(crate) status_replicas: i32,
    /// The ratios of usage to target that change nothing.
    pub(crate) tolerated: RangeInclusive<f64>,
    pub(crate) options: &'a Options,
    pub(crate) now: Timestamp,
}

impl Calculator<'_> {
    /// For a metric of each pod. Also returns the totals of the pods whose samples count.
    pub(crate) fn per_pod(&self, samples: &Samples, target: PodTarget<'_>) -> Result<(i32, Totals), String> {
        if self.pods.is_empty() {
            return Err(NO_PODS.into());
        }
        let [mut sampled, mut unready, mut missing] = [Totals::default(); 3];
        for pod in self.pods.iter().filter(|pod| !pod.meta.deleting && !pod.lifecycle().failed) {
            let request = target.request(pod)?;
            match samples.get(&pod.meta.name) {
                _ if !pod.finished && pod.lifecycle().phase == Phase::Pending => unready.add(0, request),
                None => missing.add(target.busy(request), request),
                Some(sample) if sample.cpu_since.is_some_and(|it| self.is_starting(pod, it)) => unready.add(0, request),
                Some(sample) => sampled.add(sample.value, request),
            }
        }
        if sampled.pods == 0 {
            return Err("did not receive metrics for targeted pods (pods might be unready)".into());
        }
        if sampled.requests == 0 && matches!(target, PodTarget::Utilization { .. }) {
            return Err("the pods that have metrics request nothing".into());
        }

        // The other pods are taken to use what damps the change.
        let measured = target.ratio(sampled);
        let all = match measured {
            _ if measured > 1.0 => sampled.and(unready).and(Totals { usage: 0, ..missing }),
            _ if measured < 1.0 => sampled.and(missing),
            _ => sampled,
        };
        let ratio = target.ratio(all);
        let replicas = match round_up(ratio * all.pods as f64) {
            _ if self.tolerated.contains(&ratio) || (measured > 1.0) != (ratio > 1.0) => self.replicas,
            replicas if all.pods == sampled.pods => replicas,
            replicas if ratio > 1.0 => replicas.max(self.replicas),
            replicas => replicas.min(self.replicas),
        };
        Ok((replicas, sampled))
    }

    /// For one value, which should be `target`.
    pub(crate) fn value(&self, usage: i64, target: i64) -> Result<i32, String> {
        let ratio = usage as f64 / target as f64;
        if self.replicas == 0 {
            return Ok(round_up(ratio));
        } else if self.tolerated.contains(&ratio) {
            return Ok(self.replicas);
        } else if self.pods.is_empty() {
            return Err(NO_PODS.into());
        }
        let lifecycles = self.pods.iter().map(|pod| pod.lifecycle());
        let ready = lifecycles.filter(|it| it.phase == Phase::Running && it.ready_since.is_some()).count();
        let replicas = round_up(ratio * ready as f64);
        // An overload that makes pods unready must not take replicas away.
        Ok(if ratio > 1.0 && ready < self.pods.len() { replicas.max(self.replicas) } else { replicas })
    }

    /// For one value, which should be `target` for each replica. Also returns what it is for each.
    pub(crate) fn average_value(&self, usage: i64, target: i64) -> (i32, i64) {
        let ratio = usage as f64 / (target as f64 * f64::from(self.status_replicas));
        let is_tolerated = self.tolerated.contains(&ratio);
        let replicas = if is_tolerated { self.status_replicas } else { round_up(usage as f64 / target as f64) };
        // Without replicas, it is what the first would get.
        (replicas, (usage as f64 / f64::from(self.status_replicas.max(1))).ceil() as i64)
    }

    /// Whether a CPU sample may show the pod's start, and not its load.
    fn is_starting(&self, pod: &Pod, sampled_since: f64) -> bool {
        let (changed, is_unready) = match (pod.lifecycle().ready_since, pod.autoscaled().and_then(|it| it.unready)) {
            (Some(since), _) | (_, Some(Readiness::Unknown { since })) => (since as f64, false),
            (_, Some(Readiness::False { since })) => (since as f64, true),
            (None, None) => return true,
        };
        let Some(started) = pod.start_time.map(f64::from) else { return true };
        if started + self.options.cpu_initialization_period.as_secs_f64() > self.now.as_duration().as_secs_f64() {
            is_unready || sampled_since < changed
        } else {
            is_unready && started + self.options.initial_readiness_delay.as_secs_f64() > changed
        }
    }
}

/// The conversion saturates.
fn round_up(replicas: f64) -> i32 {
    replicas.ceil() as i32
}
