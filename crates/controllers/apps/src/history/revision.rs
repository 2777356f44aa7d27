//! The ControllerRevision record, and the names and content of new ones.

use model::{
    DecodeError, Decoded, Dependent, Encoded, Encoding, Format, Kind, Labels, Meta, NewMetadata, Record, Resource,
    RevisionData, StringMap, Time, verbatim,
};
use prost::Message;
use serde::{Deserialize, Serialize};

/// Leaves room for any hash within a name's 253 bytes.
const MAX_PREFIX_LENGTH: usize = 223;

#[derive(Debug, PartialEq)]
pub(crate) struct ControllerRevision {
    pub(crate) meta: Meta,
    pub(crate) labels: Labels,
    pub(crate) created: i64,
    pub(crate) number: i64,
    /// Empty if another kind controls the revision. Operators keep large things in theirs.
    pub(crate) data: RevisionData,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Stored {
    #[prost(message, required, tag = "1")]
    metadata: StoredMetadata,
    #[prost(message, required, tag = "2")]
    data: RawExtension,
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMetadata {
    #[prost(message, optional, tag = "8")]
    creation_timestamp: Option<Time>,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: StringMap,
}

#[derive(Message, Serialize)]
struct New {
    #[prost(message, required, tag = "1")]
    metadata: NewMetadata,
    #[prost(message, required, tag = "2")]
    data: RawExtension,
    #[prost(int64, tag = "3")]
    revision: i64,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(transparent)]
struct RawExtension {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(with = "verbatim")]
    raw: Vec<u8>,
}

impl Record for ControllerRevision {
    /// JSON would escape the data again.
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let Stored { metadata, data, revision } = model::decode(encoding, bytes)?;
        let is_template = meta.controller().is_none_or(|owner| matches!(&*owner.kind, "StatefulSet" | "DaemonSet"));
        let record = Self {
            meta,
            labels: (&metadata.labels).into(),
            created: metadata.creation_timestamp.unwrap_or_default().seconds,
            number: revision,
            data: if is_template { data.raw.into() } else { RevisionData::default() },
        };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for ControllerRevision {
    const RESOURCE: Resource = Resource { group: "apps", version: "v1", plural: "controllerrevisions" };
}

impl Dependent for ControllerRevision {
    const NOUN: &'static str = "ControllerRevision";

    fn labels(&self) -> &Labels {
        &self.labels
    }
}

/// The server stores the data's bytes as they are sent.
pub(super) fn encode(metadata: NewMetadata, data: &RevisionData, revision: i64) -> Encoded {
    let data = RawExtension { raw: data.as_bytes().to_vec() };
    Encoded::new(["apps/v1", "ControllerRevision"], Encoding::Json, &New { metadata, data, revision })
}

pub(super) fn hash(data: &RevisionData, collision_count: i32) -> String {
    crate::hash::of(data.as_bytes(), Some(collision_count))
}

pub(super) fn name(owner: &str, hash: &str) -> String {
    format!("{owner:.MAX_PREFIX_LENGTH$}-{hash}")
}
