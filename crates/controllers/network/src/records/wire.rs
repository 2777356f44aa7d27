//! The API's messages, cut down to the fields that are read or written. Each has a protobuf and a JSON form.

use model::{StringMap, Time};

model::messages! {
    /// Any object, with its metadata undecoded.
    #[derive(serde::Serialize)]
    pub(super) struct Object {
        #[prost(bytes = "vec", tag = "1")] #[serde(with = "model::verbatim")] metadata: Vec<u8>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Metadata {
        #[prost(message, optional, tag = "8")] creation_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "11")] #[serde(deserialize_with = "model::nullable")] labels: StringMap,
        #[prost(btree_map = "string, string", tag = "12")] #[serde(deserialize_with = "model::nullable")] annotations: StringMap,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Reference {
        #[prost(string, tag = "1")] kind: String,
        #[prost(string, tag = "2")] namespace: String,
        #[prost(string, tag = "3")] name: String,
        #[prost(string, tag = "4")] uid: String,
        #[prost(string, tag = "5")] api_version: String,
        #[prost(string, tag = "7")] field_path: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Pod {
        #[prost(message, required, tag = "2")] spec: PodSpec,
        #[prost(message, required, tag = "3")] status: PodStatus,
    }

    #[derive(serde::Serialize)]
    pub(super) struct PodSpec {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "model::nullable")] containers: Vec<Container>,
        #[prost(string, tag = "16")] hostname: String,
        #[prost(string, tag = "17")] subdomain: String,
        #[prost(message, repeated, tag = "20")] init_containers: Vec<Container>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Container {
        #[prost(message, repeated, tag = "6")] ports: Vec<ContainerPort>,
        #[prost(string, tag = "24")] restart_policy: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct ContainerPort {
        #[prost(string, tag = "1")] name: String,
        #[prost(int32, tag = "3")] container_port: i32,
        #[prost(string, tag = "4")] protocol: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct PodStatus {
        #[prost(message, repeated, tag = "2")] conditions: Vec<PodCondition>,
        #[prost(message, repeated, tag = "12")] #[serde(rename = "podIPs")] pod_ips: Vec<PodIp>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct PodCondition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: String,
        #[prost(string, tag = "2")] status: String,
        #[prost(message, optional, tag = "4")] last_transition_time: Option<Time>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct PodIp {
        #[prost(string, tag = "1")] ip: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Service {
        #[prost(message, required, tag = "1")] metadata: Metadata,
        #[prost(message, required, tag = "2")] spec: ServiceSpec,
    }

    #[derive(serde::Serialize)]
    pub(super) struct ServiceSpec {
        #[prost(message, repeated, tag = "1")] ports: Vec<ServicePort>,
        #[prost(string, tag = "3")] #[serde(rename = "clusterIP")] cluster_ip: String,
        #[prost(string, tag = "4")] #[serde(rename = "type")] kind: String,
        #[prost(bool, tag = "13")] publish_not_ready_addresses: bool,
        #[prost(string, repeated, tag = "19")] ip_families: Vec<String>,
        #[prost(string, tag = "23")] traffic_distribution: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct ServicePort {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, tag = "2")] protocol: String,
        #[prost(message, required, tag = "4")] #[serde(deserialize_with = "number_or_name")] target_port: TargetPort,
        #[prost(string, optional, tag = "6")] app_protocol: Option<String>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct TargetPort {
        #[prost(int32, tag = "2")] number: i32,
        #[prost(string, tag = "3")] name: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Endpoints {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "model::nullable")] subsets: Vec<Subset>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Subset {
        #[prost(message, repeated, tag = "1")] addresses: Vec<SubsetAddress>,
        #[prost(message, repeated, tag = "2")] not_ready_addresses: Vec<SubsetAddress>,
        #[prost(message, repeated, tag = "3")] ports: Vec<SubsetPort>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct SubsetAddress {
        #[prost(string, tag = "1")] ip: String,
        #[prost(message, optional, tag = "2")] target_ref: Option<Reference>,
        #[prost(string, tag = "3")] hostname: String,
        #[prost(string, optional, tag = "4")] node_name: Option<String>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct SubsetPort {
        #[prost(string, tag = "1")] name: String,
        #[prost(int32, tag = "2")] port: i32,
        #[prost(string, tag = "3")] protocol: String,
        #[prost(string, optional, tag = "4")] app_protocol: Option<String>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Slice {
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "model::nullable")] endpoints: Vec<Endpoint>,
        #[prost(message, repeated, tag = "3")] #[serde(deserialize_with = "model::nullable")] ports: Vec<SlicePort>,
        #[prost(string, tag = "4")] address_type: String,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Endpoint {
        #[prost(string, repeated, tag = "1")] addresses: Vec<String>,
        #[prost(message, required, tag = "2")] conditions: Conditions,
        #[prost(string, optional, tag = "3")] hostname: Option<String>,
        #[prost(message, optional, tag = "4")] target_ref: Option<Reference>,
        #[prost(string, optional, tag = "6")] node_name: Option<String>,
        #[prost(string, optional, tag = "7")] zone: Option<String>,
        #[prost(message, optional, tag = "8")] hints: Option<Hints>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Conditions {
        #[prost(bool, optional, tag = "1")] ready: Option<bool>,
        #[prost(bool, optional, tag = "2")] serving: Option<bool>,
        #[prost(bool, optional, tag = "3")] terminating: Option<bool>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Hints {
        #[prost(message, repeated, tag = "1")] for_zones: Vec<Named>,
        #[prost(message, repeated, tag = "2")] for_nodes: Vec<Named>,
    }

    #[derive(serde::Serialize)]
    pub(super) struct Named {
        #[prost(string, tag = "1")] name: String,
    }

    /// The server's defaults fill in an empty name.
    #[derive(serde::Serialize)]
    pub(super) struct SlicePort {
        #[prost(string, tag = "1")] name: String,
        #[prost(string, tag = "2")] protocol: String,
        #[prost(int32, tag = "3")] port: i32,
        #[prost(string, optional, tag = "4")] app_protocol: Option<String>,
    }
}

fn number_or_name<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<TargetPort, D::Error> {
    let value: serde_json::Value = serde::Deserialize::deserialize(deserializer)?;
    let number = value.as_i64().and_then(|number| number.try_into().ok()).unwrap_or(0);
    Ok(TargetPort { number, name: value.as_str().unwrap_or_default().into() })
}
