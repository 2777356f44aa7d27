//! The ValidatingAdmissionPolicy record.

use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource, nullable};
use serde::Deserialize;

#[derive(Debug, PartialEq)]
pub(super) struct Policy {
    pub(super) meta: Meta,
    pub(super) generation: i64,
    /// Kept only until the status has caught up with it.
    pub(super) unchecked: Option<Spec>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) param_kind: Option<ParamKind>,
    pub(super) match_constraints: MatchConstraints,
    #[serde(deserialize_with = "nullable")]
    pub(super) variables: Vec<Expression>,
    #[serde(deserialize_with = "nullable")]
    pub(super) validations: Vec<Expression>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ParamKind {
    pub(super) api_version: String,
    pub(super) kind: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MatchConstraints {
    pub(super) resource_rules: Vec<ResourceRule>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResourceRule {
    pub(super) api_groups: Vec<String>,
    pub(super) api_versions: Vec<String>,
    pub(super) resources: Vec<String>,
}

/// A variable or a validation.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Expression {
    pub(super) name: String,
    pub(super) expression: String,
    pub(super) message_expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePolicy {
    metadata: Generation,
    spec: Spec,
    status: Generation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Generation {
    #[serde(alias = "observedGeneration")]
    generation: i64,
}

impl Record for Policy {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let WirePolicy { metadata: Generation { generation }, spec, status } = serde_json::from_slice(bytes)?;
        let record = Self { meta, generation, unchecked: (generation > status.generation).then_some(spec) };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for Policy {
    const RESOURCE: Resource =
        Resource { group: "admissionregistration.k8s.io", version: "v1", plural: "validatingadmissionpolicies" };
}
