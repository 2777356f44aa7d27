//! The Job part of a pod: its index, and how it ended. Only a Job's pods have it.

use crate::{
    DecodeError, Encoding, Job, Shared, Text,
    wire::{self, Str, StringMap, Time, messages},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobPod {
    pub index: Option<i32>,
    /// How often its index had failed before, and how often a failure policy had ignored that.
    pub index_failures: i32,
    pub ignored_index_failures: i32,
    /// Of all its containers together.
    pub restarts: i32,
    /// As the server has it, for a write that must not be made in another.
    pub phase: Text,
    /// In seconds since the Unix epoch. Zero until it has ended or is terminating.
    pub ended: i64,
    pub failure: Shared<PodFailure>,
}

/// What a failure policy judges. It is empty unless the pod has failed or is terminating.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodFailure {
    /// Those that are not zero, by container. Init containers come last.
    pub exit_codes: Vec<(Text, i32)>,
    /// The type and status of each.
    pub conditions: Vec<(Text, Text)>,
}

messages! {
    struct Pod {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: super::lifecycle::Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Metadata {
        #[prost(message, optional, tag = "8")] creation_timestamp: Option<Time>,
        #[prost(message, optional, tag = "9")] deletion_timestamp: Option<Time>,
        #[prost(int64, tag = "10")] deletion_grace_period_seconds: i64,
        #[prost(btree_map = "string, string", tag = "12")] #[serde(deserialize_with = "wire::nullable")] annotations: StringMap,
    }

    struct Status {
        #[prost(string, tag = "1")] phase: Str,
        #[prost(message, repeated, tag = "2")] conditions: Vec<super::lifecycle::Condition>,
        #[prost(message, repeated, tag = "8")] container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = "10")] init_container_statuses: Vec<ContainerStatus>,
    }

    struct ContainerStatus {
        #[prost(string, tag = "1")] name: Str,
        #[prost(message, required, tag = "2")] state: ContainerState,
        #[prost(int32, tag = "5")] restart_count: i32,
    }

    struct ContainerState {
        #[prost(message, optional, tag = "3")] terminated: Option<Terminated>,
    }

    struct Terminated {
        #[prost(int32, tag = "1")] exit_code: i32,
        #[prost(message, optional, tag = "6")] finished_at: Option<Time>,
    }
}

impl super::Pod {
    pub fn is_tracked_by_job(&self) -> bool {
        self.meta.has_finalizer(Job::TRACKING_FINALIZER)
    }
}

impl JobPod {
    pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";
    pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
    pub const IGNORED_INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

    pub fn has_succeeded(&self) -> bool {
        self.phase == "Succeeded"
    }

    pub fn earlier_attempts(&self) -> u32 {
        self.index_failures.unsigned_abs().saturating_add(self.ignored_index_failures.unsigned_abs())
    }

    pub(super) fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Self, DecodeError> {
        let pod: &Pod = &wire::decode(encoding, bytes)?;
        let Pod { metadata, status, .. } = pod;
        let number = |key: &str| metadata.annotations.get(key)?.parse().ok().filter(|number: &i32| *number >= 0);
        let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let exit_code = |it: &ContainerStatus| Some((Text::from(&it.name), it.state.terminated.as_ref()?.exit_code));
        let failure = || PodFailure {
            exit_codes: containers().filter_map(exit_code).filter(|(_, code)| *code != 0).collect(),
            conditions: status.conditions.iter().map(|it| ((&it.kind).into(), (&it.status).into())).collect(),
        };
        let is_over = super::has_ended(&status.phase) || metadata.deletion_timestamp.is_some();
        Ok(Self {
            index: number(Self::INDEX),
            index_failures: number(Self::INDEX_FAILURES).unwrap_or(0),
            ignored_index_failures: number(Self::IGNORED_INDEX_FAILURES).unwrap_or(0),
            restarts: containers().fold(0, |sum: i32, container| sum.saturating_add(container.restart_count)),
            phase: (&status.phase).into(),
            ended: if is_over { end_time(pod).unwrap_or(0) } else { 0 },
            failure: if is_over && status.phase != "Succeeded" { failure().into() } else { Shared::default() },
        })
    }
}

/// The best that the pod tells, as in `pkg/controller/job/backoff_utils.go`.
fn end_time(Pod { metadata, spec, status }: &Pod) -> Option<i64> {
    let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.seconds).filter(|seconds| *seconds != 0);
    let sidecars = spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
    let sidecars: std::collections::BTreeSet<_> = sidecars.map(|container| &container.name).collect();
    let of_sidecars = status.init_container_statuses.iter().filter(|status| sidecars.contains(&status.name));
    let containers = status.container_statuses.iter().chain(of_sidecars);
    let ends: Option<Vec<_>> = containers.map(|it| seconds(&it.state.terminated.as_ref()?.finished_at)).collect();
    let unready = status.conditions.iter().find(|it| it.kind == "Ready" && it.status == "False");
    ends.and_then(|ends| ends.into_iter().max())
        .or_else(|| seconds(&unready?.last_transition_time))
        .or_else(|| Some(seconds(&metadata.deletion_timestamp)?.saturating_sub(metadata.deletion_grace_period_seconds)))
        .or_else(|| seconds(&metadata.creation_timestamp))
}
