//! The StatefulSet record. The scheduler reads its selector, and its controller the rest.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    DecodeError, Decoded, Encoding, Format, IntOrPercent, Kind, Meta, Metadata, Name, Owner, Parts, Record, Resource,
    RevisionData, Selector, Shared, wire, workload::BySelector,
};

#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet {
    pub meta: Meta,
    pub selector: Shared<Selector>,
    /// Part of [`Parts::WORKLOAD`].
    pub workload: Option<Box<StatefulWorkload>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatefulWorkload {
    pub metadata: Metadata,
    pub ordinals: Range<u32>,
    pub is_parallel: bool,
    pub strategy: StatefulStrategy,
    pub min_ready_seconds: i32,
    /// A negative one keeps every revision.
    pub revision_history_limit: i32,
    pub service_name: Name,
    pub template: RevisionData,
    pub claim_templates: Vec<ClaimTemplate>,
    pub deletes_claims_when_scaled: bool,
    pub deletes_claims_when_deleted: bool,
    pub status: StatefulSetStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatefulStrategy {
    /// Or one from a later release.
    OnDelete,
    RollingUpdate {
        /// The server leaves it out if the user gave the strategy's type alone.
        partition: Option<u32>,
        /// In pods, and at least one.
        max_unavailable: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimTemplate {
    pub name: Name,
    /// The whole claim, with the selector's `matchLabels` among its labels.
    pub json: Shared<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatefulSetStatus {
    pub observed_generation: i64,
    pub replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub current_replicas: i32,
    pub updated_replicas: i32,
    pub current_revision: String,
    pub update_revision: String,
    pub collision_count: i32,
    #[serde(flatten)]
    pub other_fields: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    spec: Spec,
    status: StatefulSetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    selector: MatchLabels,
    template: Map<String, Value>,
    volume_claim_templates: Vec<WireClaim>,
    service_name: Name,
    pod_management_policy: Name,
    update_strategy: Strategy,
    revision_history_limit: Option<i32>,
    min_ready_seconds: i32,
    persistent_volume_claim_retention_policy: Retention,
    ordinals: Ordinals,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MatchLabels {
    match_labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct WireClaim {
    metadata: ClaimMetadata,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ClaimMetadata {
    #[serde(skip_serializing)]
    name: Name,
    labels: BTreeMap<String, String>,
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: Name,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    partition: u32,
    max_unavailable: IntOrPercent,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Retention {
    when_deleted: Name,
    when_scaled: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl StatefulWorkload {
    fn decode(json: &[u8]) -> Result<Self, DecodeError> {
        let Object { spec, status } = serde_json::from_slice(json)?;
        let claim_template = |mut claim: WireClaim| {
            claim.metadata.labels.extend(spec.selector.match_labels.clone());
            serde_json::to_string(&claim).map(|json| ClaimTemplate { name: claim.metadata.name, json: json.into() })
        };
        let (rolling, replicas) = (spec.update_strategy.rolling_update, spec.replicas.unwrap_or(1));
        let max_unavailable =
            rolling.as_ref().and_then(|it| it.max_unavailable.rounded_down(replicas.try_into().ok()?));
        Ok(Self {
            metadata: Metadata::of_object(Encoding::Json, json)?,
            ordinals: spec.ordinals.start..spec.ordinals.start.saturating_add(replicas),
            is_parallel: spec.pod_management_policy == "Parallel",
            strategy: match spec.update_strategy.r#type.as_str() {
                "RollingUpdate" => StatefulStrategy::RollingUpdate {
                    partition: rolling.map(|it| it.partition),
                    max_unavailable: max_unavailable.unwrap_or(1).max(1).unsigned_abs(),
                },
                _ => StatefulStrategy::OnDelete,
            },
            min_ready_seconds: spec.min_ready_seconds,
            revision_history_limit: spec.revision_history_limit.unwrap_or(10),
            service_name: spec.service_name,
            template: RevisionData::of_template(spec.template),
            claim_templates: spec.volume_claim_templates.into_iter().map(claim_template).collect::<Result<_, _>>()?,
            deletes_claims_when_scaled: spec.persistent_volume_claim_retention_policy.when_scaled == "Delete",
            deletes_claims_when_deleted: spec.persistent_volume_claim_retention_policy.when_deleted == "Delete",
            status,
        })
    }
}

impl Record for StatefulSet {
    /// A revision holds the template as the server writes it in JSON.
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let BySelector { metadata, spec } = wire::decode(encoding, bytes)?;
        Ok(metadata.decoded(Self { meta: Meta::from(&metadata), selector: spec.parse()?.into(), workload: None }))
    }

    fn decode_parts(encoding: Encoding, bytes: &[u8], parts: Parts) -> Result<Decoded<Self>, DecodeError> {
        let mut decoded = Self::decode(encoding, bytes)?;
        if parts.contains(Parts::WORKLOAD) {
            decoded.record.workload = Some(Box::new(StatefulWorkload::decode(bytes)?));
        }
        Ok(decoded)
    }

    fn differs_in(&self, other: &Self, parts: Parts) -> bool {
        parts.contains(Parts::WORKLOAD) || self.meta != other.meta || self.selector != other.selector
    }
}

impl Kind for StatefulSet {
    const RESOURCE: Resource = Resource { group: "apps", version: "v1", plural: "statefulsets" };
}

impl Owner for StatefulSet {
    const API_VERSION: &'static str = "apps/v1";
    const KIND: &'static str = "StatefulSet";

    fn selector(&self) -> &Shared<Selector> {
        &self.selector
    }
}
