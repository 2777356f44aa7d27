//! What the records that are read as JSON share.

use base64::{Engine, prelude::BASE64_STANDARD};
use model::{Name, StringMap, Time, nullable};
use serde::{Deserialize, Deserializer, de::Error};

/// The metadata that [`model::Meta`] lacks. It has no `Debug`, since an annotation may hold a copy of a Secret.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Details {
    pub(crate) resource_version: Name,
    pub(crate) creation_timestamp: Option<Time>,
    #[serde(deserialize_with = "nullable")]
    pub(crate) labels: StringMap,
    #[serde(deserialize_with = "nullable")]
    pub(crate) annotations: StringMap,
}

/// Bytes that JSON has in base64.
pub(crate) fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text: String = nullable(deserializer)?;
    BASE64_STANDARD.decode(text).map_err(|_| D::Error::custom("a value is not base64"))
}

pub(crate) type Digest = [u8; 32];

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    let mut digest = Digest::default();
    digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
    digest
}
