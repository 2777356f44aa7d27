//! ResourceSlice.

use k8s_openapi::api::core::v1 as core;
use model::{
    DecodeError, Decoded, Encoding, Format, Kind, Meta, Node, NodeSelector, NodeTerm, Quantity, Record, Resource,
    Shared, Text,
};
use serde::Deserialize;

use super::device::{self, Counter, Device, WireCounterSet, WireDevice};
use super::{Flaw, OtherFields, PoolId, WireObject, unreadable};

const UNSUPPORTED_IN_SLICE: [&str; 2] = ["partitionTypeAttribute", "skipNodeOperations"];

#[derive(Debug, PartialEq)]
pub struct ResourceSlice {
    pub meta: Meta,
    pub(crate) pool: PoolId,
    pub(crate) generation: i64,
    /// How many slices this generation of the pool has when it is complete.
    pub(crate) slice_count: usize,
    /// Of the devices that have none of their own.
    pub(crate) reach: Reach,
    pub(crate) devices: Shared<Vec<Device>>,
    /// They are the whole pool's, whichever nodes the slice reaches.
    pub(crate) counters: Shared<Vec<(Counter, Quantity)>>,
}

/// The nodes that can use a device.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    Node(Text),
    Matching(Shared<NodeTerm>),
    Everywhere,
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

impl ResourceSlice {
    /// A slice without devices counts too, since it tells that its pool may have some for the node.
    pub(crate) fn reaches(&self, node: &Node) -> bool {
        self.reach.includes(node) && (self.devices.is_empty() || self.devices_for(node).next().is_some())
    }

    /// `node` must be one that the slice [reaches](Self::reaches).
    pub(crate) fn devices_for<'a>(&'a self, node: &Node) -> impl Iterator<Item = (usize, &'a Device)> {
        let devices = self.devices.iter().enumerate();
        devices.filter(|(_, device)| device.terms.reach.as_ref().is_none_or(|reach| reach.includes(node)))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireSpec {
    driver: Text,
    pool: WirePool,
    per_device_node_selection: Option<bool>,
    devices: Option<Vec<WireDevice>>,
    shared_counters: Option<Vec<WireCounterSet>>,
    #[serde(flatten)]
    reach: WireReach,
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
#[serde(rename_all = "camelCase")]
pub(super) struct WireReach {
    node_name: Option<Text>,
    node_selector: Option<core::NodeSelector>,
    all_nodes: Option<bool>,
}

impl WireReach {
    pub(super) fn parse(&self, path: &str) -> Result<Reach, Flaw> {
        if let Some(name) = self.node_name.as_ref().filter(|name| !name.is_empty()) {
            return Ok(Reach::Node(name.clone()));
        }
        match self.node_selector.as_ref().map(NodeSelector::from_api).transpose().map_err(unreadable)? {
            Some(selector) => match <[NodeTerm; 1]>::try_from(selector.terms) {
                Ok([term]) => Ok(Reach::Matching(term.into())),
                Err(_) => Err(unreadable(format_args!("{path}.nodeSelector must have exactly one term"))),
            },
            None if self.all_nodes == Some(true) => Ok(Reach::Everywhere),
            None => Err(unreadable(format_args!("{path} sets none of nodeName, nodeSelector and allNodes"))),
        }
    }
}

impl Record for ResourceSlice {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let spec: WireSpec = super::part(object.spec)?;
        let per_device = spec.per_device_node_selection == Some(true);
        let reach = if per_device { Ok(Reach::Everywhere) } else { spec.reach.parse("spec") };
        let flaw = spec.other.refuse("spec", &UNSUPPORTED_IN_SLICE).err().or_else(|| reach.as_ref().err().cloned());
        let device = |wire| device::device(wire, &spec.driver, per_device, flaw.clone());
        Ok(object.decoded(Self {
            meta: object.meta(),
            devices: spec.devices.into_iter().flatten().map(device).collect(),
            counters: device::counters(&spec.shared_counters.unwrap_or_default()).collect(),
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
