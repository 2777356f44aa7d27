//! Device taints, their tolerations, and DeviceTaintRule.

use features::{Feature, Features};
use model::{DecodeError, Decoded, Encoding, Format, Kind, Meta, Record, Resource, Text};
use serde::{Deserialize, Serialize};

use super::WireObject;

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    key: Text,
    value: Text,
    effect: Text,
}

/// It is copied into the allocation, where taint eviction reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Toleration {
    #[serde(skip_serializing_if = "str::is_empty")]
    key: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    operator: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    value: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    effect: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    toleration_seconds: Option<i64>,
}

impl Taint {
    /// `None`, and the effects of later releases, bar nothing.
    pub(crate) fn bars(&self, tolerations: &[Toleration]) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute") && !tolerations.iter().any(|it| it.tolerates(self))
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                operator => operator == "Exists",
            }
    }
}

#[derive(Debug, PartialEq)]
pub struct DeviceTaintRule {
    pub meta: Meta,
    /// `None` selects no device.
    pub(crate) selector: Option<DeviceSelector>,
    pub(crate) taint: Taint,
}

/// An absent field matches any device.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct DeviceSelector {
    pub driver: Option<Text>,
    pub pool: Option<Text>,
    pub device: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSpec {
    device_selector: Option<DeviceSelector>,
    taint: Taint,
}

impl DeviceTaintRule {
    /// The API versions in which the server may have rules that are in force. Until a release has them by default,
    /// that depends on its flags.
    pub fn versions(features: Features) -> &'static [&'static str] {
        match [features, Features::of(features.release())].map(|it| it.has(Feature::DRADeviceTaintRules)) {
            [false, _] => &[],
            [true, false] => &["v1", "v1beta2", "v1alpha3"],
            [true, true] => &["v1"],
        }
    }
}

impl Record for DeviceTaintRule {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let WireSpec { device_selector, taint } = super::part(object.spec)?;
        Ok(object.decoded(Self { meta: object.meta(), selector: device_selector, taint }))
    }
}

impl Kind for DeviceTaintRule {
    const RESOURCE: Resource = super::resource("devicetaintrules");
}
