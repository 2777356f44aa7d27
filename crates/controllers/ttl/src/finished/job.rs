//! A Job, reduced to when it expires.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource};
use serde::Deserialize;

#[derive(Debug, PartialEq)]
pub(super) struct Job {
    pub(super) meta: Meta,
    ttl_seconds: Option<i32>,
    finish: Option<Finish>,
}

#[derive(Debug, PartialEq)]
struct Finish {
    time: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Expiry {
    /// It is running, has no TTL or is being deleted already.
    None,
    /// It has finished, but does not say when.
    Undated,
    In(Duration),
    Reached,
}

impl Job {
    pub(super) fn expiry(&self, now: Timestamp) -> Expiry {
        if self.ttl_seconds.is_none() || self.finish.is_none() || self.meta.deleting {
            return Expiry::None;
        }
        match self.remaining(now) {
            None => Expiry::Undated,
            Some(remaining) if remaining.is_positive() => Expiry::In(remaining.unsigned_abs()),
            Some(_) => Expiry::Reached,
        }
    }

    /// Negative once the Job has expired.
    pub(super) fn remaining(&self, now: Timestamp) -> Option<SignedDuration> {
        Some(self.finish.as_ref()?.time?.duration_since(now) + SignedDuration::from_secs(self.ttl_seconds?.into()))
    }
}

/// The fields that matter. The pod template, which is most of a Job, is skipped.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    ttl_seconds_after_finished: Option<i32>,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
}

impl Record for Job {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(_: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Wire { metadata, spec, status } = serde_json::from_slice(bytes)?;
        let finishing = |c: &Condition| matches!(c.r#type.as_str(), "Complete" | "Failed") && c.status == "True";
        let finish = status.conditions.into_iter().flatten().find(finishing);
        let record = Self {
            meta: Meta::from(&metadata),
            ttl_seconds: spec.ttl_seconds_after_finished,
            finish: finish.map(|condition| Finish { time: condition.last_transition_time }),
        };
        Ok(Decoded { record, resource_version: metadata.resource_version.unwrap_or_default().into() })
    }
}

impl Kind for Job {
    const RESOURCE: Resource = Resource { group: "batch", version: "v1", plural: "jobs" };
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn expiry_at_noon(metadata: Value, ttl: Option<i32>, conditions: &[(&str, &str, Option<&str>)]) -> Expiry {
        let condition = |(kind, status, time): &_| json!({"type": kind, "status": status, "lastTransitionTime": time});
        let status = json!({"conditions": Value::from_iter(conditions.iter().map(condition))});
        let job = json!({"metadata": metadata, "spec": {"ttlSecondsAfterFinished": ttl}, "status": status});
        Job::decode(Encoding::Json, job.to_string().as_bytes()).unwrap().record.expiry(NOON.parse().unwrap())
    }

    #[test]
    fn a_job_expires_its_ttl_after_the_first_finishing_condition() {
        let conditions = [
            ("SuccessCriteriaMet", "True", Some("2030-01-01T11:00:00Z")),
            ("Complete", "False", Some("2030-01-01T11:00:00Z")),
            ("Failed", "True", Some("2030-01-01T11:59:00Z")),
            ("Complete", "True", Some(NOON)),
        ];
        assert_eq!(expiry_at_noon(json!({}), Some(60), &conditions), Expiry::Reached);
        assert_eq!(expiry_at_noon(json!({}), Some(61), &conditions), Expiry::In(Duration::from_secs(1)));
        assert_eq!(expiry_at_noon(json!({}), Some(0), &conditions[..2]), Expiry::None);
    }

    #[test]
    fn a_finish_in_the_future_is_waited_for() {
        let finished = |time| [("Complete", "True", Some(time))];
        let soon = expiry_at_noon(json!({}), Some(0), &finished("2030-01-01T12:00:05Z"));
        assert_eq!(soon, Expiry::In(Duration::from_secs(5)));
        assert!(matches!(expiry_at_noon(json!({}), Some(i32::MAX), &finished("9999-01-01T00:00:00Z")), Expiry::In(_)));
    }

    #[test]
    fn a_job_without_a_ttl_or_a_date_or_already_going_is_left() {
        let finished = [("Complete", "True", Some(NOON))];
        assert_eq!(expiry_at_noon(json!({}), None, &finished), Expiry::None);
        assert_eq!(expiry_at_noon(json!({"deletionTimestamp": NOON}), Some(0), &finished), Expiry::None);
        assert_eq!(expiry_at_noon(json!({}), Some(0), &[("Complete", "True", None)]), Expiry::Undated);
    }
}
