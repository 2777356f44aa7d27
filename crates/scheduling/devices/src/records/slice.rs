//! ResourceSlice.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as WireQuantity;
use model::{
    DecodeError, Decoded, Encoding, Format, Kind, Meta, Node, NodeSelector, NodeTerm, Quantity, Record, Resource,
    Shared, Text,
};
use serde::Deserialize;

use super::{Attribute, Flaw, OtherFields, PoolId, Profile, QualifiedName, WireObject, unreadable};
use crate::selector::Results;

const UNSUPPORTED_IN_SLICE: [&str; 4] =
    ["perDeviceNodeSelection", "sharedCounters", "partitionTypeAttribute", "skipNodeOperations"];
const UNSUPPORTED_IN_DEVICE: [&str; 7] = [
    "consumesCounters",
    "taints",
    "allowMultipleAllocations",
    "bindsToNode",
    "bindingConditions",
    "bindingFailureConditions",
    "nodeAllocatableResources",
];

#[derive(Debug, PartialEq)]
pub struct ResourceSlice {
    pub meta: Meta,
    pub(crate) pool: PoolId,
    pub(crate) generation: i64,
    /// How many slices this generation of the pool has when it is complete.
    pub(crate) slice_count: usize,
    pub(crate) reach: Reach,
    pub(crate) devices: Shared<Vec<Device>>,
}

/// The nodes that can use a slice's devices.
#[derive(Debug, PartialEq)]
pub(crate) enum Reach {
    Node(Text),
    Matching(Shared<NodeTerm>),
    Everywhere,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Device {
    pub name: Text,
    pub profile: Shared<Profile>,
    /// Why the device cannot be allocated. The phrase is about its slice.
    pub flaw: Option<Flaw>,
}

impl Reach {
    pub(crate) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Matching(term) => term.matches(node),
            Self::Everywhere => true,
        }
    }

    pub(crate) fn only_node(&self) -> Option<&Text> {
        if let Self::Node(name) = self { Some(name) } else { None }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSpec {
    driver: Text,
    pool: WirePool,
    node_name: Option<Text>,
    node_selector: Option<core::NodeSelector>,
    all_nodes: Option<bool>,
    devices: Option<Vec<WireDevice>>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WirePool {
    name: Text,
    #[serde(default)]
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Deserialize)]
struct WireDevice {
    name: Text,
    attributes: Option<BTreeMap<String, WireAttribute>>,
    capacity: Option<BTreeMap<String, WireCapacity>>,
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
struct WireCapacity {
    value: WireQuantity,
    #[serde(flatten)]
    other: OtherFields,
}

fn reach(spec: &WireSpec) -> Result<Reach, Flaw> {
    if let Some(name) = spec.node_name.as_ref().filter(|name| !name.is_empty()) {
        return Ok(Reach::Node(name.clone()));
    }
    match spec.node_selector.as_ref().map(NodeSelector::from_api).transpose().map_err(unreadable)? {
        Some(selector) => match <[NodeTerm; 1]>::try_from(selector.terms) {
            Ok([term]) => Ok(Reach::Matching(term.into())),
            Err(_) => Err(unreadable("spec.nodeSelector must have exactly one term")),
        },
        None if spec.all_nodes == Some(true) => Ok(Reach::Everywhere),
        None => Err(unreadable("spec sets none of nodeName, nodeSelector and allNodes")),
    }
}

fn attribute(wire: WireAttribute) -> Result<Attribute, Flaw> {
    if let Some(text) = wire.version {
        let version = text.parse().map_err(|_| unreadable(format_args!("{text:?} is not a semantic version")))?;
        return Ok(Attribute::Version(Shared::new(version)));
    }
    let value = wire.int.map(Attribute::Int).or(wire.bool.map(Attribute::Bool)).or(wire.string.map(Attribute::String));
    value.ok_or_else(|| wire.other.unknown_member("spec.devices[].attributes[]"))
}

fn capacity(wire: WireCapacity) -> Result<Quantity, Flaw> {
    wire.other.refuse("spec.devices[].capacity[]", &["requestPolicy"])?;
    wire.value.0.parse().map_err(unreadable)
}

/// The entries that `parse` accepts. The first refusal becomes the flaw, unless there is one.
fn entries<W, T>(
    wire: Option<BTreeMap<String, W>>,
    parse: fn(W) -> Result<T, Flaw>,
    driver: &str,
    flaw: &mut Option<Flaw>,
) -> Vec<(QualifiedName, T)> {
    let mut entries = Vec::with_capacity(wire.as_ref().map_or(0, BTreeMap::len));
    for (name, value) in wire.into_iter().flatten() {
        match parse(value) {
            Ok(value) => entries.push((QualifiedName::parse(&name, driver), value)),
            Err(refusal) => *flaw = flaw.take().or(Some(refusal)),
        }
    }
    entries
}

fn device(wire: WireDevice, driver: &Text, slice_flaw: Option<Flaw>) -> Device {
    let mut flaw = slice_flaw.or_else(|| wire.other.refuse("spec.devices[]", &UNSUPPORTED_IN_DEVICE).err());
    let profile = Profile {
        driver: driver.clone(),
        attributes: entries(wire.attributes, attribute, driver, &mut flaw),
        capacity: entries(wire.capacity, capacity, driver, &mut flaw),
        results: Results::default(),
    };
    Device { name: wire.name, profile: profile.into(), flaw }
}

impl Record for ResourceSlice {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let spec: WireSpec = super::part(object.spec)?;
        let reach = reach(&spec);
        let flaw = spec.other.refuse("spec", &UNSUPPORTED_IN_SLICE).err().or_else(|| reach.as_ref().err().cloned());
        Ok(object.decoded(Self {
            meta: object.meta(),
            devices: spec.devices.into_iter().flatten().map(|wire| device(wire, &spec.driver, flaw.clone())).collect(),
            pool: PoolId { driver: spec.driver, name: spec.pool.name },
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count,
            // Flawed devices are never allocated. They reach every node so that a pod that wants them is told why.
            reach: reach.unwrap_or(Reach::Everywhere),
        }))
    }
}

impl Kind for ResourceSlice {
    const RESOURCE: Resource = super::resource("resourceslices");
}
