//! The parts of a slice or of Endpoints that no controller decides. The stock roles allow only whole updates.

use jiff::Timestamp;
use model::{DecodeError, Encoded, Encoding, Labels, Meta, Name, NewMetadata, Record, merged, without_field};

use super::wire;

/// It tells kube-proxy how long a change took to reach it. Records leave it out, so it is never a reason to write.
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";

/// A field's protobuf tag and JSON name.
type Field = (u32, &'static str);

#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) meta: Meta,
    pub(crate) version: Name,
    pub(crate) encoding: Encoding,
    /// Without labels and annotations, and without managed fields, which the server keeps by itself.
    metadata: Box<[u8]>,
    /// Fields from a later release.
    unknown: Box<[u8]>,
}

impl Stored {
    /// Returns the labels and annotations too. `known` are the object's fields, with the largest first.
    pub(super) fn decode(
        encoding: Encoding,
        bytes: &[u8],
        known: &[Field],
    ) -> Result<(Self, [Labels; 2]), DecodeError> {
        let without = |message: Vec<u8>, fields: &[Field]| {
            fields.iter().try_fold(message, |message, field| without_field(encoding, &message, *field))
        };
        let decoded = Meta::decode(encoding, bytes)?;
        let wire::Object { metadata } = model::decode(encoding, bytes)?;
        let wire::Metadata { labels, mut annotations, .. } = model::decode_piece(encoding, &metadata)?;
        annotations.remove(TRIGGER_TIME);
        let stored = Self {
            meta: decoded.record,
            version: decoded.resource_version,
            encoding,
            metadata: without(metadata, &[(17, "managedFields"), (11, "labels"), (12, "annotations")])?.into(),
            unknown: without(bytes.to_vec(), known)?.into(),
        };
        Ok((stored, [Labels::from(&labels), Labels::from(&annotations)]))
    }
}

/// What a write starts from.
pub(crate) enum Base<'a> {
    /// The object at this version, which is then a precondition.
    Stored(&'a Stored),
    /// With its name and owner.
    New(Encoding, NewMetadata),
}

impl Base<'_> {
    pub(super) fn encode(
        self,
        [api_version, kind]: [&'static str; 2],
        [labels, annotations]: [&Labels; 2],
        trigger: Option<Timestamp>,
        content: &(impl prost::Message + serde::Serialize),
    ) -> Encoded {
        let (encoding, mut metadata, kept, unknown): (_, _, &[u8], &[u8]) = match self {
            Self::Stored(stored) => (stored.encoding, NewMetadata::default(), &stored.metadata, &stored.unknown),
            Self::New(encoding, metadata) => (encoding, metadata, &[], &[]),
        };
        (metadata.labels, metadata.annotations) = (labels.to_map(), annotations.to_map());
        metadata.annotations.extend(trigger.map(|time| (TRIGGER_TIME.into(), time.to_string())));
        let object = merged(encoding, unknown, &wire::Object { metadata: merged(encoding, kept, &metadata) });
        Encoded { api_version, kind, encoding, bytes: merged(encoding, &object, content) }
    }
}
