//! Volumes, and the objects that describe them. The scheduler and attach-detach share these records.

mod access_modes;
mod attachment;
mod claim;
mod class;
mod csi;
mod in_tree;
mod pod_volume;
#[cfg(test)]
mod tests;
pub mod topology;
mod volume;
pub mod wire;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as ApiQuantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::access_modes::AccessModes;
pub use self::attachment::{AttachmentSource, VolumeAttachment};
pub use self::claim::{Claim, ClaimPhase};
pub use self::class::StorageClass;
pub use self::csi::{CsiDriver, CsiNode, StorageCapacity};
pub use self::in_tree::{CsiVolume, InTreePlugin, InlineCsi, TranslateError};
pub use self::pod_volume::{Disk, PodSource, PodVolume};
pub use self::volume::{ClaimRef, Migrated, PersistentVolume, VolumeSource};
use crate::{DecodeError, Quantity, Text};

/// Makes `$record` the record of a resource, by way of its k8s-openapi type and its own `shrink`.
macro_rules! json_kind {
    ($record:ty, $api:ty $(, $extensible:ident)?) => {
        impl crate::Record for $record {
            const FORMAT: crate::Format = crate::Format::Json;

            $(crate::$extensible!(no_other_parts);)?

            fn meta(&self) -> &crate::Meta {
                &self.meta
            }

            fn decode(_: crate::Encoding, bytes: &[u8]) -> Result<crate::Decoded<Self>, crate::DecodeError> {
                crate::decode_json::<$api, _>(bytes, Self::shrink)
            }
        }

        impl crate::Kind for $record {
            const RESOURCE: crate::Resource = crate::Resource {
                group: <$api as k8s_openapi::Resource>::GROUP,
                version: <$api as k8s_openapi::Resource>::VERSION,
                plural: <$api as k8s_openapi::Resource>::URL_PATH_SEGMENT,
            };
        }
    };
}
use json_kind;

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The class of a claim or volume. The annotation that preceded the field still overrides it.
fn class_name(meta: &ObjectMeta, field: Option<&str>) -> Text {
    annotation(meta, "volume.beta.kubernetes.io/storage-class").or(field).unwrap_or_default().into()
}

fn bytes(quantity: Option<&ApiQuantity>) -> Result<Option<i64>, DecodeError> {
    Ok(quantity.map(|quantity| quantity.0.parse::<Quantity>()).transpose()?.map(Quantity::units))
}
