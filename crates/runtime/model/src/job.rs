//! The Job record. Every reader learns how a Job ended, and only its controller what it asks for.

mod spec;
mod status;

use std::sync::LazyLock;

use prost::Message;
use serde::Deserialize;

pub use self::spec::{JobSpec, PodFailureRule};
pub use self::status::{JobCondition, JobStatus};
use crate::{
    DecodeError, Decoded, Encoding, Format, Kind, Lossless, Meta, Metadata, Owner, Parts, PodTemplate, Record,
    Resource, Selector, Shared, Time, WireTemplate,
    wire::{self, LabelSelector, ObjectMeta, Str, messages},
};

const BUILT_IN_CONTROLLER: &str = "kubernetes.io/job-controller";

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub meta: Meta,
    pub ttl_seconds_after_finished: Option<i32>,
    /// `spec.managedBy` names another controller.
    pub is_managed_elsewhere: bool,
    pub finish: Option<JobFinish>,
    /// Part of [`Parts::WORKLOAD`]. A Job that has finished or is managed elsewhere has none.
    pub run: Option<Box<JobRun>>,
}

/// Times are in seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobFinish {
    /// The condition is `Complete`, not `Failed`.
    pub is_complete: bool,
    /// Of that condition.
    pub time: Option<i64>,
    pub start_time: Option<i64>,
    pub completion_time: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobRun {
    pub metadata: Metadata,
    pub spec: JobSpec,
    pub selector: Shared<Selector>,
    pub template: PodTemplate,
    pub status: Lossless<JobStatus>,
}

messages! {
    struct Summary {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: SummarySpec,
        #[prost(message, required, tag = "3")] status: SummaryStatus,
    }

    struct SummarySpec {
        #[prost(int32, optional, tag = "8")] ttl_seconds_after_finished: Option<i32>,
        #[prost(string, tag = "15")] managed_by: Str,
    }

    struct SummaryStatus {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "wire::nullable")] conditions: Vec<SummaryCondition>,
        #[prost(message, optional, tag = "2")] start_time: Option<Time>,
        #[prost(message, optional, tag = "3")] completion_time: Option<Time>,
    }

    struct SummaryCondition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: Str,
        #[prost(string, tag = "2")] status: Str,
        #[prost(message, optional, tag = "4")] last_transition_time: Option<Time>,
    }

    struct WithPods {
        #[prost(message, required, tag = "2")] spec: PodsSpec,
    }

    struct PodsSpec {
        #[prost(message, optional, tag = "4")] selector: Option<LabelSelector>,
        #[prost(message, required, tag = "6")] template: WireTemplate,
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct WithCounts {
    #[prost(message, required, tag = "2")]
    spec: JobSpec,
    #[prost(message, required, tag = "3")]
    status: Lossless<JobStatus>,
}

impl Job {
    /// Keeps a pod until its Job has counted it.
    pub const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
}

impl Record for Job {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Summary { metadata, spec, status } = wire::decode(encoding, bytes)?;
        let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.seconds).filter(|seconds| *seconds != 0);
        let finishes = |it: &&SummaryCondition| matches!(&*it.kind, "Complete" | "Failed") && it.status == "True";
        Ok(metadata.decoded(Self {
            meta: Meta::from(&metadata),
            ttl_seconds_after_finished: spec.ttl_seconds_after_finished,
            is_managed_elsewhere: !matches!(&*spec.managed_by, "" | BUILT_IN_CONTROLLER),
            finish: status.conditions.iter().find(finishes).map(|condition| JobFinish {
                is_complete: condition.kind == "Complete",
                time: seconds(&condition.last_transition_time),
                start_time: seconds(&status.start_time),
                completion_time: seconds(&status.completion_time),
            }),
            run: None,
        }))
    }

    fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let mut decoded = Self::decode(encoding, bytes)?;
        let job = &mut decoded.record;
        if parts.contains(Parts::WORKLOAD) && job.finish.is_none() && !job.is_managed_elsewhere {
            let WithPods { spec: PodsSpec { selector, template } } = wire::decode(encoding, bytes)?;
            let WithCounts { spec, status } = wire::decode(encoding, bytes)?;
            job.run = Some(Box::new(JobRun {
                metadata: Metadata::of_object(encoding, bytes)?,
                selector: Selector::from_wire(selector.as_ref())?.into(),
                template: PodTemplate::from_wire(encoding, template)?,
                spec,
                status,
            }));
        }
        Ok(decoded)
    }

    fn differs_in(&self, other: &Self, parts: Parts) -> bool {
        fn view(job: &Job, parts: Parts) -> impl PartialEq {
            let Job { meta, ttl_seconds_after_finished, is_managed_elsewhere, finish, run } = job;
            let run = parts.contains(Parts::WORKLOAD).then_some(run);
            (meta, ttl_seconds_after_finished, is_managed_elsewhere, finish, run)
        }
        view(self, parts) != view(other, parts)
    }
}

impl Kind for Job {
    const RESOURCE: Resource = Resource { group: "batch", version: "v1", plural: "jobs" };
}

impl Owner for Job {
    const API_VERSION: &'static str = "batch/v1";
    const KIND: &'static str = "Job";
    const FINALIZER: Option<&'static str> = Some(Self::TRACKING_FINALIZER);

    fn selector(&self) -> &Shared<Selector> {
        static NOTHING: LazyLock<Shared<Selector>> = LazyLock::new(|| Selector::Nothing.into());
        self.run.as_ref().map_or(&NOTHING, |run| &run.selector)
    }
}
