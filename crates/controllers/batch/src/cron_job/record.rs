//! The CronJob record, and the Jobs that are made from it.

use controller::ObjectRef;
use jiff::{Timestamp, tz::TimeZone};
use model::{
    DecodeError, Decoded, Encoded, Encoding, Format, Job, Kind, LastTag, Lossless, Meta, Metadata, NewMetadata, Owner,
    OwnerRef, Record, Resource, Shared, Time, verbatim,
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::attempt::{self, Attempt};

pub(super) const KIND: &str = "CronJob";
const API_VERSION: &str = "batch/v1";
const SCHEDULED_TIMESTAMP: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";

#[derive(Debug, PartialEq)]
pub struct CronJob {
    pub(super) meta: Meta,
    metadata: Metadata,
    pub(super) spec: Spec,
    pub(super) status: Lossless<Status>,
    pub(super) attempt: Option<Attempt>,
    /// The two halves of the template, which pass through undecoded.
    job_metadata: Shared<Vec<u8>>,
    job_spec: Shared<Vec<u8>>,
    encoding: Encoding,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Object {
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Lossless<Status>,
}

#[derive(PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[prost(string, tag = "1")]
    pub(super) schedule: String,
    #[prost(int64, optional, tag = "2")]
    pub(super) starting_deadline_seconds: Option<i64>,
    #[prost(string, tag = "3")]
    pub(super) concurrency_policy: String,
    #[prost(bool, tag = "4")]
    pub(super) suspend: bool,
    /// Moved out when the record is made.
    #[prost(message, required, tag = "5")]
    job_template: Template,
    #[prost(int32, optional, tag = "6")]
    pub(super) successful_jobs_history_limit: Option<i32>,
    #[prost(int32, optional, tag = "7")]
    pub(super) failed_jobs_history_limit: Option<i32>,
    #[prost(string, optional, tag = "8")]
    pub(super) time_zone: Option<String>,
}

#[derive(PartialEq, Message, Deserialize)]
#[serde(default)]
struct Template {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(with = "verbatim")]
    metadata: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(with = "verbatim")]
    spec: Vec<u8>,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    #[prost(message, repeated, tag = "1")]
    pub(super) active: Vec<Lossless<JobRef>>,
    #[prost(message, optional, tag = "4")]
    pub(super) last_schedule_time: Option<Time>,
    #[prost(message, optional, tag = "5")]
    pub(super) last_successful_time: Option<Time>,
}

impl LastTag for Status {
    const LAST_TAG: u32 = 5;
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct JobRef {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(string, tag = "3")]
    pub(super) name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
    #[prost(string, tag = "6")]
    resource_version: String,
}

impl LastTag for JobRef {
    const LAST_TAG: u32 = 6;
}

impl JobRef {
    pub(super) fn new(job: &Meta, resource_version: &str) -> Self {
        Self {
            kind: Job::KIND.into(),
            namespace: job.namespace.to_string(),
            name: job.name.to_string(),
            uid: job.uid.to_string(),
            api_version: Job::API_VERSION.into(),
            resource_version: resource_version.into(),
        }
    }

    pub(super) fn is(&self, job: &Meta) -> bool {
        job.uid == self.uid.as_str().into()
    }
}

impl CronJob {
    pub(super) fn subject(&self) -> ObjectRef {
        ObjectRef::new(API_VERSION, KIND, &self.meta)
    }

    /// The time after which, by this status, nothing has run.
    pub(super) fn last_run(&self, status: &Status) -> i64 {
        status.last_schedule_time.as_ref().map_or(self.metadata.created, |time| time.seconds)
    }

    /// A time up to this one is past its starting deadline.
    pub(super) fn too_late(&self, now: i64) -> i64 {
        self.spec.starting_deadline_seconds.map_or(i64::MIN, |seconds| now.saturating_sub(seconds))
    }

    pub(super) fn with_status(&self, status: &Status, attempt: Option<Attempt>) -> Encoded {
        let metadata = match attempt {
            Some(attempt) => self.metadata.with_annotation(attempt::ANNOTATION, &attempt.to_string()),
            None => self.metadata.without_annotation(attempt::ANNOTATION),
        };
        metadata.with_status([API_VERSION, KIND], &self.status.with(status))
    }

    pub(super) fn differs_only_in_attempt(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.metadata.generation, it.meta.deleting);
        self.attempt != other.attempt && self.status == other.status && rest(self) == rest(other)
    }

    /// The server takes a name once, which is what stops a second run.
    pub(super) fn job_name(&self, scheduled: i64) -> String {
        format!("{}-{}", self.meta.name, scheduled / 60)
    }

    /// The minute that a Job's name stands for, if [`Self::job_name`] could have made it.
    pub(super) fn minute_of(&self, job: &Meta) -> Option<i64> {
        job.name.strip_prefix(self.meta.name.as_str())?.strip_prefix('-')?.parse().ok()
    }

    /// `zone` is the one in which the Job's annotation gives its time.
    pub(super) fn new_job(&self, scheduled: i64, zone: &TimeZone) -> Encoded {
        let NewMetadata { labels, mut annotations, .. } =
            model::decode_piece(self.encoding, &self.job_metadata).unwrap_or_default();
        let time = Timestamp::from_second(scheduled).unwrap_or_default();
        let offset = zone.to_offset(time);
        let time = if offset.is_zero() { time.to_string() } else { time.display_with_offset(offset).to_string() };
        annotations.insert(SCHEDULED_TIMESTAMP.into(), time);

        let Meta { name, uid, .. } = self.meta.clone();
        let (api_version, kind) = (API_VERSION.into(), KIND.into());
        let owner = OwnerRef { api_version, kind, name, uid, controller: true, block_owner_deletion: true };
        let (name, owner_references) = (self.job_name(scheduled), vec![(&owner).into()]);
        let metadata = NewMetadata { name, labels, annotations, owner_references, ..NewMetadata::default() };
        metadata.with_spec([Job::API_VERSION, Job::KIND], self.encoding, self.job_spec.to_vec())
    }
}

impl Record for CronJob {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let Object { mut spec, status } = model::decode(encoding, bytes)?;
        let template = std::mem::take(&mut spec.job_template);
        let (job_metadata, job_spec) = (template.metadata.into(), template.spec.into());
        let metadata = Metadata::of_object(encoding, bytes)?;
        let attempt = metadata.annotations().get(attempt::ANNOTATION).and_then(|text| Attempt::parse(text));
        Ok(Decoded {
            record: Self { meta, metadata, spec, status, attempt, job_metadata, job_spec, encoding },
            resource_version,
        })
    }
}

impl Kind for CronJob {
    const RESOURCE: Resource = Resource { group: "batch", version: "v1", plural: "cronjobs" };
}
