//! The API's messages, cut down to the fields we read. Each decodes from protobuf and from JSON.
//!
//! Go writes non-pointer fields even when they are empty, so only fields that are pointers there are options here.

pub(crate) mod inline;
mod node;
mod pod;

use std::collections::BTreeMap;
use std::fmt;

use prost::Message;
use serde::de::{DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer};

pub(crate) use self::inline::Str;
pub(crate) use self::node::*;
pub(crate) use self::pod::*;
use crate::{DecodeError, Decoded, Encoding};

pub fn decode<M>(encoding: Encoding, bytes: &[u8]) -> Result<M, DecodeError>
where
    M: Message + DeserializeOwned + Default,
{
    Ok(match encoding {
        Encoding::Protobuf => M::decode(bytes)?,
        Encoding::Json => serde_json::from_slice(bytes)?,
    })
}

/// Like [`decode`], for a [`verbatim`](crate::verbatim) piece of an object. One that was absent is empty.
pub fn decode_piece<M>(encoding: Encoding, bytes: &[u8]) -> Result<M, DecodeError>
where
    M: Message + DeserializeOwned + Default,
{
    if bytes.is_empty() { Ok(M::default()) } else { decode(encoding, bytes) }
}

/// Declares messages that decode from both encodings and ignore unknown fields.
macro_rules! messages {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(prost::Message, serde::Deserialize)]
        #[prost(prost_path = "crate::wire::inline")]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name {
            $($(#[$attribute])* pub(crate) $field: $kind,)*
        }
    )*};
}
pub(crate) use messages;

/// Go writes `null` for an empty list that is not marked `omitempty`.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(crate) type StringMap = BTreeMap<Str, Str>;
pub(crate) type ResourceList = BTreeMap<Str, Quantity>;

messages! {
    /// A message whose presence is all that matters.
    struct Present {}

    struct MetadataOnly {
        #[prost(message, required, tag = "1")] metadata: ObjectMeta,
    }

    struct ObjectMeta {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, tag = "3")] namespace: Str,
        #[prost(string, tag = "5")] uid: Str,
        #[prost(string, tag = "6")] resource_version: Str,
        #[prost(int64, tag = "7")] generation: i64,
        #[prost(message, optional, tag = "9")] deletion_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "11")] #[serde(deserialize_with = "nullable")] labels: StringMap,
        #[prost(message, repeated, tag = "13")] #[serde(deserialize_with = "nullable")] owner_references: Vec<OwnerReference>,
        #[prost(string, repeated, tag = "14")] #[serde(deserialize_with = "nullable")] finalizers: Vec<Str>,
    }

    /// Annotations can be large and few are read, so [`ObjectMeta`] leaves them to this.
    struct Annotated {
        #[prost(message, required, tag = "1")] metadata: AnnotatedMeta,
    }

    struct AnnotatedMeta {
        #[prost(string, tag = "1")] name: Str,
        #[prost(string, tag = "3")] namespace: Str,
        #[prost(string, tag = "5")] uid: Str,
        #[prost(string, tag = "6")] resource_version: Str,
        #[prost(message, optional, tag = "8")] creation_timestamp: Option<Time>,
        #[prost(btree_map = "string, string", tag = "12")] #[serde(deserialize_with = "nullable")] annotations: StringMap,
    }

    struct OwnerReference {
        #[prost(string, tag = "1")] kind: Str,
        #[prost(string, tag = "3")] name: Str,
        #[prost(string, tag = "4")] uid: Str,
        #[prost(string, tag = "5")] api_version: Str,
        #[prost(bool, tag = "6")] controller: bool,
        #[prost(bool, tag = "7")] block_owner_deletion: bool,
    }

    struct LabelSelector {
        #[prost(btree_map = "string, string", tag = "1")] match_labels: StringMap,
        #[prost(message, repeated, tag = "2")] match_expressions: Vec<Requirement>,
    }

    struct Requirement {
        #[prost(string, tag = "1")] key: Str,
        #[prost(string, tag = "2")] operator: Str,
        #[prost(string, repeated, tag = "3")] values: Vec<Str>,
    }

    struct NodeSelector {
        #[prost(message, repeated, tag = "1")] #[serde(deserialize_with = "nullable")] node_selector_terms: Vec<NodeSelectorTerm>,
    }

    struct NodeSelectorTerm {
        #[prost(message, repeated, tag = "1")] match_expressions: Vec<Requirement>,
        #[prost(message, repeated, tag = "2")] match_fields: Vec<Requirement>,
    }
}

impl ObjectMeta {
    pub(crate) fn decoded<R>(&self, record: R) -> Decoded<R> {
        Decoded { record, resource_version: self.resource_version.as_str().into() }
    }
}

impl Requirement {
    pub(crate) fn parse(&self) -> Result<crate::Requirement, DecodeError> {
        crate::Requirement::parse(&self.key, &self.operator, &self.values)
    }
}

/// In seconds since the Unix epoch. Protobuf has zero for a time that is not set.
#[derive(Clone, PartialEq, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        jiff::Timestamp::from_second(self.seconds).ok().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(|time| Self { seconds: time.as_second() })
    }
}

#[derive(Clone, PartialEq, Message)]
#[prost(prost_path = "inline")]
pub(crate) struct Quantity {
    #[prost(string, tag = "1")]
    text: Str,
}

/// Manifests may give a quantity as a number.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrNumber;

        impl Visitor<'_> for TextOrNumber {
            type Value = String;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a quantity")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
                Ok(text.trim().to_owned())
            }

            fn visit_i64<E: Error>(self, number: i64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_u64<E: Error>(self, number: u64) -> Result<String, E> {
                Ok(number.to_string())
            }

            fn visit_f64<E: Error>(self, number: f64) -> Result<String, E> {
                Ok(number.to_string())
            }
        }

        deserializer.deserialize_any(TextOrNumber).map(|text| Self { text: Str(text.into()) })
    }
}

pub(crate) fn quantities(list: &ResourceList) -> impl Iterator<Item = Result<(&str, crate::Quantity), DecodeError>> {
    list.iter().map(|(name, amount)| Ok((name.as_str(), amount.text.parse()?)))
}
