//! When a Job expires.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use model::Job;

#[derive(Debug, PartialEq)]
pub(super) enum Expiry {
    /// It is running, has no TTL or is being deleted already.
    None,
    /// It has finished, but does not say when.
    Undated,
    In(Duration),
    Reached,
}

pub(super) fn expiry(job: &Job, now: Timestamp) -> Expiry {
    if job.ttl_seconds_after_finished.is_none() || job.finish.is_none() || job.meta.deleting {
        return Expiry::None;
    }
    match remaining(job, now) {
        None => Expiry::Undated,
        Some(remaining) if remaining.is_positive() => Expiry::In(remaining.unsigned_abs()),
        Some(_) => Expiry::Reached,
    }
}

/// Negative once the Job has expired.
pub(super) fn remaining(job: &Job, now: Timestamp) -> Option<SignedDuration> {
    let expires = job.finish?.time?.saturating_add(job.ttl_seconds_after_finished?.into());
    Some(SignedDuration::from_secs(expires).saturating_sub(now.as_duration()))
}

#[cfg(test)]
mod tests {
    use model::{Encoding, Record};
    use serde_json::{Value, json};

    use super::*;

    const NOON: &str = "2030-01-01T12:00:00Z";

    fn expiry_at_noon(metadata: Value, ttl: Option<i32>, conditions: &[(&str, &str, Option<&str>)]) -> Expiry {
        let condition = |(kind, status, time): &_| json!({"type": kind, "status": status, "lastTransitionTime": time});
        let status = json!({"conditions": Value::from_iter(conditions.iter().map(condition))});
        let job = json!({"metadata": metadata, "spec": {"ttlSecondsAfterFinished": ttl}, "status": status});
        expiry(&Job::decode(Encoding::Json, job.to_string().as_bytes()).unwrap().record, NOON.parse().unwrap())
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
