//! The stored objects at one revision.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::Value;
use testbed::objects::{items, text, uid};

pub(super) const PODS: &str = "pods";
pub(super) const NODES: &str = "nodes";
pub(super) const CONFIG_MAPS: &str = "configmaps";
pub(super) const JOBS: &str = "jobs";
pub(super) const REPLICA_SETS: &str = "replicasets";
pub(super) const DEPLOYMENTS: &str = "deployments";
pub(super) const STATEFUL_SETS: &str = "statefulsets";
pub(super) const VOLUMES: &str = "persistentvolumes";
pub(super) const CLAIMS: &str = "persistentvolumeclaims";
pub(super) const ATTACHMENTS: &str = "volumeattachments";
pub(super) const DEVICE_CLAIMS: &str = "resourceclaims";
pub(super) const SLICES: &str = "resourceslices";
pub(super) const BUDGETS: &str = "poddisruptionbudgets";
pub(super) const LEASES: &str = "leases";
pub(super) const CRDS: &str = "customresourcedefinitions";
pub(super) const WIDGETS: &str = "widgets";
pub(super) const GADGETS: &str = "gadgets";
pub(super) const MIGRATIONS: &str = "storageversionmigrations";
pub(super) const STORAGE_VERSIONS: &str = "storageversions";

pub(super) const ZONE: &str = "example.test/zone";
/// Each node has one, and a pod of low priority in it.
pub(super) const SEAT: &str = "example.test/seat";
/// The annotation of a pod template that a rollout changes.
pub(super) const VERSION: &str = "example.test/version";
/// An aggregated API that never answers.
pub(super) const DEAD_API: &str = "dead.example.test/v1";

pub(super) const RECORDED: [&str; 19] = [
    PODS,
    NODES,
    CONFIG_MAPS,
    JOBS,
    REPLICA_SETS,
    DEPLOYMENTS,
    STATEFUL_SETS,
    VOLUMES,
    CLAIMS,
    ATTACHMENTS,
    DEVICE_CLAIMS,
    SLICES,
    BUDGETS,
    LEASES,
    CRDS,
    WIDGETS,
    GADGETS,
    MIGRATIONS,
    STORAGE_VERSIONS,
];

/// One write that etcd stored. The workload never uses one name in two namespaces.
#[derive(Clone, Serialize)]
pub(super) struct Change {
    pub(super) revision: u64,
    pub(super) resource: &'static str,
    pub(super) name: String,
    /// `None` if the object was removed.
    pub(super) object: Option<Rc<Value>>,
}

#[derive(Clone, Default)]
pub(super) struct World(BTreeMap<&'static str, BTreeMap<String, Rc<Value>>>);

impl World {
    pub(super) fn apply(&mut self, change: &Change) {
        let objects = self.0.entry(change.resource).or_default();
        match &change.object {
            Some(object) => objects.insert(change.name.clone(), object.clone()),
            None => objects.remove(&change.name),
        };
    }

    pub(super) fn get(&self, resource: &str, name: &str) -> Option<&Value> {
        self.0.get(resource)?.get(name).map(Rc::as_ref)
    }

    pub(super) fn all<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.0.get(resource).into_iter().flat_map(BTreeMap::values).map(Rc::as_ref)
    }

    pub(super) fn dependents<'a>(
        &'a self,
        resource: &str,
        owner: &'a Value,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.all(resource).filter(|object| is_owned(object, owner))
    }

    pub(super) fn everything(&self) -> impl Iterator<Item = (&'static str, &Value)> {
        self.0.keys().flat_map(|&resource| self.all(resource).map(move |object| (resource, object)))
    }

    pub(super) fn by_uid(&self, wanted: &str) -> Option<&Value> {
        self.everything().map(|(_, object)| object).find(|object| uid(object) == wanted)
    }

    pub(super) fn widget_definition(&self) -> Option<&Value> {
        self.all(CRDS).find(|crd| crd["spec"]["names"]["plural"] == WIDGETS)
    }

    /// Empty if nobody holds the Lease.
    pub(super) fn holder(&self, lease: &str) -> &str {
        self.get(LEASES, lease).map_or("", |lease| text(&lease["spec"]["holderIdentity"]))
    }
}

/// The node of a pod or a VolumeAttachment, or `""`.
pub(super) fn node_of(object: &Value) -> &str {
    text(&object["spec"]["nodeName"])
}

/// The PersistentVolume of a VolumeAttachment.
pub(super) fn volume_of(attachment: &Value) -> &str {
    text(&attachment["spec"]["source"]["persistentVolumeName"])
}

/// The workload gives a pod one PersistentVolumeClaim at most.
pub(super) fn claim_of(pod: &Value) -> Option<&str> {
    pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str()
}

pub(super) fn device_claim_of(pod: &Value) -> Option<&str> {
    pod["spec"]["resourceClaims"][0]["resourceClaimName"].as_str()
}

pub(super) fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

pub(super) fn is_owned(object: &Value, owner: &Value) -> bool {
    owners(object).iter().any(|reference| reference["uid"] == uid(owner))
}

pub(super) fn is_owned_by_a(object: &Value, kind: &str) -> bool {
    owners(object).iter().any(|reference| reference["kind"] == kind)
}

pub(super) fn owners(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}
