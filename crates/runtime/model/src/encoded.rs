//! Pieces of objects that pass through undecoded, so that fields we do not know survive, and the objects made of them.

use std::collections::BTreeMap;

use prost::{Message, encoding};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, value::RawValue};

use crate::{DecodeError, Encoding};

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
    pub fn new(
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
pub mod verbatim {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        let json = if bytes.is_empty() { b"{}" } else { bytes };
        serde_json::from_slice::<&RawValue>(json).map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        serde_json::to_vec(&Box::<RawValue>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A message without one field, which is given by its protobuf tag and its JSON name.
pub fn without_field(encoding: Encoding, message: &[u8], (tag, name): (u32, &str)) -> Result<Vec<u8>, DecodeError> {
    if encoding == Encoding::Json && !message.is_empty() {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(message)?;
        fields.remove(name);
        return Ok(serde_json::to_vec(&fields)?);
    }
    let (mut rest, mut kept) = (message, Vec::new());
    while !rest.is_empty() {
        let field = rest;
        let (found, wire_type) = encoding::decode_key(&mut rest)?;
        encoding::skip_field(wire_type, found, &mut rest, encoding::DecodeContext::default())?;
        if found != tag {
            kept.extend(&field[..field.len() - rest.len()]);
        }
    }
    kept.shrink_to_fit();
    Ok(kept)
}

/// A message with the fields of `changes` merged in, as protobuf does it: maps and messages merge, lists grow, and other
/// values are replaced.
pub fn merged(encoding: Encoding, message: &[u8], changes: &(impl Message + Serialize)) -> Vec<u8> {
    fn merge(target: &mut Value, changes: Value) {
        match (target, changes) {
            (Value::Object(target), Value::Object(changes)) => {
                changes.into_iter().for_each(|(name, value)| merge(target.entry(name).or_insert(Value::Null), value));
            }
            (Value::Array(target), Value::Array(more)) => target.extend(more),
            (target, changes) => *target = changes,
        }
    }
    if encoding == Encoding::Protobuf {
        return [message, &changes.encode_to_vec()].concat();
    }
    let mut target = serde_json::from_slice(message).unwrap_or_default();
    merge(&mut target, serde_json::to_value(changes).unwrap_or_default());
    target.to_string().into_bytes()
}
