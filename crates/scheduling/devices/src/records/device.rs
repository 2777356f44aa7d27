//! A device of a ResourceSlice.

use std::collections::BTreeMap;

use features::Feature;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as WireQuantity;
use model::{Quantity, Shared, Text};
use serde::Deserialize;

use super::capacity::{Capacity, RequestPolicy, WireAmount};
use super::slice::{Reach, WireReach};
use super::{Amounts, Attribute, Flaw, OtherFields, Profile, QualifiedName, Taint, unreadable};
use crate::selector::Results;

/// Node-allocatable resources have one name in 1.36 and another from 1.37.
const UNSUPPORTED_IN_DEVICE: [&str; 2] = ["nodeAllocatableResources", "nodeAllocatableResourceMappings"];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Device {
    pub name: Text,
    pub profile: Shared<Profile>,
    pub terms: Shared<Terms>,
    /// Why the device cannot be allocated. The phrase is about its slice.
    pub flaw: Option<Flaw>,
}

/// What decides, besides selectors, whether and how a device is allocated.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    /// Set if its slice has `perDeviceNodeSelection`.
    pub reach: Option<Reach>,
    pub taints: Vec<Taint>,
    /// What it takes from its pool's counters while it is in use.
    pub counters: Vec<(Counter, Quantity)>,
    pub capacities: Vec<Capacity>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Text>,
    pub binding_failure_conditions: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Counter {
    pub set: Text,
    pub name: Text,
}

impl Device {
    pub(crate) fn is_shareable(&self) -> bool {
        self.profile.allows_multiple_allocations
    }

    /// The features that must be on for it to be allocated.
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let terms = &*self.terms;
        let needs = [
            (Feature::DRAPartitionableDevices, terms.reach.is_some() || !terms.counters.is_empty()),
            (Feature::DRAConsumableCapacity, self.is_shareable()),
            (Feature::DRADeviceBindingConditions, !terms.binding_conditions.is_empty()),
        ];
        needs.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature))
    }

    /// What a request consumes of each of the capacities, or `None` if the device can never meet it. A device that is
    /// not shareable goes whole, so the request only filters, and the list is empty.
    pub(crate) fn share_for(&self, requested: &Amounts) -> Option<Amounts> {
        let (capacities, driver) = (&self.terms.capacities, &self.profile.driver);
        let is_offered = |(name, amount): &(Text, Quantity)| {
            capacities.iter().any(|capacity| capacity.is_named(name, driver) && *amount <= capacity.value)
        };
        let consumed = |capacity: &Capacity| {
            let requested = requested.iter().filter(|(name, _)| capacity.is_named(name, driver));
            Some((capacity.name.clone(), capacity.consumed_by(requested.map(|(_, amount)| *amount).max())?))
        };
        let consumable = if self.is_shareable() { &capacities[..] } else { &[] };
        requested.iter().all(is_offered).then(|| consumable.iter().map(consumed).collect())?
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WireDevice {
    name: Text,
    attributes: Option<BTreeMap<String, WireAttribute>>,
    capacity: Option<BTreeMap<String, WireCapacity>>,
    taints: Option<Vec<Taint>>,
    consumes_counters: Option<Vec<WireCounterSet>>,
    allow_multiple_allocations: Option<bool>,
    binds_to_node: Option<bool>,
    binding_conditions: Option<Vec<Text>>,
    binding_failure_conditions: Option<Vec<Text>>,
    #[serde(flatten)]
    reach: WireReach,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
struct WireAttribute {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Text>,
    version: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireCapacity {
    value: WireQuantity,
    request_policy: Option<RequestPolicy>,
}

/// What a slice offers of a counter set, or what a device consumes of it.
#[derive(Deserialize)]
pub(super) struct WireCounterSet {
    #[serde(alias = "counterSet")]
    name: Text,
    counters: Option<BTreeMap<Text, WireCounter>>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
struct WireCounter {
    value: WireAmount,
}

pub(super) fn counters(sets: &[WireCounterSet]) -> impl Iterator<Item = (Counter, Quantity)> {
    sets.iter().flat_map(|set| {
        let counter = |name: &Text| Counter { set: set.name.clone(), name: name.clone() };
        set.counters.iter().flatten().map(move |(name, wire)| (counter(name), wire.value.0))
    })
}

fn attribute(wire: WireAttribute) -> Result<Attribute, Flaw> {
    if let Some(text) = wire.version {
        let version = text.parse().map_err(|_| unreadable(format_args!("{text:?} is not a semantic version")))?;
        return Ok(Attribute::Version(Shared::new(version)));
    }
    let value = wire.int.map(Attribute::Int).or(wire.bool.map(Attribute::Bool)).or(wire.string.map(Attribute::String));
    value.ok_or_else(|| wire.other.unknown_member("spec.devices[].attributes[]"))
}

fn capacity(name: String, wire: WireCapacity) -> Result<Capacity, Flaw> {
    let value = wire.value.0.parse().map_err(unreadable)?;
    Ok(Capacity { name: name.into(), value, policy: wire.request_policy.unwrap_or_default() })
}

/// A refusal becomes the flaw, unless there is one.
fn accepted<T>(parsed: Result<T, Flaw>, flaw: &mut Option<Flaw>) -> Option<T> {
    parsed.map_err(|refusal| _ = flaw.get_or_insert(refusal)).ok()
}

pub(super) fn device(wire: WireDevice, driver: &Text, selects_nodes: bool, mut flaw: Option<Flaw>) -> Device {
    let consumed = wire.consumes_counters.unwrap_or_default();
    accepted(wire.other.refuse("spec.devices[]", &UNSUPPORTED_IN_DEVICE), &mut flaw);
    for set in &consumed {
        accepted(set.other.refuse("spec.devices[].consumesCounters[]", &["compatibilityGroups"]), &mut flaw);
    }
    let attributes = (wire.attributes.into_iter().flatten())
        .filter_map(|(name, it)| Some((QualifiedName::parse(&name, driver), accepted(attribute(it), &mut flaw)?)))
        .collect();
    let capacities = wire.capacity.into_iter().flatten().map(|(name, it)| capacity(name, it));
    let capacities: Vec<_> = capacities.filter_map(|parsed| accepted(parsed, &mut flaw)).collect();
    let profile = Profile {
        driver: driver.clone(),
        attributes,
        capacity: capacities.iter().map(|it| (QualifiedName::parse(&it.name, driver), it.value)).collect(),
        allows_multiple_allocations: wire.allow_multiple_allocations == Some(true),
        results: Results::default(),
    };
    let terms = Terms {
        reach: selects_nodes.then(|| accepted(wire.reach.parse("spec.devices[]"), &mut flaw)).flatten(),
        taints: wire.taints.unwrap_or_default(),
        counters: counters(&consumed).collect(),
        capacities,
        binds_to_node: wire.binds_to_node == Some(true),
        binding_conditions: wire.binding_conditions.unwrap_or_default(),
        binding_failure_conditions: wire.binding_failure_conditions.unwrap_or_default(),
    };
    Device { name: wire.name, profile: profile.into(), terms: terms.into(), flaw }
}
