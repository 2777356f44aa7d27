//! What a watch needs to know about a type to keep it.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;

use crate::{Extensions, Meta, Name, Parts, QuantityError};

/// The form to ask the API server for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Protobuf,
    Json,
    /// `PartialObjectMetadata`, which every resource has.
    Metadata,
}

/// The form that the API server answered in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

#[derive(Debug, PartialEq)]
pub struct Decoded<R> {
    pub record: R,
    pub resource_version: Name,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Quantity(#[from] QuantityError),
    /// The bytes were well formed, but a value makes no sense.
    #[error("{0}")]
    Invalid(String),
}

/// The compact form of one object.
pub trait Record: PartialEq + fmt::Debug + Send + Sync + Sized + 'static {
    const FORMAT: Format;

    fn meta(&self) -> &Meta;

    /// `bytes` holds one object, without the protobuf envelope.
    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError>;

    /// Like [`Record::decode`], with these parts in place of the default ones.
    fn decode_parts(encoding: Encoding, bytes: &[u8], _parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        Self::decode(encoding, bytes)
    }

    /// Whether a reader of these parts can tell two unequal records apart, their extensions aside.
    fn differs_in(&self, _other: &Self, _parts: Parts) -> bool {
        true
    }

    /// A cautious stand-in for an object that [`Record::decode`] refused.
    fn salvage(_encoding: Encoding, _bytes: &[u8]) -> Option<Self> {
        None
    }

    /// [`extensible!`](crate::extensible) writes this and the next.
    fn extensions(&self) -> &Extensions {
        Extensions::NONE
    }

    fn extensions_mut(&mut self) -> Option<&mut Extensions> {
        None
    }

    /// [`Record::decode_parts`] and [`Record::extend`].
    fn decode_for(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let mut decoded = Self::decode_parts(encoding, bytes, parts)?;
        decoded.record.extend(encoding, bytes, parts);
        Ok(decoded)
    }

    /// Decodes the extensions among these parts.
    fn extend(&mut self, encoding: Encoding, bytes: &[u8], parts: Parts) {
        if parts.intersects(Parts::EXTENSIONS) {
            let extensions = Extensions::decode(self, encoding, bytes, parts);
            if let Some(place) = self.extensions_mut() {
                *place = extensions;
            }
        }
    }

    /// [`Record::differs_in`], with the extensions.
    fn differs_for(&self, other: &Self, parts: Parts) -> bool {
        self.extensions().differ_in(other.extensions(), parts) || self.differs_in(other, parts)
    }
}

/// Where a kind is served. The core group is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

/// A record of one fixed resource.
pub trait Kind: Record {
    const RESOURCE: Resource;
}

/// Implements [`Record`] and [`Kind`] for a `v1` resource that is read as JSON. The type needs a `meta` field and
/// `fn new(Meta, impl Deserialize) -> Self`, and its crate needs `serde_json`.
#[macro_export]
macro_rules! json_record {
    ($record:ty, $group:literal, $plural:literal) => {
        impl $crate::Record for $record {
            const FORMAT: $crate::Format = $crate::Format::Json;

            fn meta(&self) -> &$crate::Meta {
                &self.meta
            }

            fn decode(encoding: $crate::Encoding, bytes: &[u8]) -> Result<$crate::Decoded<Self>, $crate::DecodeError> {
                let $crate::Decoded { record, resource_version } =
                    <$crate::Meta as $crate::Record>::decode(encoding, bytes)?;
                Ok($crate::Decoded { record: Self::new(record, serde_json::from_slice(bytes)?), resource_version })
            }
        }

        impl $crate::Kind for $record {
            const RESOURCE: $crate::Resource = $crate::Resource { group: $group, version: "v1", plural: $plural };
        }
    };
}

/// Decodes a k8s-openapi type and shrinks it to its record.
pub fn decode_json<K, R>(
    bytes: &[u8],
    shrink: impl FnOnce(K) -> Result<R, DecodeError>,
) -> Result<Decoded<R>, DecodeError>
where
    K: DeserializeOwned + k8s_openapi::Metadata<Ty = ObjectMeta>,
{
    let object: K = serde_json::from_slice(bytes)?;
    let resource_version = object.metadata().resource_version.as_deref().unwrap_or_default().into();
    Ok(Decoded { record: shrink(object)?, resource_version })
}
