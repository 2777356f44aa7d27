//! The volumes of a pod that scheduling or attaching depends on.

use std::borrow::Cow;

use super::wire;
use crate::{Name, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodVolume {
    pub name: Text,
    pub source: PodSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodSource {
    /// The name of a claim in the pod's namespace.
    Claim(Name),
    /// A claim that is created for this pod alone and must be controlled by it.
    Ephemeral,
    /// An inline CSI volume, which is never attached.
    Csi {
        driver: Text,
    },
    Disk(Disk),
}

/// Storage that is named directly, by a pod or a PersistentVolume, and not through CSI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Disk {
    AwsEbs(Box<wire::AwsEbs>),
    GcePd(Box<wire::GcePd>),
    AzureDisk(Box<wire::AzureDisk>),
    AzureFile(Box<wire::AzureFile>),
    Cinder(Box<wire::IdentifiedDisk>),
    Vsphere(Box<wire::Vsphere>),
    Portworx(Box<wire::IdentifiedDisk>),
    Iscsi(Box<wire::Iscsi>),
    FibreChannel(Box<wire::FibreChannel>),
    Rbd(Box<wire::Rbd>),
    Flex(Box<wire::DriverSource>),
}

impl PodVolume {
    /// Gives `None` for the volumes that no controller reads, such as config maps, secrets and host paths.
    pub fn from_wire(wire::Volume { name, source }: wire::Volume) -> Option<Self> {
        let source = match source {
            wire::Source { persistent_volume_claim: Some(claim), .. } => PodSource::Claim(claim.claim_name.into()),
            wire::Source { ephemeral: Some(_), .. } => PodSource::Ephemeral,
            wire::Source { csi: Some(csi), .. } => PodSource::Csi { driver: csi.driver.as_str().into() },
            other => PodSource::Disk(Disk::from_wire(other)?),
        };
        Some(Self { name: name.as_str().into(), source })
    }

    /// The name of the claim behind this volume, if it has one.
    pub fn claim_name(&self, pod_name: &str) -> Option<Cow<'_, str>> {
        match &self.source {
            PodSource::Claim(name) => Some(Cow::Borrowed(name)),
            PodSource::Ephemeral => Some(Cow::Owned(format!("{pod_name}-{}", self.name))),
            PodSource::Csi { .. } | PodSource::Disk(_) => None,
        }
    }

    pub fn is_ephemeral(&self) -> bool {
        self.source == PodSource::Ephemeral
    }

    pub fn disk(&self) -> Option<&Disk> {
        match &self.source {
            PodSource::Disk(disk) => Some(disk),
            _ => None,
        }
    }
}

impl Disk {
    pub(super) fn from_wire(source: wire::Source) -> Option<Self> {
        (source.aws_elastic_block_store.map(Self::AwsEbs))
            .or(source.gce_persistent_disk.map(Self::GcePd))
            .or(source.azure_disk.map(Self::AzureDisk))
            .or(source.azure_file.map(Self::AzureFile))
            .or(source.cinder.map(Self::Cinder))
            .or(source.vsphere_volume.map(Self::Vsphere))
            .or(source.portworx_volume.map(Self::Portworx))
            .or(source.iscsi.map(Self::Iscsi))
            .or(source.fc.map(Self::FibreChannel))
            .or(source.rbd.map(Self::Rbd))
            .or(source.flex_volume.map(Self::Flex))
    }
}
