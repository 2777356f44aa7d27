//! Notices the changes to pods and nodes that their records leave out, since an extender may read anything.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use model::{DecodeError, Decoded, Encoding, Format, Meta, Name, Record};
use prost::Message;
use serde::Deserialize;

/// Differs for every write to an object.
#[derive(Debug, PartialEq)]
pub(crate) struct Revision {
    meta: Meta,
    resource_version: Name,
    /// A hash that a write to the status leaves as it is.
    pub(crate) without_status: u64,
}

#[derive(Deserialize, Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
}

#[derive(Deserialize, Hash, Message)]
#[serde(default)]
struct Metadata {
    #[prost(int64, tag = "7")]
    generation: i64,
    #[prost(btree_map = "string, bytes", tag = "11")]
    #[serde(deserialize_with = "as_bytes")]
    labels: BTreeMap<String, Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = "12")]
    #[serde(deserialize_with = "as_bytes")]
    annotations: BTreeMap<String, Vec<u8>>,
}

/// In protobuf, a value need not be UTF-8.
fn as_bytes<'de, D: serde::Deserializer<'de>>(json: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let map = Option::<BTreeMap<String, String>>::deserialize(json)?;
    Ok(map.into_iter().flatten().map(|(key, value)| (key, value.into_bytes())).collect())
}

impl Record for Revision {
    const FORMAT: Format = Format::Metadata;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let object = match encoding {
            Encoding::Protobuf => Object::decode(bytes)?,
            Encoding::Json => serde_json::from_slice(bytes)?,
        };
        let mut hasher = DefaultHasher::new();
        object.metadata.hash(&mut hasher);
        let record = Self { meta, resource_version: resource_version.clone(), without_status: hasher.finish() };
        Ok(Decoded { record, resource_version })
    }
}
