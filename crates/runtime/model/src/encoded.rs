//! Pieces of objects that pass through undecoded, so that fields we do not know survive, and the objects made of them.

use prost::{Message, encoding};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use crate::{DecodeError, Encoding};

const MANAGED_FIELDS_TAG: u32 = 17;

/// An object that is ready to be sent, without any protobuf envelope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub encoding: Encoding,
    pub bytes: Vec<u8>,
}

impl Encoded {
    /// `encoding` is that of the pieces in `object`.
    pub(crate) fn new(
        [api_version, kind]: [&'static str; 2],
        encoding: Encoding,
        object: &(impl Message + Serialize),
    ) -> Self {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Typed<'a, T> {
            api_version: &'a str,
            kind: &'a str,
            #[serde(flatten)]
            object: &'a T,
        }
        let bytes = match encoding {
            Encoding::Protobuf => object.encode_to_vec(),
            // The pieces were read as JSON, so they can be written as JSON.
            Encoding::Json => serde_json::to_vec(&Typed { api_version, kind, object }).unwrap_or_default(),
        };
        Self { api_version, kind, encoding, bytes }
    }
}

/// For `#[serde(with)]`: bytes that hold JSON, where prost has them hold a message.
pub(crate) mod verbatim {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        let json = if bytes.is_empty() { b"{}" } else { bytes };
        serde_json::from_slice::<&RawValue>(json).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        serde_json::to_vec(&Box::<RawValue>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// They are most of an object's metadata, and the server keeps them when an update has none.
pub(crate) fn without_managed_fields(encoding: Encoding, metadata: &[u8]) -> Result<Box<[u8]>, DecodeError> {
    if encoding == Encoding::Json {
        let mut fields: serde_json::Map<_, _> = serde_json::from_slice(metadata)?;
        fields.remove("managedFields");
        return Ok(serde_json::to_vec(&fields)?.into());
    }
    let (mut rest, mut kept) = (metadata, Vec::new());
    while !rest.is_empty() {
        let field = rest;
        let (tag, wire_type) = encoding::decode_key(&mut rest)?;
        encoding::skip_field(wire_type, tag, &mut rest, encoding::DecodeContext::default())?;
        if tag != MANAGED_FIELDS_TAG {
            kept.extend(&field[..field.len() - rest.len()]);
        }
    }
    Ok(kept.into())
}
