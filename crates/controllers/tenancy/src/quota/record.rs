//! The ResourceQuota record.

use std::collections::HashSet;

use features::{Feature, Features};
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Metadata, Record, Requirement, Resource};
use serde::{Deserialize, Serialize};

use super::{
    amount::ResourceList,
    names::{Counted, is_extended, meaning},
};

#[derive(Debug, PartialEq)]
pub(super) struct ResourceQuota {
    pub(super) meta: Meta,
    pub(super) metadata: Metadata,
    pub(super) hard: ResourceList,
    /// An object counts if it meets all. Each key is the name of a scope.
    pub(super) scopes: Vec<Requirement>,
    pub(super) status: Status,
}

#[derive(PartialEq, prost::Message, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Status {
    #[prost(btree_map = "string, message", tag = "1")]
    pub(super) hard: ResourceList,
    #[prost(btree_map = "string, message", tag = "2")]
    pub(super) used: ResourceList,
}

model::messages! {
    struct WireQuota {
        #[prost(message, required, tag = "2")] spec: Spec,
        #[prost(message, required, tag = "3")] status: Status,
    }

    struct Spec {
        #[prost(btree_map = "string, message", tag = "1")] hard: ResourceList,
        #[prost(string, repeated, tag = "2")] scopes: Vec<String>,
        #[prost(message, required, tag = "3")] scope_selector: ScopeSelector,
    }

    struct ScopeSelector {
        #[prost(message, repeated, tag = "1")] match_expressions: Vec<ScopeRequirement>,
    }

    struct ScopeRequirement {
        #[prost(string, tag = "1")] scope_name: String,
        #[prost(string, tag = "2")] operator: String,
        #[prost(string, repeated, tag = "3")] values: Vec<String>,
    }
}

impl ResourceQuota {
    /// The resources that its figures depend on.
    pub(super) fn counted(&self, features: Features) -> HashSet<Counted> {
        let mut counted: HashSet<_> = self.hard.keys().filter_map(|name| Some(meaning(name)?.0)).collect();
        if self.hard.keys().any(|name| self.counts_devices_as(name, features)) {
            counted.extend([Counted::ResourceClaims, Counted::DeviceClasses]);
        }
        counted
    }

    /// Whether claims may be charged under this name, besides pods. They are in no scope.
    pub(super) fn counts_devices_as(&self, name: &str, features: Features) -> bool {
        features.has(Feature::DRAExtendedResource) && self.scopes.is_empty() && is_extended(name)
    }
}

impl Record for ResourceQuota {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let WireQuota { spec, status } = model::decode(encoding, bytes)?;
        let named = spec.scopes.iter().map(|scope| Requirement::parse(scope, "Exists", &[""; 0]));
        let selected = spec.scope_selector.match_expressions.iter();
        let selected = selected.map(|it| Requirement::parse(&it.scope_name, &it.operator, &it.values));
        let scopes = named.chain(selected).collect::<Result<_, _>>()?;
        let record = Self { meta, metadata: Metadata::of_object(encoding, bytes)?, hard: spec.hard, scopes, status };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for ResourceQuota {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "resourcequotas" };
}
