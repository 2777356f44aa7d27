//! The Deployment record.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    DecodeError, Decoded, Encoded, Encoding, Format, IntOrPercent, Kind, LastTag, Lossless, Meta, Metadata,
    NewMetadata, Owner, Parts, PodTemplate, Record, Resource, Selector, Shared, StringMap, Time, WireTemplate,
    encoded::{merged, verbatim},
    wire,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub meta: Meta,
    pub selector: Shared<Selector>,
    pub replicas: i32,
    /// Part of [`Parts::WORKLOAD`].
    pub rollout: Option<Box<Rollout>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub metadata: Metadata,
    pub template: PodTemplate,
    /// `None` is the `Recreate` strategy.
    pub rolling_update: Option<RollingUpdate>,
    pub min_ready_seconds: i32,
    pub paused: bool,
    /// These two are `None` if there is no limit.
    pub revision_history_limit: Option<i32>,
    pub progress_deadline_seconds: Option<i32>,
    pub status: Lossless<DeploymentStatus>,
    selector: Box<[u8]>,
}

#[derive(Clone, PartialEq, Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    #[prost(message, required, tag = "1")]
    pub max_unavailable: IntOrPercent,
    #[prost(message, required, tag = "2")]
    pub max_surge: IntOrPercent,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentStatus {
    #[prost(int64, tag = "1")]
    pub observed_generation: i64,
    #[prost(int32, tag = "2")]
    pub replicas: i32,
    #[prost(int32, tag = "3")]
    pub updated_replicas: i32,
    #[prost(int32, tag = "4")]
    pub available_replicas: i32,
    #[prost(int32, tag = "5")]
    pub unavailable_replicas: i32,
    #[prost(message, repeated, tag = "6")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Lossless<DeploymentCondition>>,
    #[prost(int32, tag = "7")]
    pub ready_replicas: i32,
    #[prost(int32, optional, tag = "8")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_count: Option<i32>,
    #[prost(int32, optional, tag = "9")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating_replicas: Option<i32>,
}

impl LastTag for DeploymentStatus {
    const LAST_TAG: u32 = 9;
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeploymentCondition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(string, tag = "4")]
    pub reason: String,
    #[prost(string, tag = "5")]
    pub message: String,
    #[prost(message, optional, tag = "6")]
    pub last_update_time: Option<Time>,
    #[prost(message, optional, tag = "7")]
    pub last_transition_time: Option<Time>,
}

impl LastTag for DeploymentCondition {
    const LAST_TAG: u32 = 7;
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: wire::ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Lossless<DeploymentStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(int32, optional, tag = "1")]
    replicas: Option<i32>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(with = "verbatim")]
    selector: Vec<u8>,
    #[prost(message, required, tag = "3")]
    template: WireTemplate,
    #[prost(message, required, tag = "4")]
    strategy: Strategy,
    #[prost(int32, tag = "5")]
    min_ready_seconds: i32,
    #[prost(int32, optional, tag = "6")]
    revision_history_limit: Option<i32>,
    #[prost(bool, tag = "7")]
    paused: bool,
    #[prost(int32, optional, tag = "9")]
    progress_deadline_seconds: Option<i32>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    kind: String,
    #[prost(message, required, tag = "2")]
    rolling_update: RollingUpdate,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ReplicaSetSpec {
    #[prost(int32, required, tag = "1")]
    replicas: i32,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(with = "verbatim")]
    selector: Vec<u8>,
    #[prost(message, required, tag = "3")]
    template: WireTemplate,
    #[prost(int32, tag = "4")]
    min_ready_seconds: i32,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct MatchLabels {
    #[prost(btree_map = "string, string", tag = "1")]
    match_labels: StringMap,
}

impl Rollout {
    /// A ReplicaSet of the template. It, its selector and its template all get `label`.
    pub fn replica_set(&self, mut metadata: NewMetadata, label: (&str, &str), replicas: i32) -> Encoded {
        let (encoding, label) = (self.template.encoding, (label.0.to_owned(), label.1.to_owned()));
        metadata.labels = self.template.labels.to_map().into_iter().chain([label.clone()]).collect();
        let spec = ReplicaSetSpec {
            replicas,
            selector: merged(encoding, &self.selector, &MatchLabels { match_labels: [label].into() }),
            template: PodTemplate { labels: (&metadata.labels).into(), ..self.template.clone() }.to_wire(),
            min_ready_seconds: self.min_ready_seconds,
        };
        metadata.with_spec(["apps/v1", "ReplicaSet"], encoding, merged(encoding, &[], &spec))
    }
}

impl Record for Deployment {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        Self::decode_parts(encoding, bytes, Parts::DEFAULT)
    }

    fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let Object { metadata, spec, mut status } = wire::decode(encoding, bytes)?;
        status.known.conditions.shrink_to_fit();
        let (selector, replicas) = (Selector::decode(encoding, &spec.selector)?.into(), spec.replicas.unwrap_or(1));
        let limit = |limit: Option<i32>| limit.filter(|limit| *limit != i32::MAX);
        let rollout = match parts.contains(Parts::WORKLOAD) {
            false => None,
            true => Some(Box::new(Rollout {
                metadata: Metadata::of_object(encoding, bytes)?,
                template: PodTemplate::from_wire(encoding, spec.template)?,
                rolling_update: (spec.strategy.kind != "Recreate").then_some(spec.strategy.rolling_update),
                min_ready_seconds: spec.min_ready_seconds,
                paused: spec.paused,
                revision_history_limit: limit(spec.revision_history_limit),
                progress_deadline_seconds: limit(spec.progress_deadline_seconds),
                status,
                selector: spec.selector.into(),
            })),
        };
        Ok(metadata.decoded(Self { meta: Meta::from(&metadata), selector, replicas, rollout }))
    }

    fn differs_in(&self, other: &Self, parts: Parts) -> bool {
        parts.contains(Parts::WORKLOAD) || self.meta != other.meta || self.replicas != other.replicas
    }
}

impl Kind for Deployment {
    const RESOURCE: Resource = Resource { group: "apps", version: "v1", plural: "deployments" };
}

impl Owner for Deployment {
    const API_VERSION: &'static str = "apps/v1";
    const KIND: &'static str = "Deployment";

    fn selector(&self) -> &Shared<Selector> {
        &self.selector
    }
}
