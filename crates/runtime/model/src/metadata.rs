//! Metadata to send: that of a new object, and that of an existing one, kept whole.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    DecodeError, Encoded, Encoding, OwnerRef, Time,
    encoded::{merged, verbatim, without_field},
    wire,
};

/// They are most of an object's metadata, and the server keeps them when an update has none.
const MANAGED_FIELDS: (u32, &str) = (17, "managedFields");
const ANNOTATIONS: (u32, &str) = (12, "annotations");

pub type StringMap = BTreeMap<String, String>;

/// The metadata of an object at one version. The stock roles allow only `update` on a status, which replaces this too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    pub generation: i64,
    /// In seconds since the Unix epoch.
    pub created: i64,
    encoding: Encoding,
    bytes: Box<[u8]>,
}

/// An object's three parts, undecoded.
#[derive(Message, Deserialize, Serialize)]
#[serde(default)]
struct Object {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(with = "verbatim")]
    metadata: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(serialize_with = "verbatim::serialize", skip_deserializing)]
    spec: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    #[serde(serialize_with = "verbatim::serialize", skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    status: Vec<u8>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Times {
    #[prost(int64, tag = "7")]
    generation: i64,
    #[prost(message, optional, tag = "8")]
    creation_timestamp: Option<Time>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    #[prost(string, tag = "6")]
    #[serde(skip_serializing_if = "String::is_empty")]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(deserialize_with = "wire::nullable")]
    annotations: StringMap,
}

impl Metadata {
    pub fn of_object(encoding: Encoding, object: &[u8]) -> Result<Self, DecodeError> {
        let Object { metadata, .. } = wire::decode(encoding, object)?;
        let bytes = without_field(encoding, &metadata, MANAGED_FIELDS)?;
        let Times { generation, creation_timestamp } = wire::decode(encoding, &bytes)?;
        Ok(Self { generation, created: creation_timestamp.unwrap_or_default().seconds, encoding, bytes: bytes.into() })
    }

    /// Decoded on each call, and so are the annotations.
    pub fn resource_version(&self) -> String {
        self.details().resource_version
    }

    pub fn annotations(&self) -> StringMap {
        self.details().annotations
    }

    #[must_use]
    pub fn with_annotation(&self, key: &str, value: &str) -> Self {
        let changes = Details { annotations: [(key.into(), value.into())].into(), ..Details::default() };
        Self { bytes: merged(self.encoding, &self.bytes, &changes).into(), ..*self }
    }

    #[must_use]
    pub fn without_annotation(&self, key: &str) -> Self {
        let mut others = Details { annotations: self.annotations(), ..Details::default() };
        match others.annotations.remove(key).and_then(|_| without_field(self.encoding, &self.bytes, ANNOTATIONS).ok()) {
            Some(rest) => Self { bytes: merged(self.encoding, &rest, &others).into(), ..*self },
            None => self.clone(),
        }
    }

    /// The object at this version, for its status subresource.
    pub fn with_status(&self, api_version_and_kind: [&'static str; 2], status: &(impl Message + Serialize)) -> Encoded {
        let object =
            Object { metadata: self.bytes.to_vec(), spec: Vec::new(), status: merged(self.encoding, &[], status) };
        Encoded::new(api_version_and_kind, self.encoding, &object)
    }

    /// Like [`Self::with_status`], for a kind that is only read as JSON.
    pub fn with_json_status(&self, api_version_and_kind: [&'static str; 2], status: &impl Serialize) -> Encoded {
        let status = serde_json::to_vec(status).unwrap_or_default();
        Encoded::new(
            api_version_and_kind,
            Encoding::Json,
            &Object { metadata: self.bytes.to_vec(), spec: Vec::new(), status },
        )
    }

    fn details(&self) -> Details {
        wire::decode(self.encoding, &self.bytes).unwrap_or_default()
    }
}

/// The metadata of an object to create.
#[derive(Clone, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewMetadata {
    #[prost(string, tag = "1")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub generate_name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    #[serde(deserialize_with = "wire::nullable", skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: StringMap,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(deserialize_with = "wire::nullable", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: StringMap,
    #[prost(message, repeated, tag = "13")]
    #[serde(deserialize_with = "wire::nullable", skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<NewOwnerRef>,
    #[prost(string, repeated, tag = "14")]
    #[serde(deserialize_with = "wire::nullable", skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
}

impl NewMetadata {
    /// The `generateName` of what an owner with this name makes.
    pub fn name_prefix(owner: &str) -> String {
        /// The server refuses a longer one.
        const MAX_LENGTH: usize = 253;
        if owner.len() < MAX_LENGTH { format!("{owner}-") } else { owner.into() }
    }

    /// `spec` is a message in this encoding.
    pub fn with_spec(&self, api_version_and_kind: [&'static str; 2], encoding: Encoding, spec: Vec<u8>) -> Encoded {
        let object = Object { metadata: merged(encoding, &[], self), spec, status: Vec::new() };
        Encoded::new(api_version_and_kind, encoding, &object)
    }
}

/// An owner reference as it is sent.
#[derive(Clone, Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewOwnerRef {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    uid: String,
    #[prost(string, tag = "5")]
    api_version: String,
    #[prost(bool, tag = "6")]
    controller: bool,
    #[prost(bool, tag = "7")]
    block_owner_deletion: bool,
}

impl From<&OwnerRef> for NewOwnerRef {
    fn from(owner: &OwnerRef) -> Self {
        Self {
            kind: owner.kind.to_string(),
            name: owner.name.to_string(),
            uid: owner.uid.to_string(),
            api_version: owner.api_version.to_string(),
            controller: owner.controller,
            block_owner_deletion: owner.block_owner_deletion,
        }
    }
}
