//! An autoscaler's recent recommendations and rescales, which damp and limit its next step.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    record::{Rules, Spec},
    status::Cause,
};

/// The longest `periodSeconds` that the server accepts.
const LONGEST_PERIOD: Duration = Duration::from_secs(1800);

#[derive(Default)]
pub(crate) struct History {
    /// Oldest first. A run of equal ones is kept as its last.
    recommendations: Vec<(Timestamp, i32)>,
    rescales: Vec<Rescale>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rescale {
    pub(crate) at: Timestamp,
    pub(crate) from: i32,
    pub(crate) to: i32,
    /// False after a lost reply, until the scale is read again.
    pub(crate) is_certain: bool,
}

/// The replicas to have, with what kept them from the recommendation.
pub(crate) struct Step {
    pub(crate) replicas: i32,
    pub(crate) stabilized: Option<Cause>,
    pub(crate) limited: Option<Cause>,
}

fn is_within(window: Duration, at: Timestamp, now: Timestamp) -> bool {
    now.duration_since(at).as_secs_f64() < window.as_secs_f64()
}

impl History {
    /// The first scale that is seen counts as a recommendation, so that a restart cannot skip a window.
    pub(crate) fn note_scale(&mut self, replicas: i32, now: Timestamp) {
        if self.recommendations.is_empty() {
            self.recommendations.push((now, replicas));
        }
        self.rescales.retain(|rescale| rescale.is_certain || rescale.from != replicas);
        self.rescales.iter_mut().for_each(|rescale| rescale.is_certain = true);
    }

    /// One that is heard of twice, from its write and from the status, counts once.
    pub(crate) fn note_rescale(&mut self, new: Rescale) {
        self.rescales.retain(|old| is_within(LONGEST_PERIOD, old.at, new.at));
        let identity = |rescale: &Rescale| (rescale.at.as_second(), rescale.from, rescale.to);
        if !self.rescales.iter().any(|old| identity(old) == identity(&new)) {
            self.rescales.push(new);
        }
    }

    pub(crate) fn forget_recommendations(&mut self) {
        self.recommendations.clear();
    }

    /// Notes what the metrics recommend. `current` is within the spec's bounds.
    pub(crate) fn step(
        &mut self,
        spec: &Spec,
        current: i32,
        recommended: i32,
        default_down_window: Duration,
        now: Timestamp,
    ) -> Step {
        let behavior = spec.behavior.as_deref();
        let window = |rules: &Rules| rules.stabilization_window_seconds.map(|it| Duration::from_secs(it.into()));
        let up_window = behavior.and_then(|it| window(&it.scale_up)).unwrap_or_default();
        let down_window = behavior.and_then(|it| window(&it.scale_down)).unwrap_or(default_down_window);
        let recent = |window| self.recommendations.iter().filter(move |it| is_within(window, it.0, now)).map(|it| it.1);
        let highest = recent(down_window).fold(recommended, i32::max);
        let lowest = recent(up_window).fold(recommended, i32::min);

        self.recommendations.retain(|(at, _)| is_within(up_window.max(down_window), *at, now));
        self.recommendations.pop_if(|(_, replicas)| *replicas == recommended);
        self.recommendations.push((now, recommended));

        let (stable, floor, ceiling) = match behavior {
            None => (highest, 0, current.saturating_mul(2).max(4)),
            Some(behavior) => (
                current.max(lowest).min(highest),
                current.saturating_sub(self.allowance(&behavior.scale_down, -1, current, now)),
                current.saturating_add(self.allowance(&behavior.scale_up, 1, current, now)),
            ),
        };
        let (replicas, limited) = limit(spec, stable, floor, ceiling);
        let stabilized = (stable != recommended).then(|| {
            let (reason, were, extreme) = match stable > recommended {
                true => ("ScaleDownStabilized", "higher", "highest"),
                false => ("ScaleUpStabilized", "lower", "lowest"),
            };
            let message = format!(
                "recent recommendations were {were} than current one, applying the {extreme} recent recommendation"
            );
            Cause::new(reason, message)
        });
        Step { replicas, stabilized, limited }
    }

    /// By how many replicas the policies let the scale move now. `direction` is 1 or -1.
    fn allowance(&self, rules: &Rules, direction: i32, current: i32, now: Timestamp) -> i32 {
        let (direction, current) = (f64::from(direction), f64::from(current));
        let allowances = rules.policies.iter().map(|policy| {
            let period = Duration::from_secs(policy.period_seconds.into());
            let rescales = self.rescales.iter().filter(|rescale| is_within(period, rescale.at, now));
            let start = current - rescales.map(|it| f64::from(it.to) - f64::from(it.from)).sum::<f64>();
            let change = direction * f64::from(policy.value);
            let limit = if policy.kind == "Percent" { start * (1.0 + change / 100.0) } else { start + change };
            // Rounding outwards lets a small percentage move one replica.
            (direction * (limit - current)).ceil().max(0.0) as i32
        });
        match &*rules.select_policy {
            "Disabled" => 0,
            "Min" => allowances.min().unwrap_or(i32::MAX),
            _ => allowances.max().unwrap_or(i32::MAX),
        }
    }
}

/// Keeps the replicas within the spec's bounds, and within those that the rate sets.
fn limit(spec: &Spec, replicas: i32, floor: i32, ceiling: i32) -> (i32, Option<Cause>) {
    let (min, max) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
    let (replicas, reason, count_is) = match replicas {
        _ if replicas > ceiling && ceiling < max => {
            (ceiling, "ScaleUpLimit", "increasing faster than the maximum scale rate")
        }
        _ if replicas > max => (max, "TooManyReplicas", "more than the maximum replica count"),
        _ if replicas < floor && floor > min => {
            (floor, "ScaleDownLimit", "decreasing faster than the maximum scale rate")
        }
        _ if replicas < min => (min, "TooFewReplicas", "less than the minimum replica count"),
        _ => return (replicas, None),
    };
    (replicas, Some(Cause::new(reason, format!("the desired replica count is {count_is}"))))
}
