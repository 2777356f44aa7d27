//! The seven in-tree volume plugins that CSI drivers have replaced, and how their volumes look to those drivers.

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, PersistentVolumeSpec, SecretReference};

use super::{AccessModes, Disk};
use crate::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InTreePlugin {
    AwsEbs,
    GcePd,
    AzureDisk,
    AzureFile,
    Cinder,
    Vsphere,
    Portworx,
}

impl InTreePlugin {
    /// The plugin that a StorageClass's provisioner, or an entry in a CSINode's list of migrated plugins, names.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("kubernetes.io/")? {
            "aws-ebs" => Self::AwsEbs,
            "gce-pd" => Self::GcePd,
            "azure-disk" => Self::AzureDisk,
            "azure-file" => Self::AzureFile,
            "cinder" => Self::Cinder,
            "vsphere-volume" => Self::Vsphere,
            "portworx-volume" => Self::Portworx,
            _ => return None,
        })
    }

    pub fn driver(self) -> &'static str {
        match self {
            Self::AwsEbs => "ebs.csi.aws.com",
            Self::GcePd => "pd.csi.storage.gke.io",
            Self::AzureDisk => "disk.csi.azure.com",
            Self::AzureFile => "file.csi.azure.com",
            Self::Cinder => "cinder.csi.openstack.org",
            Self::Vsphere => "csi.vsphere.vmware.com",
            Self::Portworx => "pxd.portworx.com",
        }
    }
}

/// What identifies a volume to CSI.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CsiVolume {
    pub driver: Text,
    pub handle: Text,
}

impl From<&CSIPersistentVolumeSource> for CsiVolume {
    fn from(source: &CSIPersistentVolumeSource) -> Self {
        Self { driver: source.driver.as_str().into(), handle: source.volume_handle.as_str().into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TranslateError {
    #[error("this kind of volume has no CSI driver")]
    NotMigrated,
    #[error("AWS volume ID {0:?} is not of the form aws://ZONE/vol-ID")]
    AwsVolumeId(String),
    #[error("GCE zones {0:?} are not all in one region")]
    GceZones(String),
    #[error("Azure disks of kind {0:?} have no CSI driver; only managed disks do")]
    UnmanagedAzureDisk(String),
    #[error("the Azure File volume names neither a secret namespace nor a claim")]
    AzureSecretNamespace,
}

/// A pod's inline in-tree volume, as the PersistentVolume that its CSI driver is shown.
#[derive(Clone, Debug, PartialEq)]
pub struct InlineCsi {
    /// The name of that imagined PersistentVolume, which events use.
    pub name: String,
    pub volume: CsiVolume,
    pub access_modes: AccessModes,
    /// A VolumeAttachment's `inlineVolumeSpec`.
    pub spec: PersistentVolumeSpec,
}

/// What a handle takes from the object that holds the disk.
#[derive(Default)]
pub(super) struct Holder<'a> {
    /// The PersistentVolume's name, or the volume's name in its pod.
    pub name: &'a str,
    /// The namespace of the PersistentVolume's claim, or of the pod.
    pub namespace: &'a str,
    pub zones: &'a str,
    pub azure_resource_group: &'a str,
}

impl Disk {
    /// The in-tree plugin of this disk, if a CSI driver has replaced it.
    pub fn in_tree_plugin(&self) -> Option<InTreePlugin> {
        Some(match self {
            Self::AwsEbs(_) => InTreePlugin::AwsEbs,
            Self::GcePd(_) => InTreePlugin::GcePd,
            Self::AzureDisk(_) => InTreePlugin::AzureDisk,
            Self::AzureFile(_) => InTreePlugin::AzureFile,
            Self::Cinder(_) => InTreePlugin::Cinder,
            Self::Vsphere(_) => InTreePlugin::Vsphere,
            Self::Portworx(_) => InTreePlugin::Portworx,
            Self::Iscsi(_) | Self::FibreChannel(_) | Self::Rbd(_) | Self::Flex(_) => return None,
        })
    }

    /// The driver and handle of this disk as the volume `volume_name` of a pod in `namespace`.
    pub fn inline_csi_volume(&self, volume_name: &str, namespace: &str) -> Result<CsiVolume, TranslateError> {
        self.csi_volume(&Holder { name: volume_name, namespace, ..Holder::default() })
    }

    /// All that attaching needs to know of this disk as the volume `volume_name` of a pod in `namespace`.
    pub fn translate_inline(&self, volume_name: &str, namespace: &str) -> Result<InlineCsi, TranslateError> {
        let volume = self.inline_csi_volume(volume_name, namespace)?;
        let (driver, handle) = (&*volume.driver, &*volume.handle);
        let name = match self {
            Self::AzureDisk(_) | Self::AzureFile(_) => handle.to_owned(),
            Self::GcePd(disk) => format!("{driver}-{}", disk.pd_name),
            _ => format!("{driver}-{handle}"),
        };
        let access_modes = match self {
            Self::GcePd(disk) if disk.read_only => AccessModes::READ_ONLY_MANY,
            Self::Portworx(disk) if disk.read_only => AccessModes::READ_ONLY_MANY,
            Self::AzureFile(_) => AccessModes::READ_WRITE_MANY,
            _ => AccessModes::READ_WRITE_ONCE,
        };
        let (fs_type, read_only) = self.mount();
        let attributes = self.attributes().into_iter().map(|(key, value)| (key.to_owned(), value));
        let csi = CSIPersistentVolumeSource {
            driver: driver.to_owned(),
            volume_handle: handle.to_owned(),
            fs_type: (!fs_type.is_empty()).then(|| fs_type.to_owned()),
            read_only: read_only.then_some(true),
            volume_attributes: (attributes.len() > 0).then(|| attributes.collect()),
            node_stage_secret_ref: match self {
                Self::AzureFile(share) => {
                    Some(SecretReference { name: Some(share.secret_name.clone()), namespace: Some(namespace.into()) })
                }
                _ => None,
            },
            ..Default::default()
        };
        let spec = PersistentVolumeSpec {
            access_modes: Some(access_modes.names()),
            csi: Some(csi),
            volume_mode: matches!(self, Self::GcePd(_)).then(|| "Filesystem".to_owned()),
            ..Default::default()
        };
        Ok(InlineCsi { name, volume, access_modes, spec })
    }

    pub(super) fn csi_volume(&self, holder: &Holder<'_>) -> Result<CsiVolume, TranslateError> {
        let plugin = self.in_tree_plugin().ok_or(TranslateError::NotMigrated)?;
        Ok(CsiVolume { driver: plugin.driver().into(), handle: self.handle(holder)?.as_str().into() })
    }

    fn handle(&self, holder: &Holder<'_>) -> Result<String, TranslateError> {
        match self {
            Self::AwsEbs(disk) => ebs_id(&disk.volume_id).map(str::to_owned),
            Self::GcePd(disk) => {
                Ok(format!("projects/UNSPECIFIED/{}/disks/{}", gce_place(holder.zones)?, disk.pd_name))
            }
            Self::AzureDisk(disk) => match &disk.kind {
                Some(kind) if !kind.eq_ignore_ascii_case("Managed") => {
                    Err(TranslateError::UnmanagedAzureDisk(kind.clone()))
                }
                _ => Ok(disk.disk_uri.clone()),
            },
            Self::AzureFile(share) => match share.secret_namespace.as_deref().unwrap_or(holder.namespace) {
                "" => Err(TranslateError::AzureSecretNamespace),
                namespace => {
                    let account = azure_account(&share.secret_name);
                    Ok([holder.azure_resource_group, account, &share.share_name, holder.name, namespace].join("#"))
                }
            },
            Self::Cinder(disk) | Self::Portworx(disk) => Ok(disk.volume_id.clone()),
            Self::Vsphere(disk) => Ok(disk.volume_path.clone()),
            Self::Iscsi(_) | Self::FibreChannel(_) | Self::Rbd(_) | Self::Flex(_) => Err(TranslateError::NotMigrated),
        }
    }

    /// The file system type and read-only flag that the driver is told.
    fn mount(&self) -> (&str, bool) {
        match self {
            Self::AwsEbs(disk) => (&disk.fs_type, disk.read_only),
            Self::GcePd(disk) => (&disk.fs_type, disk.read_only),
            Self::AzureDisk(disk) => (disk.fs_type.as_deref().unwrap_or_default(), disk.read_only),
            Self::AzureFile(share) => ("", share.read_only),
            Self::Cinder(disk) => (&disk.fs_type, disk.read_only),
            Self::Vsphere(disk) => (&disk.fs_type, false),
            Self::Portworx(disk) => (&disk.fs_type, false),
            Self::Iscsi(_) | Self::FibreChannel(_) | Self::Rbd(_) | Self::Flex(_) => ("", false),
        }
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::GcePd(disk) if disk.partition == 0 => vec![("partition", String::new())],
            Self::GcePd(disk) => vec![("partition", disk.partition.to_string())],
            Self::AwsEbs(disk) => vec![("partition", disk.partition.to_string())],
            Self::AzureDisk(disk) => {
                let caching = (!disk.caching_mode.is_empty()).then(|| ("cachingmode", disk.caching_mode.clone()));
                let fs_type = disk.fs_type.clone().map(|fs_type| ("fstype", fs_type));
                [Some(("kind", "Managed".to_owned())), caching, fs_type].into_iter().flatten().collect()
            }
            Self::AzureFile(share) => vec![("sharename", share.share_name.clone())],
            Self::Vsphere(disk) if !disk.storage_policy_name.is_empty() => {
                vec![("storagepolicyname", disk.storage_policy_name.clone())]
            }
            _ => Vec::new(),
        }
    }
}

fn ebs_id(volume_id: &str) -> Result<&str, TranslateError> {
    let Some(location) = volume_id.strip_prefix("aws://") else { return Ok(volume_id) };
    (location.split_once('/').map(|(_zone, path)| path.trim_matches('/')))
        .filter(|id| id.starts_with("vol-") && !id.contains('/'))
        .ok_or_else(|| TranslateError::AwsVolumeId(volume_id.to_owned()))
}

/// The part of a GCE handle that locates a disk in the given `__`-separated zones.
fn gce_place(zones: &str) -> Result<String, TranslateError> {
    if !zones.contains("__") {
        return Ok(format!("zones/{}", if zones.is_empty() { "UNSPECIFIED" } else { zones }));
    }
    let mut regions =
        zones.split("__").map(|zone| zone.rsplit_once('-').filter(|(region, _)| region.matches('-').count() == 1));
    match regions.next().flatten() {
        Some((region, _)) if regions.all(|other| other.is_some_and(|(other, _)| other == region)) => {
            Ok(format!("regions/{region}"))
        }
        _ => Err(TranslateError::GceZones(zones.to_owned())),
    }
}

fn azure_account(secret_name: &str) -> &str {
    (secret_name.split_once("azure-storage-account-").and_then(|(_, rest)| rest.rsplit_once("-secret")))
        .map(|(account, _)| account)
        .filter(|account| !account.is_empty())
        .unwrap_or(secret_name)
}
