//! The workload part of a pod: what its owner counts, and chooses by when it scales down.

use jiff::Timestamp;

use crate::{
    DecodeError, Encoding,
    wire::{self, Str, StringMap, Time, messages},
};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Times are in seconds since the Unix epoch, and zero if they are not set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lifecycle {
    pub created: i64,
    pub phase: Phase,
    /// The pod has ended, and not in success.
    pub failed: bool,
    /// `None` unless the pod is ready.
    pub ready_since: Option<i64>,
    pub deletion_cost: i32,
    /// The most restarts of any container, and of any sidecar.
    pub restarts: [i32; 2],
}

/// Of a pod that has not ended, from the least use to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    #[default]
    Pending,
    Unknown,
    Running,
}

messages! {
    struct Pod {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Metadata {
        #[prost(message, optional, tag = "8")] creation_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "12")] #[serde(deserialize_with = "wire::nullable")] annotations: StringMap,
    }

    struct Spec {
        #[prost(message, repeated, tag = "20")] init_containers: Vec<InitContainer>,
    }

    struct InitContainer {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, tag = "24")] restart_policy: Str,
    }

    struct Status {
        #[prost(string, tag = "1")] phase: Str,
        #[prost(message, repeated, tag = "2")] conditions: Vec<Condition>,
        #[prost(message, repeated, tag = "8")] container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = "10")] init_container_statuses: Vec<ContainerStatus>,
    }

    struct Condition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: Str,
        #[prost(string, tag = "2")] status: Str,
        #[prost(message, optional, tag = "4")] last_transition_time: Option<Time>,
    }

    struct ContainerStatus {
        #[prost(string, tag = "1")] name: Str,
        #[prost(int32, tag = "5")] restart_count: i32,
    }
}

impl Lifecycle {
    /// When the pod has been ready for long enough. `None` if it is not ready, or has to wait and does not say since when.
    pub fn available_from(&self, min_ready_seconds: i32) -> Option<Timestamp> {
        match (self.ready_since?, min_ready_seconds) {
            (_, 0) => Some(Timestamp::MIN),
            (0, _) => None,
            (since, wait) => Timestamp::from_second(since.saturating_add(wait.into())).ok(),
        }
    }

    pub fn is_available(&self, min_ready_seconds: i32, now: Timestamp) -> bool {
        self.available_from(min_ready_seconds).is_some_and(|from| from <= now)
    }

    pub(super) fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Self, DecodeError> {
        let Pod { metadata, spec, status } = wire::decode(encoding, bytes)?;
        let seconds = |time: &Option<Time>| time.as_ref().map_or(0, |time| time.seconds);
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
        let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        let sidecars: std::collections::BTreeSet<_> = sidecars.map(|container| &container.name).collect();
        let of_sidecars = status.init_container_statuses.iter().filter(|status| sidecars.contains(&status.name));
        Ok(Self {
            created: seconds(&metadata.creation_timestamp),
            phase: match status.phase.as_str() {
                "Running" => Phase::Running,
                "Unknown" => Phase::Unknown,
                _ => Phase::Pending,
            },
            failed: status.phase == "Failed",
            ready_since: ready.filter(|ready| ready.status == "True").map(|ready| seconds(&ready.last_transition_time)),
            deletion_cost: metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
            restarts: [most_restarts(status.container_statuses.iter()), most_restarts(of_sidecars)],
        })
    }
}

fn most_restarts<'a>(statuses: impl Iterator<Item = &'a ContainerStatus>) -> i32 {
    statuses.map(|status| status.restart_count).max().unwrap_or(0)
}
