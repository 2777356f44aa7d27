use super::{ObjectMeta, ResourceList, Str, messages, nullable};

messages! {
    struct Node {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
        #[prost(message, required, tag = "2")] spec: NodeSpec,
        #[prost(message, required, tag = "3")] status: NodeStatus,
    }

    struct NodeSpec {
        #[prost(bool, tag = "4")] unschedulable: bool,
        #[prost(message, repeated, tag = "5")] taints: Vec<Taint>,
    }

    struct Taint {
        #[prost(string, tag = "1")] key: Str,
        #[prost(string, tag = "2")] value: Str,
        #[prost(string, tag = "3")] effect: Str,
    }

    struct NodeStatus {
        #[prost(btree_map = "string, message", tag = "2")] allocatable: ResourceList,
        #[prost(message, repeated, tag = "4")] conditions: Vec<NodeCondition>,
        #[prost(message, repeated, tag = "8")] images: Vec<ContainerImage>,
        #[prost(string, repeated, tag = "9")] volumes_in_use: Vec<Str>,
        #[prost(message, repeated, tag = "10")] volumes_attached: Vec<AttachedVolume>,
        #[prost(string, repeated, tag = "14")] declared_features: Vec<Str>,
    }

    struct NodeCondition {
        #[prost(string, tag = "1")] #[serde(rename = "type")] kind: Str,
        #[prost(string, tag = "2")] status: Str,
    }

    struct ContainerImage {
        #[prost(string, repeated, tag = "1")] #[serde(deserialize_with = "nullable")] names: Vec<Str>,
        #[prost(int64, tag = "2")] size_bytes: i64,
    }

    struct AttachedVolume {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, tag = "2")] device_path: Str,
    }
}
