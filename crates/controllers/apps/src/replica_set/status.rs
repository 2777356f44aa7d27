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
    terminating: Option<usize>,
    failure: Option<&Error>,
    now: Timestamp,
) -> (ReplicationStatus, Requeue) {
    let count = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let is_fully_labeled = |pod: &&Arc<Pod>| set.template.labels.iter().all(|(k, v)| pod.labels.get(k) == Some(v));
    let ready = pods.iter().map(|pod| pod.lifecycle()).filter(|pod| pod.ready_since.is_some());
    let time_until = |at: Timestamp| Duration::try_from(at.duration_since(now)).unwrap_or_default();
    let waits: Vec<_> = ready.map(|pod| pod.available_from(set.min_ready_seconds).map(time_until)).collect();

    let mut conditions = set.status.conditions.clone();
    match failure {
        None => conditions.retain(|condition| condition.kind != REPLICA_FAILURE),
        Some(_) if conditions.iter().any(|condition| condition.kind == REPLICA_FAILURE) => {}
        Some(error) => {
            let (reason, context) = match count(pods.len()) < set.replicas {
                true => ("FailedCreate", ""),
                false => ("FailedDelete", "unable to delete pods: "),
            };
            conditions.push(
                ReplicationCondition {
                    kind: REPLICA_FAILURE.into(),
                    status: "True".into(),
                    last_transition_time: Some(Time { seconds: now.as_second() }),
                    reason: reason.into(),
                    message: format!("{context}{}", error.message()),
                }
                .into(),
            );
        }
    }
    let status = ReplicationStatus {
        replicas: count(pods.len()),
        fully_labeled_replicas: count(pods.iter().filter(is_fully_labeled).count()),
        observed_generation: set.metadata.generation,
        ready_replicas: count(waits.len()),
        available_replicas: count(waits.iter().filter(|wait| **wait == Some(Duration::ZERO)).count()),
        conditions,
        terminating_replicas: terminating.map(count),
    };
    let next = waits.into_iter().flatten().filter(|wait| !wait.is_zero()).min();
    (status, next.map_or(Requeue::OnChange, Requeue::After))
}
