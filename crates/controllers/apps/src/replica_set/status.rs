//! A ReplicaSet's status, as in `pkg/controller/replicaset/replica_set_utils.go`.

use std::{sync::Arc, time::Duration};

use controller::{Error, Requeue};
use jiff::Timestamp;
use model::{Pod, Replication, ReplicationCondition, ReplicationStatus, Time};

const REPLICA_FAILURE: &str = "ReplicaFailure";

/// Also says when the next pod becomes available, since that sends no event. `failure` is that of scaling.
pub(super) fn calculate(
    set: &Replication,
    pods: &[Arc<Pod>],
    failure: Option<&Error>,
    now: Timestamp,
) -> (ReplicationStatus, Requeue) {
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let is_fully_labeled = |pod: &&Arc<Pod>| set.template.labels.iter().all(|(k, v)| pod.labels.get(k) == Some(v));
    let ready = pods.iter().filter_map(|pod| pod.lifecycle().ready_since);
    let waits: Vec<_> = ready.map(|since| time_until_available(since, set.min_ready_seconds, now)).collect();

    let mut conditions = set.status.conditions.clone();
    match failure {
        None => conditions.retain(|condition| condition.kind != REPLICA_FAILURE),
        Some(_) if conditions.iter().any(|condition| condition.kind == REPLICA_FAILURE) => {}
        Some(error) => {
            let (reason, context) = match count(pods.len()) < set.replicas {
                true => ("FailedCreate", ""),
                false => ("FailedDelete", "unable to delete pods: "),
            };
            conditions.push(ReplicationCondition {
                kind: REPLICA_FAILURE.into(),
                status: "True".into(),
                last_transition_time: Some(Time { seconds: now.as_second() }),
                reason: reason.into(),
                message: format!("{context}{}", error.message()),
            });
        }
    }
    let status = ReplicationStatus {
        replicas: count(pods.len()),
        fully_labeled_replicas: count(pods.iter().filter(is_fully_labeled).count()),
        observed_generation: set.metadata.generation,
        ready_replicas: count(waits.len()),
        available_replicas: count(waits.iter().filter(|wait| **wait == Some(Duration::ZERO)).count()),
        conditions,
    };
    let next = waits.into_iter().flatten().filter(|wait| !wait.is_zero()).min();
    (status, next.map_or(Requeue::OnChange, Requeue::After))
}

/// `None` if it never will be, because its Ready condition has no time.
fn time_until_available(ready_since: i64, min_ready_seconds: i32, now: Timestamp) -> Option<Duration> {
    if min_ready_seconds == 0 {
        return Some(Duration::ZERO);
    }
    let available_at = Timestamp::from_second(ready_since.saturating_add(min_ready_seconds.into())).ok()?;
    (ready_since != 0).then(|| available_at.duration_since(now).try_into().unwrap_or_default())
}
