//! The HorizontalPodAutoscaler record.

use std::ops::RangeInclusive;

use features::{Feature, Features};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use model::{
    DecodeError, Decoded, Encoded, Encoding, Format, Kind, Meta, Name, Record, Resource, nullable, verbatim,
    without_field,
};
use serde::{Deserialize, Serialize};

use crate::{quantity, status::Status};

pub(crate) const API_VERSION: &str = "autoscaling/v2";
pub(crate) const KIND: &str = "HorizontalPodAutoscaler";

#[derive(Debug, PartialEq)]
pub struct Autoscaler {
    pub(crate) meta: Meta,
    pub(crate) generation: i64,
    pub(crate) spec: Spec,
    pub(crate) status: Status,
    /// As JSON. The stock role allows only `update` on the status, which replaces this too.
    metadata: Box<[u8]>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) scale_target_ref: Reference,
    pub(crate) min_replicas: Option<i32>,
    pub(crate) max_replicas: i32,
    #[serde(deserialize_with = "nullable")]
    pub(crate) metrics: Box<[Metric]>,
    pub(crate) behavior: Option<Box<Behavior>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) api_version: Name,
    pub(crate) kind: Name,
    pub(crate) name: Name,
}

/// An entry of `spec.metrics` or of `status.currentMetrics`. `kind` says which source it has.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metric {
    #[serde(rename = "type")]
    pub(crate) kind: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) resource: Option<Box<Source>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) container_resource: Option<Box<Source>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pods: Option<Box<Source>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) object: Option<Box<Source>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) external: Option<Box<Source>>,
}

/// The fields of every kind of source. Each kind has some.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Source {
    /// Of a resource.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) name: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub(crate) container: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) metric: Option<Box<Identifier>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) described_object: Option<Box<Reference>>,
    /// The spec's `target`, or the status's `current`.
    #[serde(rename = "current", alias = "target")]
    pub(crate) amount: Amount,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Identifier {
    pub(crate) name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Amount {
    #[serde(rename = "type", skip_serializing)]
    pub(crate) kind: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) average_value: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) average_utilization: Option<i32>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Behavior {
    pub(crate) scale_up: Rules,
    pub(crate) scale_down: Rules,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rules {
    pub(crate) stabilization_window_seconds: Option<u32>,
    pub(crate) select_policy: Name,
    #[serde(deserialize_with = "nullable")]
    pub(crate) policies: Box<[Policy]>,
    /// The server keeps it only if `HPAConfigurableTolerance` is on.
    pub(crate) tolerance: Option<Name>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Policy {
    #[serde(rename = "type")]
    pub(crate) kind: Name,
    pub(crate) value: i32,
    pub(crate) period_seconds: u32,
}

impl Spec {
    /// The ratios of usage to target that change nothing.
    pub(crate) fn tolerated(&self, default: f64) -> RangeInclusive<f64> {
        let tolerance = |rules: Option<&Rules>| {
            let millis = rules.and_then(|rules| quantity::parse(rules.tolerance.as_ref()?).ok());
            millis.map_or(default, |millis| millis as f64 / 1000.0)
        };
        let (down, up) = self.behavior.as_ref().map(|it| (&it.scale_down, &it.scale_up)).unzip();
        1.0 - tolerance(down)..=1.0 + tolerance(up)
    }
}

impl Metric {
    /// The status of this entry of the spec.
    pub(crate) fn with_current(&self, current: &Amount) -> Self {
        let mut status = self.clone();
        let Self { resource, container_resource, pods, object, external, .. } = &mut status;
        for source in [resource, container_resource, pods, object, external].into_iter().flatten() {
            source.amount = current.clone();
        }
        status
    }
}

impl Autoscaler {
    /// Scaling the target to zero by hand turns the autoscaler off.
    pub(crate) fn is_paused(&self, replicas: i32, features: Features) -> bool {
        let is_its_doing = match features.has(Feature::HPAScaleToZero) {
            true => self.status.is_scaled_to_zero(),
            false => self.spec.min_replicas == Some(0),
        };
        replicas == 0 && !is_its_doing
    }

    /// The object at this version, for its status subresource.
    pub(crate) fn with_status(&self, status: &Status) -> Encoded {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Update<'a> {
            api_version: &'a str,
            kind: &'a str,
            #[serde(serialize_with = "verbatim::serialize")]
            metadata: &'a [u8],
            status: &'a Status,
        }
        let update = Update { api_version: API_VERSION, kind: KIND, metadata: &self.metadata, status };
        // The metadata was read as JSON, so it can be written as JSON.
        let bytes = serde_json::to_vec(&update).unwrap_or_default();
        Encoded { api_version: API_VERSION, kind: KIND, encoding: Encoding::Json, bytes }
    }
}

impl Record for Autoscaler {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            #[serde(deserialize_with = "verbatim::deserialize")]
            metadata: Vec<u8>,
            spec: Spec,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Counted {
            generation: i64,
        }
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let Object { metadata, spec, status } = serde_json::from_slice(bytes)?;
        let metadata = without_field(encoding, &metadata, (17, "managedFields"))?;
        let Counted { generation } = serde_json::from_slice(&metadata)?;
        Ok(Decoded { record: Self { meta, generation, spec, status, metadata: metadata.into() }, resource_version })
    }
}

impl Kind for Autoscaler {
    const RESOURCE: Resource = Resource { group: "autoscaling", version: "v2", plural: "horizontalpodautoscalers" };
}
