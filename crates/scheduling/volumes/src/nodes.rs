//! What each node holds.

use std::sync::Arc;

use model::storage::{CsiNode, Disk, PodVolume, VolumeAttachment};
use model::{Pod, Text, Uid};

use crate::slots::Tally;

#[derive(Default)]
pub(crate) struct NodeVolumes {
    /// Only pods that have volumes.
    pub pods: Vec<Arc<Pod>>,
    pub attachments: Vec<Arc<VolumeAttachment>>,
    pub csi: Option<Arc<CsiNode>>,
    /// Follows from the rest, and from the claims, volumes and classes that it leads to.
    pub tally: Tally,
}

#[derive(PartialEq)]
pub(crate) struct User {
    pub pod: Uid,
    pub node: Text,
}

impl NodeVolumes {
    pub(crate) fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().map(Arc::as_ref)
    }

    pub(crate) fn csi(&self) -> Option<&CsiNode> {
        self.csi.as_deref()
    }
}

/// The pod's inline disks of the kinds that can conflict, each with a name that conflicting disks share.
pub(crate) fn exclusive_disks(pod: &Pod) -> impl Iterator<Item = (&str, &Disk)> {
    pod.volumes.iter().filter_map(PodVolume::disk).filter_map(|disk| match disk {
        Disk::AwsEbs(ebs) => Some((ebs.volume_id.as_str(), disk)),
        Disk::GcePd(pd) => Some((pd.pd_name.as_str(), disk)),
        Disk::Iscsi(iscsi) => Some((iscsi.iqn.as_str(), disk)),
        Disk::Rbd(rbd) => Some((rbd.image.as_str(), disk)),
        _ => None,
    })
}
