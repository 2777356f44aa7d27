//! What is read of a pod to charge it.

use model::{Time, nullable};

use crate::quota::amount::ResourceList;

model::messages! {
    pub(super) struct WirePod {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    pub(super) struct Metadata {
        #[prost(message, optional, tag = "9")] deletion_timestamp: Option<Time>,
        #[prost(int64, optional, tag = "10")] deletion_grace_period_seconds: Option<i64>,
    }

    pub(super) struct Spec {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")] containers: Vec<Container>,
        #[prost(int64, optional, tag = "5")] active_deadline_seconds: Option<i64>,
        #[prost(message, required, tag = "18")] affinity: Affinity,
        #[prost(message, repeated, tag = "20")] init_containers: Vec<Container>,
        #[prost(string, tag = "24")] priority_class_name: String,
        #[prost(btree_map = "string, message", tag = "32")] overhead: ResourceList,
        #[prost(message, optional, tag = "40")] resources: Option<Resources>,
    }

    pub(super) struct Container {
        #[prost(string, tag = "1")] name: String,
        #[prost(message, required, tag = "8")] resources: Resources,
        #[prost(string, tag = "24")] restart_policy: String,
    }

    pub(super) struct Resources {
        #[prost(btree_map = "string, message", tag = "1")] limits: ResourceList,
        #[prost(btree_map = "string, message", tag = "2")] requests: ResourceList,
    }

    pub(super) struct Affinity {
        #[prost(message, required, tag = "2")] pod_affinity: Terms,
        #[prost(message, required, tag = "3")] pod_anti_affinity: Terms,
    }

    pub(super) struct Terms {
        #[prost(message, repeated, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<Term>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<WeightedTerm>,
    }

    pub(super) struct WeightedTerm {
        #[prost(message, required, tag = "2")] pod_affinity_term: Term,
    }

    pub(super) struct Term {
        #[prost(string, repeated, tag = "2")] namespaces: Vec<String>,
        #[prost(message, optional, tag = "4")] namespace_selector: Option<Present>,
    }

    pub(super) struct Present {}

    pub(super) struct Status {
        #[prost(message, repeated, tag = "2")] conditions: Vec<Condition>,
        #[prost(message, repeated, tag = "8")] container_statuses: Vec<ContainerStatus>,
        #[prost(string, tag = "9")] qos_class: String,
        #[prost(message, repeated, tag = "10")] init_container_statuses: Vec<ContainerStatus>,
    }

    pub(super) struct Condition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: String,
        #[prost(string, tag = "5")] reason: String,
    }

    pub(super) struct ContainerStatus {
        #[prost(string, tag = "1")] name: String,
        #[prost(btree_map = "string, message", tag = "10")] allocated_resources: ResourceList,
        #[prost(message, optional, tag = "11")] resources: Option<Resources>,
    }
}
