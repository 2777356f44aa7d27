//! The devices that a claim holds, and the taints that slices and rules put on them.

use std::collections::BTreeMap;

use model::{
    DecodeError, Decoded, Encoding, Extension, Format, Kind, Meta, Record, Resource, ResourceClaim, Shared, Text, Time,
    json_record, nullable,
};
use serde::Deserialize;
use serde_json::Value;

pub(super) const NO_EXECUTE: &str = "NoExecute";
pub(super) const CONDITION: &str = "EvictionInProgress";

/// Its driver and its name.
pub(super) type Pool = (Text, Text);

#[derive(Debug, PartialEq, Deserialize)]
pub(super) struct AllocatedDevice {
    driver: Text,
    pool: Text,
    #[serde(rename = "device")]
    pub(super) name: Text,
    #[serde(default, deserialize_with = "nullable")]
    tolerations: Vec<Toleration>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Toleration {
    key: Text,
    operator: Text,
    value: Text,
    effect: Text,
    toleration_seconds: Option<i64>,
}

#[derive(Debug, PartialEq)]
pub(super) struct AllocatedDevices(Vec<AllocatedDevice>);

#[derive(Debug, PartialEq)]
pub(super) struct Slice {
    pub(super) meta: Meta,
    pub(super) pool: Pool,
    pub(super) generation: i64,
    pub(super) devices: Shared<Vec<Text>>,
    /// Those that evict, each with the name of its device.
    pub(super) taints: Vec<(Text, Taint)>,
}

/// A DeviceTaintRule.
#[derive(Debug, PartialEq)]
pub(super) struct Rule {
    pub(super) meta: Meta,
    pub(super) generation: i64,
    pub(super) spec: RuleSpec,
    pub(super) condition: Option<Condition>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RuleSpec {
    device_selector: Option<BTreeMap<String, Value>>,
    pub(super) taint: Taint,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    kind: String,
    pub(super) status: String,
    pub(super) message: String,
    pub(super) observed_generation: i64,
    pub(super) last_transition_time: Option<Time>,
}

#[derive(Deserialize)]
struct WireRule {
    metadata: WireRuleMetadata,
    spec: RuleSpec,
    #[serde(default)]
    status: WireRuleStatus,
}

#[derive(Deserialize)]
struct WireRuleMetadata {
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireRuleStatus {
    conditions: Vec<Condition>,
}

model::messages! {
    #[derive(PartialEq)]
    pub(super) struct Taint {
        #[prost(string, tag = "1")] key: String,
        #[prost(string, tag = "2")] value: String,
        #[prost(string, tag = "3")] effect: String,
        #[prost(message, optional, tag = "4")] time_added: Option<Time>,
    }

    struct WireSlice {
        #[prost(message, required, tag = "2")] spec: WireSliceSpec,
    }

    struct WireSliceSpec {
        #[prost(string, tag = "1")] driver: String,
        #[prost(message, required, tag = "2")] pool: WirePool,
        #[prost(message, repeated, tag = "6")] #[serde(deserialize_with = "nullable")] devices: Vec<WireDevice>,
    }

    struct WirePool {
        #[prost(string, tag = "1")] name: String,
        #[prost(int64, tag = "2")] generation: i64,
    }

    struct WireDevice {
        #[prost(string, tag = "1")] name: String,
        #[prost(message, repeated, tag = "8")] taints: Vec<Taint>,
    }
}

impl AllocatedDevice {
    pub(super) fn pool(&self) -> Pool {
        (self.driver.clone(), self.pool.clone())
    }

    /// When the taint would evict this device's pods if its effect were `NoExecute`, in seconds since the Unix epoch.
    /// `None` is never.
    pub(super) fn deadline(&self, taint: &Taint) -> Option<i64> {
        let matching = self.tolerations.iter().filter(|it| {
            matches!(it.effect.as_str(), "" | NO_EXECUTE)
                && (it.key.is_empty() || it.key == *taint.key)
                // An operator from a later release may well match, so it is taken to.
                && (it.value == *taint.value || !matches!(it.operator.as_str(), "" | "Equal"))
        });
        // One that lasts for ever sorts first, and so outweighs the others.
        let seconds = matching.map(|it| it.toleration_seconds).min().unwrap_or(Some(0))?;
        Some(taint.time_added.as_ref()?.seconds.saturating_add(seconds.max(0)))
    }
}

impl AllocatedDevices {
    pub(super) fn of(claim: &ResourceClaim) -> &[AllocatedDevice] {
        claim.extensions.get::<Self>().map_or(&[], |devices| &devices.0)
    }
}

impl Extension for AllocatedDevices {
    type Of = ResourceClaim;

    fn decode(claim: &ResourceClaim, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let claim: Value = claim.is_allocated.then(|| serde_json::from_slice(bytes))?.ok()?;
        Vec::deserialize(&claim["status"]["allocation"]["devices"]["results"]).ok().map(Self)
    }
}

impl Record for Slice {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let Decoded { record: meta, resource_version } = Meta::decode(encoding, bytes)?;
        let WireSliceSpec { driver, pool, devices } = model::decode::<WireSlice>(encoding, bytes)?.spec;
        let names = devices.iter().map(|device| Text::from(&device.name)).collect();
        let taints = devices.into_iter().flat_map(|WireDevice { name, taints }| {
            taints.into_iter().filter(|it| it.effect == NO_EXECUTE).map(move |taint| (Text::from(&name), taint))
        });
        let (generation, pool) = (pool.generation, (driver.into(), pool.name.into()));
        let record = Self { meta, pool, generation, devices: names, taints: taints.collect() };
        Ok(Decoded { record, resource_version })
    }
}

impl Kind for Slice {
    const RESOURCE: Resource = Resource { group: "resource.k8s.io", version: "v1", plural: "resourceslices" };
}

json_record!(Rule, "resource.k8s.io", "devicetaintrules");

impl Rule {
    fn new(meta: Meta, WireRule { metadata, spec, status }: WireRule) -> Self {
        let condition = status.conditions.into_iter().find(|it| it.kind == CONDITION);
        Self { meta, generation: metadata.generation, spec, condition }
    }

    pub(super) fn evicts(&self) -> bool {
        self.spec.taint.effect == NO_EXECUTE
    }

    /// A field that we do not know would narrow the choice, so a selector that has one selects nothing.
    pub(super) fn selects(&self, (driver, pool): &Pool, device: &str) -> bool {
        let holds = |(field, wanted): (&String, &Value)| match field.as_str() {
            "driver" => wanted == driver.as_str(),
            "pool" => wanted == pool.as_str(),
            "device" => wanted == device,
            _ => false,
        };
        self.spec.device_selector.as_ref().is_some_and(|selector| selector.iter().all(holds))
    }
}
