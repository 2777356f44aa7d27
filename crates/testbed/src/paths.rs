//! API paths. A plural names a collection, and a singular one object.

pub const NAMESPACES: &str = "/api/v1/namespaces";
pub const NODES: &str = "/api/v1/nodes";
pub const ALL_PODS: &str = "/api/v1/pods";
pub const VOLUMES: &str = "/api/v1/persistentvolumes";
pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
pub const CSI_DRIVERS: &str = "/apis/storage.k8s.io/v1/csidrivers";
pub const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";
pub const STORAGE_CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
pub const PRIORITY_CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const CLUSTER_ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
pub const CLUSTER_ROLE_BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";

/// Any namespaced collection. `api_version` is as in a manifest: `v1` or `apps/v1`.
pub fn namespaced(api_version: &str, namespace: &str, plural: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
}

pub fn node(name: &str) -> String {
    format!("{NODES}/{name}")
}

pub fn volume(name: &str) -> String {
    format!("{VOLUMES}/{name}")
}

/// The VolumeAttachment that Kubernetes makes for a CSI volume on a node.
pub fn attachment(driver: &str, handle: &str, node: &str) -> String {
    format!("{ATTACHMENTS}/{}", crate::objects::attachment_name(driver, handle, node))
}

macro_rules! namespaced_kinds {
    ($($collection:ident, $object:ident: $api_version:literal, $plural:literal;)*) => {$(
        pub fn $collection(namespace: &str) -> String {
            namespaced($api_version, namespace, $plural)
        }

        pub fn $object(namespace: &str, name: &str) -> String {
            format!("{}/{name}", $collection(namespace))
        }
    )*};
}

namespaced_kinds! {
    pods, pod: "v1", "pods";
    config_maps, config_map: "v1", "configmaps";
    secrets, secret: "v1", "secrets";
    claims, claim: "v1", "persistentvolumeclaims";
    events, event: "v1", "events";
    deployments, deployment: "apps/v1", "deployments";
    replica_sets, replica_set: "apps/v1", "replicasets";
    stateful_sets, stateful_set: "apps/v1", "statefulsets";
    jobs, job: "batch/v1", "jobs";
    leases, lease: "coordination.k8s.io/v1", "leases";
}
