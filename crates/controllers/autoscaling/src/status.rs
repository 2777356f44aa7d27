//! An autoscaler's status and its conditions.

use jiff::Timestamp;
use model::{Name, Time, nullable};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{history::Rescale, record::Metric};

pub(crate) const ABLE_TO_SCALE: &str = "AbleToScale";
pub(crate) const SCALING_ACTIVE: &str = "ScalingActive";
pub(crate) const SCALING_LIMITED: &str = "ScalingLimited";
const SCALED_TO_ZERO: &str = "ScaledToZero";
pub(crate) const SUCCEEDED_RESCALE: &str = "SucceededRescale";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_scale_time: Option<Time>,
    pub(crate) current_replicas: i32,
    pub(crate) desired_replicas: i32,
    /// One for each metric of the spec. That of a metric which failed is empty.
    #[serde(deserialize_with = "nullable")]
    pub(crate) current_metrics: Vec<Metric>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) conditions: Vec<Condition>,
    /// Each condition that is set gets it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    kind: Name,
    status: Name,
    last_transition_time: Option<Time>,
    reason: Name,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    observed_generation: Option<i64>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Why a condition has its status.
#[derive(Debug)]
pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Cause {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl Status {
    pub(crate) fn reason(&self, kind: &str) -> Option<&str> {
        self.conditions.iter().find(|condition| condition.kind == kind).map(|condition| &*condition.reason)
    }

    pub(crate) fn set(&mut self, kind: &str, holds: bool, Cause { reason, message }: Cause) {
        if self.reason(kind).is_none() {
            self.conditions.push(Condition { kind: kind.into(), ..Condition::default() });
        }
        if let Some(condition) = self.conditions.iter_mut().find(|condition| condition.kind == kind) {
            let status = if holds { "True" } else { "False" };
            (condition.status, condition.reason, condition.message) = (status.into(), reason.into(), message);
            condition.observed_generation = self.observed_generation;
        }
    }

    /// Whether no replicas are the autoscaler's doing, and not a user's way to pause it.
    pub(crate) fn is_scaled_to_zero(&self) -> bool {
        self.conditions.iter().any(|condition| condition.kind == SCALED_TO_ZERO && condition.status == "True")
    }

    pub(crate) fn set_scaled_to_zero(&mut self, holds: bool) {
        let cause = match holds {
            true => Cause::new(SCALED_TO_ZERO, "the HPA controller scaled the workload to zero"),
            false => Cause::new("NotScaledToZero", "the HPA controller did not scale the workload to zero"),
        };
        self.set(SCALED_TO_ZERO, holds, cause);
    }

    /// Dates the conditions whose status is not what it was in `old`.
    pub(crate) fn date_transitions(&mut self, old: &Self, now: Timestamp) {
        for new in &mut self.conditions {
            if !old.conditions.iter().any(|old| old.kind == new.kind && old.status == new.status) {
                new.last_transition_time = Some(Time { seconds: now.as_second() });
            }
        }
    }

    /// The rescale that this status reports. The status of the next sync no longer tells its size.
    pub(crate) fn last_rescale(&self) -> Option<Rescale> {
        let at = Timestamp::from_second(self.last_scale_time.as_ref()?.seconds).ok()?;
        let rescale = Rescale { at, from: self.current_replicas, to: self.desired_replicas, is_certain: true };
        (self.reason(ABLE_TO_SCALE) == Some(SUCCEEDED_RESCALE)).then_some(rescale)
    }
}
