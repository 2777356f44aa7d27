//! What CSI drivers publish about themselves, their nodes and their free space.

use k8s_openapi::api::storage::v1 as api;
use serde::Deserialize;

use super::{InTreePlugin, annotation, bytes, json_kind};
use crate::{DecodeError, Meta, Selector, Shared, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiDriver {
    pub meta: Meta,
    pub attach_required: bool,
    /// The driver publishes [`StorageCapacity`] objects, and provisioning must respect them.
    pub reports_capacity: bool,
    /// `preventPodSchedulingIfMissing`.
    pub must_be_installed: bool,
}

/// k8s-openapi's type lacks the newest field.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WireDriver {
    spec: DriverSpec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DriverSpec {
    attach_required: Option<bool>,
    storage_capacity: Option<bool>,
    prevent_pod_scheduling_if_missing: Option<bool>,
}

crate::json_record!(CsiDriver, "storage.k8s.io", "csidrivers");

impl CsiDriver {
    fn new(meta: Meta, WireDriver { spec }: WireDriver) -> Self {
        Self {
            meta,
            attach_required: spec.attach_required != Some(false),
            reports_capacity: spec.storage_capacity == Some(true),
            must_be_installed: spec.prevent_pod_scheduling_if_missing == Some(true),
        }
    }
}

/// The drivers of the node with the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    pub meta: Meta,
    pub drivers: Shared<Vec<Text>>,
    /// How many volumes the node can hold, for each driver that sets a limit.
    pub limits: Shared<Vec<(Text, i32)>>,
    /// The in-tree plugins whose volumes this node's kubelet hands to CSI drivers.
    pub migrated_plugins: Shared<Vec<InTreePlugin>>,
}

json_kind!(CsiNode, api::CSINode);

impl CsiNode {
    pub fn has_migrated(&self, plugin: InTreePlugin) -> bool {
        self.migrated_plugins.contains(&plugin)
    }

    fn shrink(node: api::CSINode) -> Result<Self, DecodeError> {
        let migrated = annotation(&node.metadata, "storage.alpha.kubernetes.io/migrated-plugins").unwrap_or_default();
        let limit = |driver: &api::CSINodeDriver| Some(((&driver.name).into(), driver.allocatable.as_ref()?.count?));
        Ok(Self {
            meta: Meta::from(&node.metadata),
            drivers: node.spec.drivers.iter().map(|driver| Text::from(&driver.name)).collect(),
            limits: node.spec.drivers.iter().filter_map(limit).collect(),
            migrated_plugins: migrated.split(',').filter_map(InTreePlugin::named).collect(),
        })
    }
}

/// A CSIStorageCapacity: how large a volume of one class can be made for some nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct StorageCapacity {
    pub meta: Meta,
    pub class: Text,
    pub nodes: Selector,
    /// `maximumVolumeSize`, or else `capacity`.
    pub largest_bytes: Option<i64>,
    /// `capacity`, which all new volumes share.
    pub free_bytes: Option<i64>,
}

json_kind!(StorageCapacity, api::CSIStorageCapacity);

impl StorageCapacity {
    fn shrink(capacity: api::CSIStorageCapacity) -> Result<Self, DecodeError> {
        Ok(Self {
            meta: Meta::from(&capacity.metadata),
            class: capacity.storage_class_name.into(),
            nodes: Selector::from_api(capacity.node_topology.as_ref())?,
            free_bytes: bytes(capacity.capacity.as_ref())?,
            largest_bytes: bytes(capacity.maximum_volume_size.or(capacity.capacity).as_ref())?,
        })
    }
}
