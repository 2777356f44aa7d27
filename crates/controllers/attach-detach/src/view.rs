//! The planner's inputs: what it needs to know of nodes, volumes and pods.

use k8s_openapi::api::core::v1::PersistentVolumeSpec;
use model::{Name, Node, Text, Uid};
use std::sync::Arc;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeView {
    pub(crate) uid: Uid,
    pub(crate) managed: bool,
    pub(crate) ready: bool,
    pub(crate) out_of_service: bool,
    /// Sorted, since the order in the status means nothing.
    pub(crate) attached: Vec<Listing>,
    pub(crate) in_use: Vec<Text>,
}

/// An entry of `status.volumesAttached`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Listing {
    pub(crate) name: Text,
    pub(crate) device_path: Text,
}

impl From<&Node> for NodeView {
    fn from(node: &Node) -> Self {
        let listed = node.volumes_attached.iter();
        let mut attached: Vec<_> =
            listed.map(|entry| Listing { name: entry.name.clone(), device_path: entry.device_path.clone() }).collect();
        attached.sort();
        Self {
            uid: node.meta.uid.clone(),
            managed: node.attach_managed,
            ready: node.ready,
            out_of_service: node.has_taint(OUT_OF_SERVICE),
            attached,
            in_use: node.volumes_in_use.clone(),
        }
    }
}

/// A volume that has to be attached before it can be mounted.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Volume {
    /// The unique name, as node status has it.
    pub(crate) name: Text,
    /// The name in events: that of the PersistentVolume, or else the pod's own for it.
    pub(crate) label: Name,
    /// It may be attached to only one node.
    pub(crate) exclusive: bool,
    /// It is an in-tree volume that a CSI driver serves.
    pub(crate) migrated: bool,
    /// For a pod's in-tree volume, the PersistentVolume that its CSI driver is shown.
    pub(crate) inline_spec: Option<Box<PersistentVolumeSpec>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodRef {
    pub(crate) namespace: Text,
    pub(crate) name: Name,
    pub(crate) uid: Uid,
}

/// One pod's need for one volume.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Want {
    pub(crate) pod: PodRef,
    pub(crate) volume: Arc<Volume>,
    /// The claim that led to the volume no longer leads anywhere.
    pub(crate) lapsed: bool,
}
