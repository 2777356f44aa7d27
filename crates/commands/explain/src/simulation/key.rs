//! Where an object is on the simulator.

use std::fmt;

use model::{Meta, Name, Text};
use serde_json::Value;

use crate::cluster::Stored;
use crate::json::text;

pub(crate) const AUTOSCALERS: &str = "horizontalpodautoscalers.autoscaling";
pub(crate) const BUDGETS: &str = "poddisruptionbudgets.policy";
pub(crate) const CLAIMS: &str = "persistentvolumeclaims";
pub(crate) const CSI_NODES: &str = "csinodes.storage.k8s.io";
pub(crate) const DAEMON_SETS: &str = "daemonsets.apps";
pub(crate) const DEPLOYMENTS: &str = "deployments.apps";
pub(crate) const DEVICE_CLAIMS: &str = "resourceclaims.resource.k8s.io";
pub(crate) const JOBS: &str = "jobs.batch";
pub(crate) const LEASES: &str = "leases.coordination.k8s.io";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const NODES: &str = "nodes";
pub(crate) const PODS: &str = "pods";
pub(crate) const REPLICA_SETS: &str = "replicasets.apps";
pub(crate) const REPLICATION_CONTROLLERS: &str = "replicationcontrollers";
pub(crate) const STATEFUL_SETS: &str = "statefulsets.apps";
pub(crate) const STORAGE_CLASSES: &str = "storageclasses.storage.k8s.io";
pub(crate) const VOLUMES: &str = "persistentvolumes";

/// The kinds whose controllers are simulated.
pub(crate) const WORKLOADS: [(&str, &str); 6] = [
    ("Deployment", DEPLOYMENTS),
    ("ReplicaSet", REPLICA_SETS),
    ("ReplicationController", REPLICATION_CONTROLLERS),
    ("StatefulSet", STATEFUL_SETS),
    ("DaemonSet", DAEMON_SETS),
    ("Job", JOBS),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    /// `pods`, or `replicasets.apps`.
    pub(crate) resource: Text,
    pub(crate) namespace: Text,
    pub(crate) name: Name,
}

impl Key {
    pub(crate) fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self { resource: resource.into(), namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn node(name: &str) -> Self {
        Self::new(NODES, "", name)
    }

    pub(crate) fn of(resource: &str, meta: &Meta) -> Self {
        Self { resource: resource.into(), namespace: meta.namespace.clone(), name: meta.name.clone() }
    }

    pub(crate) fn of_stored(stored: &Stored) -> Self {
        Self::of(&stored.resource().to_string(), stored.meta())
    }

    pub(crate) fn of_object(resource: &str, object: &Value) -> Self {
        Self::new(resource, text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
    }

    /// `None` unless the kind is one of [`WORKLOADS`]. An operator may well have a kind of the same name.
    pub(crate) fn of_workload(api_version: &str, kind: &str, namespace: &str, name: &str) -> Option<Self> {
        let (_, resource) = WORKLOADS.iter().find(|(known, _)| *known == kind && !api_version.contains('.'))?;
        Some(Self::new(resource, namespace, name))
    }

    /// A workload or a pod, as answers name it.
    pub(crate) fn title(&self) -> Text {
        let kind = WORKLOADS.iter().find(|(_, resource)| self.resource == *resource).map_or("Pod", |(kind, _)| kind);
        format!("{kind} {}/{}", self.namespace, self.name).into()
    }

    /// The simulator pays no heed to the version.
    pub(crate) fn collection(&self) -> String {
        let (root, plural) = match self.resource.split_once('.') {
            Some((plural, group)) => (format!("/apis/{group}/v1"), plural),
            None => ("/api/v1".to_owned(), self.resource.as_str()),
        };
        match self.namespace.as_str() {
            "" => format!("{root}/{plural}"),
            namespace => format!("{root}/namespaces/{}/{plural}", escaped(namespace)),
        }
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.collection(), escaped(&self.name))
    }
}

fn escaped(segment: &str) -> String {
    segment.replace('%', "%25").replace('?', "%3F")
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{separator}{}", self.resource, self.namespace, self.name)
    }
}
