//! The VolumeAttachment record.

use k8s_openapi::api::storage::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use super::{CsiVolume, json_kind};
use crate::{DecodeError, Meta, Name, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeAttachment {
    pub meta: Meta,
    /// Guards a deletion.
    pub resource_version: Name,
    /// In seconds since the Unix epoch.
    pub created: i64,
    /// The CSI driver.
    pub attacher: Text,
    pub node_name: Text,
    pub source: AttachmentSource,
    pub attached: bool,
    /// The message of `status.attachError`.
    pub attach_error: Option<Text>,
    /// The message of `status.detachError`.
    pub detach_error: Option<Text>,
    /// kube-controller-manager created it.
    pub created_by_stock_controller: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AttachmentSource {
    /// The name of a PersistentVolume.
    Volume(Text),
    /// A pod's in-tree volume, after translation.
    Inline(CsiVolume),
    #[default]
    Unknown,
}

json_kind!(VolumeAttachment, api::VolumeAttachment);

impl VolumeAttachment {
    fn shrink(api::VolumeAttachment { metadata, spec, status }: api::VolumeAttachment) -> Result<Self, DecodeError> {
        let status = status.unwrap_or_default();
        let message = |error: api::VolumeError| error.message.unwrap_or_default().into();
        let inline = spec.source.inline_volume_spec.and_then(|inline| inline.csi);
        let stock = metadata.managed_fields.iter().flatten().any(is_creation_by_stock_controller);
        Ok(Self {
            meta: Meta::from(&metadata),
            resource_version: metadata.resource_version.unwrap_or_default().into(),
            created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
            attacher: spec.attacher.into(),
            node_name: spec.node_name.into(),
            source: match (spec.source.persistent_volume_name, inline) {
                (Some(name), _) => AttachmentSource::Volume(name.into()),
                (None, Some(csi)) => AttachmentSource::Inline((&csi).into()),
                (None, None) => AttachmentSource::Unknown,
            },
            attached: status.attached,
            attach_error: status.attach_error.map(message),
            detach_error: status.detach_error.map(message),
            created_by_stock_controller: stock,
        })
    }
}

/// The spec is immutable, so whoever manages it created the object. Other controllers in that process touch metadata.
fn is_creation_by_stock_controller(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some("kube-controller-manager")
        && entry.fields_v1.as_ref().is_some_and(|fields| fields.0.get("f:spec").is_some())
}
