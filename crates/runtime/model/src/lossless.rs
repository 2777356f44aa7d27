//! A message that is decoded, changed and written back without losing the fields of later releases.

use std::ops::Deref;

use prost::{
    Message,
    bytes::{Buf, BufMut},
    encoding::{self, DecodeContext, WireType},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

/// A message that has every field up to this protobuf tag. Kubernetes gives each new field a higher one.
pub trait LastTag {
    const LAST_TAG: u32;
}

/// `M`, and the fields that it lacks. It must be written in the encoding in which it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lossless<M> {
    pub(crate) known: M,
    /// Nearly always empty, which takes no allocation.
    unknown: Box<[u8]>,
}

impl<M: Clone> Lossless<M> {
    /// The same unknown fields, with other known ones.
    #[must_use]
    pub fn with(&self, known: &M) -> Self {
        Self { known: known.clone(), unknown: self.unknown.clone() }
    }
}

impl<M> From<M> for Lossless<M> {
    fn from(known: M) -> Self {
        Self { known, unknown: Box::default() }
    }
}

impl<M> Deref for Lossless<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.known
    }
}

impl<M: Message + LastTag> Message for Lossless<M> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.known.encode_raw(buffer);
        buffer.put_slice(&self.unknown);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), prost::DecodeError> {
        if tag <= M::LAST_TAG {
            return self.known.merge_field(tag, wire_type, buffer, context);
        }
        let mut unknown = Vec::from(std::mem::take(&mut self.unknown));
        // Kubernetes' API uses only these two wire types.
        if wire_type == WireType::Varint {
            encoding::uint64::encode(tag, &encoding::decode_varint(buffer)?, &mut unknown);
        } else if wire_type == WireType::LengthDelimited {
            let mut value = Vec::<u8>::new();
            encoding::bytes::merge(wire_type, &mut value, buffer, context)?;
            encoding::bytes::encode(tag, &value, &mut unknown);
        } else {
            encoding::skip_field(wire_type, tag, buffer, context)?;
        }
        self.unknown = unknown.into();
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.known.encoded_len() + self.unknown.len()
    }

    fn clear(&mut self) {
        self.known.clear();
        self.unknown = Box::default();
    }
}

#[derive(Deserialize, Serialize)]
struct Json<M> {
    #[serde(flatten)]
    known: M,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl<M: Serialize> Serialize for Lossless<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json { known: &self.known, unknown: serde_json::from_slice(&self.unknown).unwrap_or_default() }
            .serialize(serializer)
    }
}

impl<'de, M: Deserialize<'de>> Deserialize<'de> for Lossless<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Json { known, unknown } = Json::deserialize(deserializer)?;
        let unknown = if unknown.is_empty() { Ok(Vec::new()) } else { serde_json::to_vec(&unknown) };
        Ok(Self { known, unknown: unknown.map_err(de::Error::custom)?.into() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ReplicationStatus;

    #[test]
    fn unknown_protobuf_fields_survive_at_both_levels() {
        // One replica, a condition with a number at tag 9, a string at tag 12, and a number at tag 13.
        let stored = [8, 1, 50, 5, 10, 1, b'C', 72, 0, 98, 2, b'h', b'i', 104, 172, 2];
        let status = Lossless::<ReplicationStatus>::decode(&stored[..]).unwrap();
        let written = status.with(&ReplicationStatus { replicas: 2, ..ReplicationStatus::clone(&status) });
        assert_eq!(written.encode_length_delimited_to_vec(), [&[16, 8, 2], &stored[2..]].concat());
    }

    #[test]
    fn unknown_json_fields_survive_at_both_levels() {
        let stored = json!({"replicas": 1, "conditions": [{"type": "C", "new": 0}], "newer": {"a": [1]}});
        let status = Lossless::<ReplicationStatus>::deserialize(&stored).unwrap();
        let written = json!(status.with(&ReplicationStatus { replicas: 2, ..ReplicationStatus::clone(&status) }));
        assert_eq!([&written["replicas"], &written["conditions"][0]["new"]], [2, 0]);
        assert_eq!(written["newer"], stored["newer"]);
    }
}
