//! The scheduler's four volume plugins, as one synchronous state that does no I/O and is told the time.
//!
//! ```text
//! pod ──▶ claim ──▶ class ──▶ driver, capacities
//!  │       │ ▲
//!  │       ▼ │
//!  │      volume ◀── attachment
//!  ▼                     │
//! node ◀─────────────────┘ ◀── CSINode
//! ```
//!
//! [`Volumes::apply`], [`Volumes::pod_added`] and [`Volumes::pod_removed`] keep the state current, and each returns a
//! [`Hint`] for the queue. A pod's attempt calls [`Volumes::prepare`] once per plugin and [`Volumes::filter`] per
//! node. [`Volumes::reserve`] then gives the writes that bind its claims, and the pod itself is bound once
//! [`Volumes::binding_progress`] says so. [`Volumes::release`] ends the reservation, however it went.

mod assume_cache;
mod binding;
mod capacity;
mod change;
mod claims;
mod detaches;
mod failed_nodes;
mod hint;
mod limits;
mod multimap;
mod node_index;
mod nodes;
mod occupancy;
mod pool;
mod rejection;
mod reservation;
mod restrictions;
mod slots;
mod utilization;
mod zone;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use features::Features;
use hashbrown::{HashMap, HashSet};
use model::storage::{Claim, CsiDriver, StorageClass, VolumeAttachment};
use model::{Name, Node, Pod, Text, Uid};

use crate::assume_cache::AssumeCache;
use crate::capacity::Capacities;
pub use crate::change::{StorageChange, Update};
use crate::claims::Key;
use crate::failed_nodes::FailedNodes;
pub use crate::hint::Hint;
use crate::multimap::MultiMap;
use crate::nodes::{NodeVolumes, User};
use crate::pool::Pool;
pub use crate::rejection::{Code, Rejection};
use crate::reservation::Reservation;
pub use crate::reservation::{BIND_TIMEOUT_MESSAGE, Progress, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Plugin {
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
}

impl Plugin {
    /// In the order of the default profile.
    pub const ALL: [Self; 4] =
        [Self::VolumeRestrictions, Self::NodeVolumeLimits, Self::VolumeBinding, Self::VolumeZone];
}

#[derive(Default)]
pub struct Volumes {
    features: Features,
    claims: HashMap<Key, Arc<Claim>>,
    pool: Pool,
    classes: HashMap<Text, Arc<StorageClass>>,
    drivers: HashMap<Text, Arc<CsiDriver>>,
    capacities: Capacities,
    attachments: HashMap<Name, Arc<VolumeAttachment>>,
    nodes: HashMap<Text, NodeVolumes>,

    /// The placed pods that use each claim.
    users: MultiMap<Key, User>,
    /// The claims that name each volume.
    claimants: MultiMap<Text, Key>,
    /// The claims that have no volume, or name one that does not exist, by class.
    without_volume: HashMap<Text, HashSet<Key>>,
    /// The nodes on which each volume has an attachment.
    attached_to: MultiMap<Text, Text>,
    /// For each node that expects a detach, when the first one times out.
    detach_deadlines: BTreeSet<(Duration, Text)>,
    now: Duration,

    reservations: HashMap<Uid, Reservation>,
    /// The pods whose reservations wait for each claim.
    waiters: MultiMap<Key, Uid>,
    /// The node that each claim is about to be provisioned for.
    selected_nodes: AssumeCache<Key, Text>,
    failed_nodes: FailedNodes,
}

/// How a node is imagined to differ from what it is.
#[derive(Clone, Copy, Default)]
pub struct Trial<'a> {
    /// These pods have left, and the volumes that only they used have been detached.
    pub without: &'a [&'a Pod],
    /// These pods have joined.
    pub with: &'a [&'a Pod],
    /// The volumes that no pod there uses even now have been detached too, unless that is stuck.
    pub after_detaches: bool,
}

/// One plugin's work on one pod. It is good until the [`Volumes`] that made it next changes.
#[derive(Debug)]
pub struct Prepared(Needs);

#[derive(Debug)]
enum Needs {
    Restrictions(restrictions::Needs),
    Limits(limits::Needs),
    Binding(binding::Needs),
    Zone(zone::Needs),
}

impl Volumes {
    pub fn new(features: Features) -> Self {
        Self { features, ..Self::default() }
    }

    /// A plugin's PreFilter. `None` means that every node passes it.
    pub fn prepare(&self, plugin: Plugin, pod: &Pod) -> Result<Option<Prepared>, Rejection> {
        if pod.volumes.is_empty() {
            return Ok(None);
        }
        let needs = match plugin {
            Plugin::VolumeRestrictions => restrictions::Needs::of(pod, self)?.map(Needs::Restrictions),
            Plugin::NodeVolumeLimits => limits::Needs::of(pod, self).map(Needs::Limits),
            Plugin::VolumeBinding => binding::Needs::of(pod, self)?.map(Needs::Binding),
            Plugin::VolumeZone => zone::Needs::of(pod, self)?.map(Needs::Zone),
        };
        Ok(needs.map(Prepared))
    }

    /// A plugin's Filter.
    pub fn filter(&self, prepared: &Prepared, node: &Node, trial: Trial<'_>) -> Result<(), Rejection> {
        let here = self.nodes.get(&node.name);
        match &prepared.0 {
            Needs::Restrictions(needs) => needs.check(here, trial.without, trial.with),
            Needs::Limits(needs) => needs.check(here, trial, self),
            Needs::Binding(needs) => needs.choose(node, here.and_then(NodeVolumes::csi)).map(drop),
            Needs::Zone(needs) => needs.check(node),
        }
    }
}
