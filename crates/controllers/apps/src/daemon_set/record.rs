//! The DaemonSet record.

use model::{
    DecodeError, Decoded, Encoding, Format, IntOrPercent, Kind, Meta, Metadata, Name, Owner, Record, Resource,
    RevisionData, Selector, Shared,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Debug, PartialEq)]
pub struct DaemonSet {
    pub(super) meta: Meta,
    pub(super) metadata: Metadata,
    pub(super) selector: Shared<Selector>,
    pub(super) template: RevisionData,
    /// The server counts changes of the template.
    pub(super) template_generation: Option<Name>,
    pub(super) strategy: Strategy,
    pub(super) min_ready_seconds: i32,
    pub(super) revision_history_limit: i32,
    pub(super) status: Status,
}

#[derive(Debug, PartialEq)]
pub(super) enum Strategy {
    /// Or one from a later release.
    OnDelete,
    /// An old pod goes before its successor is made, on at most this many nodes.
    MaxUnavailable(IntOrPercent),
    /// An old pod stays until its successor is available, on at most this many nodes.
    MaxSurge(IntOrPercent),
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) observed_generation: i64,
    pub(super) desired_number_scheduled: i32,
    pub(super) current_number_scheduled: i32,
    pub(super) updated_number_scheduled: i32,
    pub(super) number_misscheduled: i32,
    pub(super) number_ready: i32,
    pub(super) number_available: i32,
    pub(super) number_unavailable: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) collision_count: Option<i32>,
    #[serde(flatten)]
    pub(super) other_fields: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Annotated,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated {
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "deprecated.daemonset.template.generation")]
    template_generation: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(with = "model::verbatim")]
    selector: Vec<u8>,
    template: Map<String, Value>,
    update_strategy: UpdateStrategy,
    min_ready_seconds: i32,
    revision_history_limit: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdateStrategy {
    r#type: Name,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: IntOrPercent,
    max_surge: IntOrPercent,
}

impl Record for DaemonSet {
    /// A revision holds the template as the server writes it in JSON.
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let Object { metadata, spec, status } = serde_json::from_slice(bytes)?;
        let RollingUpdate { max_unavailable, max_surge } = spec.update_strategy.rolling_update;
        let record = Self {
            meta,
            metadata: Metadata::of_object(encoding, bytes)?,
            selector: Selector::decode(encoding, &spec.selector)?.into(),
            template: RevisionData::of_template(spec.template),
            template_generation: metadata.annotations.template_generation,
            strategy: match spec.update_strategy.r#type.as_str() {
                "RollingUpdate" if max_surge.rounded_up(1) > Some(0) => Strategy::MaxSurge(max_surge),
                "RollingUpdate" => Strategy::MaxUnavailable(max_unavailable),
                _ => Strategy::OnDelete,
            },
            min_ready_seconds: spec.min_ready_seconds,
            revision_history_limit: spec.revision_history_limit.unwrap_or(10),
            status,
        };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for DaemonSet {
    const RESOURCE: Resource = Resource { group: "apps", version: "v1", plural: "daemonsets" };
}

impl Owner for DaemonSet {
    const API_VERSION: &'static str = "apps/v1";
    const KIND: &'static str = "DaemonSet";

    fn selector(&self) -> &Shared<Selector> {
        &self.selector
    }
}
