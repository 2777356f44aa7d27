use super::{
    LabelSelector, NodeSelector, NodeSelectorTerm, ObjectMeta, Present, ResourceList, Str, StringMap, Time, messages,
    nullable,
};
use crate::storage::wire::Volume;

messages! {
    struct Pod {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: PodSpec,
        #[prost(message, required, tag = "3")] status: PodStatus,
    }

    /// What every reader gets, and the least that tells whose concern an unreadable pod is.
    struct BarePod {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: BarePodSpec,
        #[prost(message, required, tag = "3")] status: BarePodStatus,
    }

    struct BarePodStatus {
        #[prost(string, tag = "1")] phase: Str,
    }

    struct BarePodSpec {
        #[prost(string, tag = "10")] node_name: Str,
        #[prost(string, tag = "19")] scheduler_name: Str,
    }

    struct PodSpec {
        #[prost(message, repeated, tag = "1")] volumes: Vec<Volume>,
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")] containers: Vec<Container>,
        #[prost(btree_map = "string, string", tag = "7")] node_selector: StringMap,
        #[prost(string, tag = "10")] node_name: Str,
        #[prost(bool, tag = "11")] host_network: bool,
        #[prost(message, required, tag = "18")] affinity: Affinity,
        #[prost(string, tag = "19")] scheduler_name: Str,
        #[prost(message, repeated, tag = "20")] init_containers: Vec<Container>,
        #[prost(message, repeated, tag = "22")] tolerations: Vec<Toleration>,
        #[prost(int32, tag = "25")] priority: i32,
        #[prost(string, tag = "31")] preemption_policy: Str,
        #[prost(btree_map = "string, message", tag = "32")] overhead: ResourceList,
        #[prost(message, repeated, tag = "33")] topology_spread_constraints: Vec<SpreadConstraint>,
        #[prost(bool, optional, tag = "37")] host_users: Option<bool>,
        #[prost(message, repeated, tag = "38")] scheduling_gates: Vec<SchedulingGate>,
        #[prost(message, repeated, tag = "39")] resource_claims: Vec<PodClaim>,
        #[prost(message, required, tag = "40")] resources: ResourceRequirements,
        #[prost(message, optional, tag = "42")] workload_ref: Option<Present>,
        #[prost(message, optional, tag = "43")] scheduling_group: Option<Present>,
    }

    struct Container {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, tag = "2")] image: Str,
        #[prost(message, repeated, tag = "6")] ports: Vec<ContainerPort>,
        #[prost(message, required, tag = "8")] resources: ResourceRequirements,
        #[prost(message, repeated, tag = "9")] volume_mounts: Vec<VolumeMount>,
        #[prost(string, tag = "24")] restart_policy: Str,
        #[prost(message, repeated, tag = "25")] restart_policy_rules: Vec<RestartRule>,
    }

    struct VolumeMount {
        #[prost(string, repeated, tag = "8")] bind_mount_options: Vec<Str>,
    }

    struct RestartRule {
        #[prost(string, tag = "1")] action: Str,
    }

    struct ContainerPort {
        #[prost(int32, tag = "2")] host_port: i32,
        #[prost(string, tag = "4")] protocol: Str,
        #[prost(string, tag = "5")] #[serde(rename = "hostIP")] host_ip: Str,
    }

    struct ResourceRequirements {
        #[prost(btree_map = "string, message", tag = "2")] requests: ResourceList,
    }

    struct Toleration {
        #[prost(string, tag = "1")] key: Str,
        #[prost(string, tag = "2")] operator: Str,
        #[prost(string, tag = "3")] value: Str,
        #[prost(string, tag = "4")] effect: Str,
    }

    struct Affinity {
        #[prost(message, required, tag = "1")] node_affinity: NodeAffinity,
        #[prost(message, required, tag = "2")] pod_affinity: PodAffinity,
        #[prost(message, required, tag = "3")] pod_anti_affinity: PodAffinity,
    }

    struct NodeAffinity {
        #[prost(message, optional, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<PreferredNodeTerm>,
    }

    struct PreferredNodeTerm {
        #[prost(int32, tag = "1")] weight: i32,
        #[prost(message, required, tag = "2")] preference: NodeSelectorTerm,
    }

    struct PodAffinity {
        #[prost(message, repeated, tag = "1")]
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<AffinityTerm>,
        #[prost(message, repeated, tag = "2")]
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        preferred: Vec<WeightedTerm>,
    }

    struct AffinityTerm {
        #[prost(message, optional, tag = "1")] label_selector: Option<LabelSelector>,
        #[prost(string, repeated, tag = "2")] namespaces: Vec<Str>,
        #[prost(string, tag = "3")] topology_key: Str,
        #[prost(message, optional, tag = "4")] namespace_selector: Option<LabelSelector>,
    }

    struct WeightedTerm {
        #[prost(int32, tag = "1")] weight: i32,
        #[prost(message, required, tag = "2")] pod_affinity_term: AffinityTerm,
    }

    struct SpreadConstraint {
        #[prost(int32, tag = "1")] max_skew: i32,
        #[prost(string, tag = "2")] topology_key: Str,
        #[prost(string, tag = "3")] when_unsatisfiable: Str,
        #[prost(message, optional, tag = "4")] label_selector: Option<LabelSelector>,
        #[prost(int32, optional, tag = "5")] min_domains: Option<i32>,
        #[prost(string, tag = "6")] node_affinity_policy: Str,
        #[prost(string, tag = "7")] node_taints_policy: Str,
        #[prost(string, repeated, tag = "8")] match_label_keys: Vec<Str>,
    }

    struct SchedulingGate {
        #[prost(string, tag = "1")] name: Str,
    }

    struct PodClaim {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, optional, tag = "3")] resource_claim_name: Option<Str>,
    }

    struct PodStatus {
        #[prost(string, tag = "1")] phase: Str,
        #[prost(message, repeated, tag = "2")] conditions: Vec<PodCondition>,
        #[prost(message, optional, tag = "7")] start_time: Option<Time>,
        #[prost(message, repeated, tag = "8")] container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = "10")] init_container_statuses: Vec<ContainerStatus>,
        #[prost(string, tag = "11")] nominated_node_name: Str,
        #[prost(message, repeated, tag = "13")] ephemeral_container_statuses: Vec<ContainerStatus>,
        #[prost(message, repeated, tag = "15")] resource_claim_statuses: Vec<PodClaimStatus>,
        #[prost(btree_map = "string, message", tag = "19")] allocated_resources: ResourceList,
        #[prost(message, optional, tag = "20")] resources: Option<ResourceRequirements>,
    }

    struct PodCondition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: Str,
        #[prost(string, tag = "2")] status: Str,
        #[prost(string, tag = "5")] reason: Str,
        #[prost(string, tag = "6")] message: Str,
        #[prost(int64, tag = "7")] observed_generation: i64,
    }

    struct ContainerStatus {
        #[prost(string, tag = "1")] name: Str,
        #[prost(message, required, tag = "2")] state: ContainerState,
        #[prost(btree_map = "string, message", tag = "10")] allocated_resources: ResourceList,
        #[prost(message, optional, tag = "11")] resources: Option<ResourceRequirements>,
    }

    struct ContainerState {
        #[prost(message, optional, tag = "1")] waiting: Option<Present>,
        #[prost(message, optional, tag = "3")] terminated: Option<Present>,
    }

    struct PodClaimStatus {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, optional, tag = "2")] resource_claim_name: Option<Str>,
    }
}

impl Container {
    /// Whether this init container keeps running beside the others.
    pub(crate) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodStatus {
    pub(crate) fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
