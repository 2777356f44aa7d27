//! From a pod's volume to the disk that has to be attached for it.

use crate::identity::csi_name;
use crate::volume::Volume;
use k8s_openapi::api::core::v1::PersistentVolumeSpec;
use model::storage::{
    AttachmentSource, Claim, ClaimPhase, CsiVolume, Disk, InTreePlugin, PersistentVolume, PodVolume, TranslateError,
    VolumeAttachment, VolumeSource,
};
use model::{Name, Pod, Text};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resolution {
    Attach(Arc<Volume>),
    /// The volume is of a kind that is mounted without being attached.
    NoAttach,
    /// Something on the way is missing or does not match, perhaps only for now.
    Unresolved,
    Untranslatable(TranslateError),
    /// A FlexVolume, by the name that events give it.
    Flex(Name),
}

/// How a CSI driver's volume was declared.
enum Origin {
    Csi,
    InTree,
    /// In-tree, and in the pod itself.
    Inline(Box<PersistentVolumeSpec>),
}

/// An object, other than a claim or a volume, that a resolution depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Dependency {
    Driver(Text),
    CsiNode(Text),
}

/// The objects that resolving reads.
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) claims: HashMap<(Text, Name), Arc<Claim>>,
    pub(crate) volumes: HashMap<Text, Arc<PersistentVolume>>,
    /// A driver that has no CSIDriver object does attach.
    pub(crate) drivers_without_attach: HashSet<Text>,
    /// The nodes whose kubelets hand Portworx volumes to CSI.
    pub(crate) portworx_nodes: HashSet<Text>,
    pub(crate) portworx_everywhere: bool,
}

impl Catalog {
    pub(crate) fn resolver(&self) -> Resolver<'_> {
        Resolver { catalog: self, dependencies: Vec::new() }
    }

    /// The unique name of the volume that an attachment's source leads to now.
    pub(crate) fn volume_of(&self, attachment: &VolumeAttachment) -> Option<Text> {
        let csi = match &attachment.source {
            AttachmentSource::Inline(csi) => csi,
            AttachmentSource::Volume(name) => match &self.volumes.get(name)?.source {
                VolumeSource::Csi(csi) => csi,
                VolumeSource::Migrated(migrated) => migrated.volume.as_ref().ok()?,
                VolumeSource::Disk(_) | VolumeSource::Other => return None,
            },
            AttachmentSource::Unknown => return None,
        };
        Some(csi_name(&csi.driver, &csi.handle))
    }
}

/// Resolves volumes, and notes what it looked at.
pub(crate) struct Resolver<'a> {
    catalog: &'a Catalog,
    pub(crate) dependencies: Vec<Dependency>,
}

impl Resolver<'_> {
    pub(crate) fn resolve(&mut self, pod: &Pod, node: &Text, volume: &PodVolume) -> Resolution {
        if let Some(disk) = volume.disk() {
            return self.inline(disk, &volume.name, pod, node);
        }
        let Some(claim_name) = volume.claim_name(&pod.meta.name) else { return Resolution::NoAttach };
        let catalog = self.catalog;
        let bound = catalog
            .claims
            .get(&(pod.meta.namespace.clone(), Name::new(claim_name)))
            .filter(|claim| claim.phase == ClaimPhase::Bound)
            .filter(|claim| !volume.is_ephemeral() || claim.is_controlled_by(&pod.meta))
            .and_then(|claim| {
                let persistent = catalog.volumes.get(claim.volume_name.as_ref()?)?;
                (persistent.claim.as_ref()?.uid == claim.meta.uid).then_some(persistent)
            });
        bound.map_or(Resolution::Unresolved, |persistent| self.persistent(persistent, node))
    }

    pub(crate) fn persistent(&mut self, volume: &PersistentVolume, node: &Text) -> Resolution {
        let (label, exclusive) = (volume.meta.name.clone(), !volume.access_modes.allows_multi_attach());
        match &volume.source {
            VolumeSource::Csi(csi) => self.csi(csi, label, exclusive, Origin::Csi),
            VolumeSource::Migrated(migrated) if !self.is_migrated(migrated.plugin, node) => Resolution::Unresolved,
            VolumeSource::Migrated(migrated) => match &migrated.volume {
                Ok(csi) => self.csi(csi, label, !migrated.access_modes.allows_multi_attach(), Origin::InTree),
                Err(error) => Resolution::Untranslatable(error.clone()),
            },
            VolumeSource::Disk(disk) => without_csi(disk, label, exclusive),
            VolumeSource::Other => Resolution::NoAttach,
        }
    }

    fn inline(&mut self, disk: &Disk, name: &str, pod: &Pod, node: &Text) -> Resolution {
        match disk.in_tree_plugin() {
            None => without_csi(disk, name.into(), false),
            Some(plugin) if !self.is_migrated(plugin, node) => Resolution::Unresolved,
            Some(_) => match disk.translate_inline(name, &pod.meta.namespace) {
                Ok(inline) => {
                    let exclusive = !inline.access_modes.allows_multi_attach();
                    self.csi(&inline.volume, inline.name.into(), exclusive, Origin::Inline(Box::new(inline.spec)))
                }
                Err(error) => Resolution::Untranslatable(error),
            },
        }
    }

    fn is_migrated(&mut self, plugin: InTreePlugin, node: &Text) -> bool {
        if plugin != InTreePlugin::Portworx || self.catalog.portworx_everywhere {
            return true;
        }
        self.dependencies.push(Dependency::CsiNode(node.clone()));
        self.catalog.portworx_nodes.contains(node)
    }

    fn csi(&mut self, csi: &CsiVolume, label: Name, exclusive: bool, origin: Origin) -> Resolution {
        self.dependencies.push(Dependency::Driver(csi.driver.clone()));
        if self.catalog.drivers_without_attach.contains(&csi.driver) {
            return Resolution::NoAttach;
        }
        let name = csi_name(&csi.driver, &csi.handle);
        let migrated = !matches!(origin, Origin::Csi);
        let inline_spec = if let Origin::Inline(spec) = origin { Some(spec) } else { None };
        Resolution::Attach(Arc::new(Volume { name, label, exclusive, migrated, inline_spec }))
    }
}

fn without_csi(disk: &Disk, label: Name, exclusive: bool) -> Resolution {
    let name = match disk {
        Disk::Iscsi(target) => format!("kubernetes.io/iscsi/{}:{}:{}", target.target_portal, target.iqn, target.lun),
        Disk::FibreChannel(target) => match target.lun.filter(|_| !target.target_wwns.is_empty()) {
            Some(lun) => format!("kubernetes.io/fc/[{}]:{lun}", target.target_wwns.join(" ")),
            None => format!("kubernetes.io/fc/[{}]", target.wwids.join(" ")),
        },
        Disk::Flex(_) => return Resolution::Flex(label),
        _ => return Resolution::NoAttach,
    };
    Resolution::Attach(Arc::new(Volume { name: name.into(), label, exclusive, migrated: false, inline_spec: None }))
}
