//! The part of a pod that says that it is about to be deleted. Few pods have it.

use model::{Encoding, Extension, Metadata, Pod, Time};
use prost::Message;
use serde::Deserialize;

/// A `DisruptionTarget` condition that announces a deletion which has not begun.
#[derive(Debug, PartialEq)]
pub(crate) struct DisruptionTarget {
    /// In seconds since the Unix epoch.
    pub(crate) since: i64,
    /// These two are the pod's.
    pub(crate) generation: i64,
    pub(crate) resource_version: String,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Object {
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Status {
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    kind: String,
    #[prost(string, tag = "2")]
    status: String,
    #[prost(message, optional, tag = "4")]
    last_transition_time: Option<Time>,
    #[prost(string, tag = "5")]
    reason: String,
}

impl DisruptionTarget {
    pub(crate) fn of(pod: &Pod) -> Option<&Self> {
        pod.extensions.get()
    }
}

impl Extension for DisruptionTarget {
    type Of = Pod;

    fn decode(pod: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        if pod.meta.deleting || pod.finished {
            return None;
        }
        let Object { status } = model::decode(encoding, bytes).ok()?;
        let condition = status.conditions.into_iter().find(|condition| condition.kind == "DisruptionTarget");
        // The kubelet may take any time to end a pod, so its condition is never stale.
        let condition = condition.filter(|it| it.status == "True" && it.reason != "TerminationByKubelet")?;
        let (since, metadata) =
            (condition.last_transition_time.unwrap_or_default().seconds, Metadata::of_object(encoding, bytes).ok()?);
        Some(Self { since, generation: metadata.generation, resource_version: metadata.resource_version() })
    }
}
