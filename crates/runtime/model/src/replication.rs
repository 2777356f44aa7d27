//! The workload part of a ReplicaSet or a ReplicationController. The two have the same fields.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{DecodeError, Encoding, Labels, LastTag, Lossless, Metadata, PodTemplate, Time, WireTemplate, wire};

#[derive(Clone, Debug, PartialEq)]
pub struct Replication {
    pub metadata: Metadata,
    pub labels: Labels,
    pub replicas: i32,
    pub min_ready_seconds: i32,
    pub template: PodTemplate,
    pub status: Lossless<ReplicationStatus>,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicationStatus {
    #[prost(int32, tag = "1")]
    pub replicas: i32,
    #[prost(int32, tag = "2")]
    pub fully_labeled_replicas: i32,
    #[prost(int64, tag = "3")]
    pub observed_generation: i64,
    #[prost(int32, tag = "4")]
    pub ready_replicas: i32,
    #[prost(int32, tag = "5")]
    pub available_replicas: i32,
    #[prost(message, repeated, tag = "6")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Lossless<ReplicationCondition>>,
    /// Only a ReplicaSet has it.
    #[prost(int32, optional, tag = "7")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminating_replicas: Option<i32>,
}

impl LastTag for ReplicationStatus {
    const LAST_TAG: u32 = 7;
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicationCondition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(message, optional, tag = "3")]
    pub last_transition_time: Option<Time>,
    #[prost(string, tag = "4")]
    pub reason: String,
    #[prost(string, tag = "5")]
    pub message: String,
}

impl LastTag for ReplicationCondition {
    const LAST_TAG: u32 = 5;
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: wire::ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Lossless<ReplicationStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[prost(int32, optional, tag = "1")]
    replicas: Option<i32>,
    #[prost(message, required, tag = "3")]
    template: WireTemplate,
    #[prost(int32, tag = "4")]
    min_ready_seconds: i32,
}

impl Replication {
    pub(crate) fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Self, DecodeError> {
        let Object { metadata, spec, status } = wire::decode(encoding, bytes)?;
        Ok(Self {
            metadata: Metadata::of_object(encoding, bytes)?,
            labels: Labels::from(&metadata.labels),
            replicas: spec.replicas.unwrap_or(1),
            min_ready_seconds: spec.min_ready_seconds,
            template: PodTemplate::from_wire(encoding, spec.template)?,
            status,
        })
    }
}
