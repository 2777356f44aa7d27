//! The PodDisruptionBudget record.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::wire::{self, LabelSelector, ObjectMeta, Time, messages};
use crate::{
    DecodeError, Decoded, Encoding, Format, IntOrPercent, Kind, LastTag, Lossless, Meta, Metadata, Name, Parts, Pod,
    Record, Resource, Selector,
};

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub meta: Meta,
    pub selector: Selector,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    /// Pods whose eviction `disruptions_allowed` already accounts for, sorted.
    pub disrupted_pods: Vec<Name>,
    /// Part of [`Parts::WORKLOAD`].
    pub terms: Option<Box<BudgetTerms>>,
}

/// What a budget's controller reads and writes.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetTerms {
    pub metadata: Metadata,
    pub min_available: Option<IntOrPercent>,
    pub max_unavailable: Option<IntOrPercent>,
    pub status: Lossless<BudgetStatus>,
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    #[prost(int64, tag = "1")]
    pub observed_generation: i64,
    /// When the eviction of each was allowed.
    #[prost(btree_map = "string, message", tag = "2")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub disrupted_pods: BTreeMap<String, Time>,
    #[prost(int32, tag = "3")]
    pub disruptions_allowed: i32,
    #[prost(int32, tag = "4")]
    pub current_healthy: i32,
    #[prost(int32, tag = "5")]
    pub desired_healthy: i32,
    #[prost(int32, tag = "6")]
    pub expected_pods: i32,
    #[prost(message, repeated, tag = "7")]
    pub conditions: Vec<Lossless<BudgetCondition>>,
}

impl LastTag for BudgetStatus {
    const LAST_TAG: u32 = 7;
}

#[derive(Clone, PartialEq, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetCondition {
    #[prost(string, tag = "1")]
    #[serde(rename = "type")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub status: String,
    #[prost(int64, tag = "3")]
    pub observed_generation: i64,
    #[prost(message, optional, tag = "4")]
    pub last_transition_time: Option<Time>,
    #[prost(string, tag = "5")]
    pub reason: String,
    #[prost(string, tag = "6")]
    pub message: String,
}

impl LastTag for BudgetCondition {
    const LAST_TAG: u32 = 6;
}

impl DisruptionBudget {
    /// Whether removing the pod would spend one of the allowed disruptions.
    pub fn is_spent_by(&self, pod: &Pod) -> bool {
        self.meta.namespace == pod.meta.namespace
            && self.selector.matches(&pod.labels)
            && self.disrupted_pods.binary_search(&pod.meta.name).is_err()
    }
}

messages! {
    struct Budget {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: BudgetSpec,
        #[prost(message, required, tag = "3")] status: Lossless<BudgetStatus>,
    }

    struct BudgetSpec {
        #[prost(message, optional, tag = "1")] min_available: Option<IntOrPercent>,
        #[prost(message, optional, tag = "2")] selector: Option<LabelSelector>,
        #[prost(message, optional, tag = "3")] max_unavailable: Option<IntOrPercent>,
    }
}

impl Record for DisruptionBudget {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        Self::decode_parts(encoding, bytes, Parts::DEFAULT)
    }

    fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let Budget { metadata, spec, status } = wire::decode(encoding, bytes)?;
        let BudgetSpec { min_available, selector, max_unavailable } = spec;
        let whole = parts.contains(Parts::WORKLOAD).then(|| Metadata::of_object(encoding, bytes)).transpose()?;
        Ok(metadata.decoded(Self {
            meta: Meta::from(&metadata),
            selector: Selector::from_wire(selector.as_ref())?,
            disruptions_allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy,
            disrupted_pods: status.disrupted_pods.keys().map(Name::new).collect(),
            terms: whole.map(|metadata| Box::new(BudgetTerms { metadata, min_available, max_unavailable, status })),
        }))
    }

    fn differs_in(&self, other: &Self, parts: Parts) -> bool {
        fn view(it: &DisruptionBudget) -> impl PartialEq {
            (&it.meta, &it.selector, it.disruptions_allowed, it.current_healthy, &it.disrupted_pods)
        }
        parts.contains(Parts::WORKLOAD) || view(self) != view(other)
    }
}

impl Kind for DisruptionBudget {
    const RESOURCE: Resource = Resource { group: "policy", version: "v1", plural: "poddisruptionbudgets" };
}
