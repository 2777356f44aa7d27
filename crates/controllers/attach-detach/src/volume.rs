//! What a pod asks of the planner.

use k8s_openapi::api::core::v1::PersistentVolumeSpec;
use model::{Name, Text, Uid};
use std::sync::Arc;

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
pub(crate) struct PodNeed {
    pub(crate) pod: PodRef,
    pub(crate) volume: Arc<Volume>,
    /// The claim that led to the volume no longer leads anywhere.
    pub(crate) is_unresolved: bool,
}
