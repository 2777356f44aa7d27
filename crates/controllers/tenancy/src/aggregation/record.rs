//! The ClusterRole record.

use model::{
    DecodeError, Decoded, Encoding, Format, Kind, Labels, Meta, Name, Record, Resource, Selector, Shared, StringMap,
    nullable, verbatim,
};
use serde::{Deserialize, Serialize};

pub(super) const FIELD_MANAGER: &str = "clusterrole-aggregation-controller";

#[derive(Debug, PartialEq)]
pub(super) struct ClusterRole {
    pub(super) meta: Meta,
    pub(super) labels: Labels,
    pub(super) rules: Vec<Shared<Rule>>,
    pub(super) aggregation: Option<Aggregation>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Aggregation {
    pub(super) selectors: Vec<Selector>,
    pub(super) resource_version: Name,
    /// The role's rules were written by someone other than this controller or its stock twin.
    pub(super) has_foreign_rules: bool,
}

#[derive(PartialEq, Eq, Hash, prost::Message, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    #[prost(string, repeated, tag = "1")]
    #[serde(deserialize_with = "nullable")]
    verbs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    api_groups: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    non_resource_urls: Vec<String>,
}

model::messages! {
    struct WireRole {
        #[prost(message, required, tag = "1")] metadata: WireMetadata,
        #[prost(message, repeated, tag = "2")] #[serde(deserialize_with = "nullable")] rules: Vec<Rule>,
        #[prost(message, optional, tag = "3")] aggregation_rule: Option<AggregationRule>,
    }

    struct WireMetadata {
        #[prost(btree_map = "string, string", tag = "11")] #[serde(deserialize_with = "nullable")] labels: StringMap,
        #[prost(message, repeated, tag = "17")] managed_fields: Vec<ManagedFields>,
    }

    struct ManagedFields {
        #[prost(string, tag = "1")] manager: String,
    }

    struct AggregationRule {
        #[prost(bytes = "vec", repeated, tag = "1")] #[serde(deserialize_with = "pieces")] cluster_role_selectors: Vec<Vec<u8>>,
    }
}

fn pieces<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Vec<u8>>, D::Error> {
    #[derive(Deserialize)]
    struct Piece(#[serde(deserialize_with = "verbatim::deserialize")] Vec<u8>);
    Ok(Vec::<Piece>::deserialize(deserializer)?.into_iter().map(|piece| piece.0).collect())
}

impl ClusterRole {
    pub(super) fn selectors(&self) -> Option<&[Selector]> {
        self.aggregation.as_ref().map(|aggregation| aggregation.selectors.as_slice())
    }

    fn shrink(encoding: Encoding, bytes: &[u8], reads_selectors: bool) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let WireRole { metadata, rules, aggregation_rule } = model::decode(encoding, bytes)?;
        let managers = &metadata.managed_fields;
        let aggregation = aggregation_rule.filter(|_| reads_selectors).map(|rule| {
            let selectors = rule.cluster_role_selectors.iter().map(|selector| Selector::decode(encoding, selector));
            selectors.collect::<Result<_, _>>().map(|selectors| Aggregation {
                selectors,
                resource_version: resource_version.clone(),
                has_foreign_rules: !managers.is_empty() && managers.iter().all(|it| it.manager != FIELD_MANAGER),
            })
        });
        let record = Self {
            meta,
            labels: Labels::from(&metadata.labels),
            rules: rules.into_iter().map(Shared::new).collect(),
            aggregation: aggregation.transpose()?,
        };
        Ok(Decoded { record, resource_version })
    }
}

impl Record for ClusterRole {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        Self::shrink(encoding, bytes, true)
    }

    /// A role with a malformed selector keeps the rules that it has, and passes them on.
    fn salvage(encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        Some(Self::shrink(encoding, bytes, false).ok()?.record)
    }
}

impl Kind for ClusterRole {
    const RESOURCE: Resource = Resource { group: "rbac.authorization.k8s.io", version: "v1", plural: "clusterroles" };
}
