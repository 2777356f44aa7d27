//! The PodDisruptionBudget record.

use std::collections::BTreeMap;

use crate::wire::{self, ObjectMeta, Str, Time, messages};
use crate::workload::BySelectorSpec;
use crate::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Name, Pod, Record, Resource, Selector};

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub meta: Meta,
    pub selector: Selector,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    /// Pods whose eviction `disruptions_allowed` already accounts for, sorted.
    pub disrupted_pods: Vec<Name>,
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
        #[prost(message, required, tag = "2")] spec: BySelectorSpec,
        #[prost(message, required, tag = "3")] status: BudgetStatus,
    }

    struct BudgetStatus {
        #[prost(btree_map = "string, message", tag = "2")] disrupted_pods: BTreeMap<Str, Time>,
        #[prost(int32, tag = "3")] disruptions_allowed: i32,
        #[prost(int32, tag = "4")] current_healthy: i32,
    }
}

impl Record for DisruptionBudget {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Budget { metadata, spec, status } = wire::decode(encoding, bytes)?;
        Ok(metadata.decoded(Self {
            meta: Meta::from(&metadata),
            selector: spec.parse()?,
            disruptions_allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy,
            disrupted_pods: status.disrupted_pods.keys().map(Name::new).collect(),
        }))
    }
}

impl Kind for DisruptionBudget {
    const RESOURCE: Resource = Resource { group: "policy", version: "v1", plural: "poddisruptionbudgets" };
}
