//! The PersistentVolume record.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::in_tree::Holder;
use super::topology::{self, BETA_ZONE, ZONE};
use super::{AccessModes, CsiVolume, Disk, InTreePlugin, TranslateError, annotation, bytes, class_name, json_kind};
use crate::{DecodeError, Labels, Meta, Name, NodeSelector, Shared, Text, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PersistentVolume {
    pub meta: Meta,
    /// The name again, in the form that claims and attachments refer to it by.
    pub name: Text,
    /// Guards the write of `claim`.
    pub resource_version: Name,
    pub labels: Labels,
    /// The phase is `Available`.
    pub available: bool,
    /// Empty if the volume has no class.
    pub class: Text,
    pub attributes_class: Text,
    pub access_modes: AccessModes,
    /// The volume mode is `Block`.
    pub block: bool,
    pub capacity_bytes: i64,
    pub claim: Option<ClaimRef>,
    /// The nodes that can reach the volume; all of them if absent.
    pub node_affinity: Option<Shared<NodeSelector>>,
    pub source: VolumeSource,
    pub extensions: crate::Extensions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimRef {
    pub namespace: Text,
    pub name: Name,
    /// Empty while the volume is only set aside for a claim of this name.
    pub uid: Uid,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum VolumeSource {
    Csi(CsiVolume),
    /// One of the in-tree kinds that a CSI driver has replaced.
    Migrated(Box<Migrated>),
    /// iSCSI, Fibre Channel, RBD or FlexVolume.
    Disk(Disk),
    /// A kind that is never attached, such as a local or NFS volume.
    #[default]
    Other,
}

/// An in-tree volume after translation to CSI.
#[derive(Clone, Debug, PartialEq)]
pub struct Migrated {
    pub plugin: InTreePlugin,
    pub volume: Result<CsiVolume, TranslateError>,
    pub access_modes: AccessModes,
    pub node_affinity: Option<Shared<NodeSelector>>,
}

impl ClaimRef {
    pub fn refers_to(&self, claim: &Meta) -> bool {
        self.namespace == claim.namespace && self.name == claim.name && (self.uid.is_empty() || self.uid == claim.uid)
    }
}

impl From<&Meta> for ClaimRef {
    fn from(claim: &Meta) -> Self {
        Self { namespace: claim.namespace.clone(), name: claim.name.clone(), uid: claim.uid.clone() }
    }
}

json_kind!(PersistentVolume, api::PersistentVolume, extensible);

impl PersistentVolume {
    fn shrink(volume: api::PersistentVolume) -> Result<Self, DecodeError> {
        let (metadata, spec) = (volume.metadata, volume.spec.unwrap_or_default());
        let meta = Meta::from(&metadata);
        Ok(Self {
            name: meta.name.as_str().into(),
            meta,
            extensions: Default::default(),
            resource_version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            labels: metadata.labels.as_ref().map(Labels::from).unwrap_or_default(),
            available: volume.status.is_some_and(|status| status.phase.as_deref() == Some("Available")),
            class: class_name(&metadata, spec.storage_class_name.as_deref()),
            attributes_class: spec.volume_attributes_class_name.as_deref().unwrap_or_default().into(),
            access_modes: AccessModes::from_names(spec.access_modes.as_deref()),
            block: spec.volume_mode.as_deref() == Some("Block"),
            capacity_bytes: bytes(spec.capacity.as_ref().and_then(|all| all.get("storage")))?.unwrap_or_default(),
            claim: spec.claim_ref.as_ref().map(|claim| ClaimRef {
                namespace: claim.namespace.as_deref().unwrap_or_default().into(),
                name: claim.name.as_deref().unwrap_or_default().into(),
                uid: claim.uid.as_deref().unwrap_or_default().into(),
            }),
            node_affinity: shrink_affinity(required_nodes(&spec))?,
            source: VolumeSource::of(&metadata, &spec)?,
        })
    }
}

impl VolumeSource {
    fn of(metadata: &ObjectMeta, spec: &api::PersistentVolumeSpec) -> Result<Self, DecodeError> {
        if let Some(csi) = &spec.csi {
            return Ok(Self::Csi(csi.into()));
        }
        // In JSON a PersistentVolume spells these sources as a pod does, so the pod's decoder serves both.
        let Some(disk) = Disk::from_wire(serde_json::from_value(serde_json::to_value(spec)?)?) else {
            return Ok(Self::Other);
        };
        let Some(plugin) = disk.in_tree_plugin() else { return Ok(Self::Disk(disk)) };

        let no_labels = BTreeMap::new();
        let labels = metadata.labels.as_ref().unwrap_or(&no_labels);
        let zones = [BETA_ZONE, ZONE].into_iter().filter_map(|key| labels.get(key)).find(|zones| !zones.is_empty());
        let holder = Holder {
            name: metadata.name.as_deref().unwrap_or_default(),
            namespace: spec.claim_ref.as_ref().and_then(|claim| claim.namespace.as_deref()).unwrap_or_default(),
            zones: zones.map_or("", String::as_str),
            azure_resource_group: annotation(metadata, "kubernetes.io/azure-file-resource-group").unwrap_or_default(),
        };
        let modes = AccessModes::from_names(spec.access_modes.as_deref());
        let node_affinity = topology::migrate_affinity(plugin, required_nodes(spec).cloned(), labels);
        Ok(Self::Migrated(Box::new(Migrated {
            plugin,
            volume: disk.csi_volume(&holder),
            access_modes: match plugin {
                InTreePlugin::GcePd if modes != AccessModes::READ_ONLY_MANY => AccessModes::READ_WRITE_ONCE,
                _ => modes,
            },
            node_affinity: shrink_affinity(node_affinity.as_ref())?,
        })))
    }
}

fn required_nodes(spec: &api::PersistentVolumeSpec) -> Option<&api::NodeSelector> {
    spec.node_affinity.as_ref()?.required.as_ref()
}

fn shrink_affinity(affinity: Option<&api::NodeSelector>) -> Result<Option<Shared<NodeSelector>>, DecodeError> {
    affinity.map(|affinity| NodeSelector::from_api(affinity).map(Shared::new)).transpose()
}
