//! A pod template, kept whole. Equal specs are kept once, however many revisions hold them.

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{
    DecodeError, Encoded, Encoding, Labels, NewMetadata, OwnerRef, Shared,
    encoded::{merged, verbatim, without_field},
    wire,
};

const LABELS: (u32, &str) = (11, "labels");

/// Templates that one release of the API server sent are equal if they mean the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTemplate {
    pub labels: Labels,
    /// Of the two messages.
    pub encoding: Encoding,
    /// The metadata without the labels.
    pub metadata: Shared<Vec<u8>>,
    pub spec: Shared<Vec<u8>>,
}

/// A `PodTemplateSpec`, to embed in the message of a spec.
#[derive(Clone, Message, Deserialize, Serialize)]
#[serde(default)]
pub struct WireTemplate {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(with = "verbatim")]
    metadata: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(with = "verbatim")]
    spec: Vec<u8>,
}

impl PodTemplate {
    pub fn from_wire(encoding: Encoding, WireTemplate { metadata, spec }: WireTemplate) -> Result<Self, DecodeError> {
        let NewMetadata { labels, .. } = wire::decode_piece(encoding, &metadata)?;
        let metadata = without_field(encoding, &metadata, LABELS)?.into();
        Ok(Self { labels: (&labels).into(), encoding, metadata, spec: spec.into() })
    }

    pub fn to_wire(&self) -> WireTemplate {
        let labels = NewMetadata { labels: self.labels.to_map(), ..NewMetadata::default() };
        WireTemplate { metadata: merged(self.encoding, &self.metadata, &labels), spec: self.spec.to_vec() }
    }

    /// The metadata of a pod that `owner` controls, whose name the server makes from the owner's.
    pub fn pod_metadata(&self, owner: &OwnerRef) -> NewMetadata {
        let NewMetadata { annotations, finalizers, .. } =
            wire::decode_piece(self.encoding, &self.metadata).unwrap_or_default();
        NewMetadata {
            name: String::new(),
            generate_name: NewMetadata::name_prefix(&owner.name),
            labels: self.labels.to_map(),
            annotations,
            owner_references: vec![owner.into()],
            finalizers,
        }
    }

    pub fn pod(&self, metadata: &NewMetadata) -> Encoded {
        metadata.with_spec(["v1", "Pod"], self.encoding, self.spec.to_vec())
    }
}
