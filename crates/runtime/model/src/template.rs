//! A pod template, kept whole. Equal specs are kept once, however many revisions hold them.

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{Encoded, Encoding, Labels, OwnerRef, Shared, encoded::verbatim};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTemplate {
    pub labels: Labels,
    annotations: Shared<BTreeMap<String, String>>,
    finalizers: Shared<Vec<String>>,
    encoding: Encoding,
    spec: Shared<Vec<u8>>,
}

/// A `PodTemplateSpec`, and also a new `Pod`.
#[derive(Message, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct WireTemplate {
    #[prost(message, required, tag = "1")]
    metadata: WireMetadata,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(with = "verbatim")]
    spec: Vec<u8>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    #[prost(string, tag = "2")]
    generate_name: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<WireOwner>,
    #[prost(string, repeated, tag = "14")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    finalizers: Vec<String>,
}

#[derive(Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct WireOwner {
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

impl PodTemplate {
    pub(crate) fn from_wire(encoding: Encoding, WireTemplate { metadata, spec }: WireTemplate) -> Self {
        let WireMetadata { labels, annotations, finalizers, .. } = metadata;
        let (annotations, finalizers, spec) = (annotations.into(), finalizers.into(), spec.into());
        Self { labels: (&labels).into(), annotations, finalizers, encoding, spec }
    }

    /// A pod whose name the server makes from `generate_name`.
    pub fn new_pod(&self, generate_name: String, owner: &OwnerRef) -> Encoded {
        let owner = WireOwner {
            kind: owner.kind.to_string(),
            name: owner.name.to_string(),
            uid: owner.uid.to_string(),
            api_version: owner.api_version.to_string(),
            controller: owner.controller,
            block_owner_deletion: owner.block_owner_deletion,
        };
        let metadata = WireMetadata {
            generate_name,
            labels: self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            annotations: BTreeMap::clone(&self.annotations),
            owner_references: vec![owner],
            finalizers: self.finalizers.to_vec(),
        };
        Encoded::new(["v1", "Pod"], self.encoding, &WireTemplate { metadata, spec: self.spec.to_vec() })
    }
}
