//! Everything that a verdict rests on, as plain data.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::world::Change;

#[derive(Default)]
pub(super) struct Evidence {
    /// From etcd, in order.
    pub(super) changes: Vec<Change>,
    /// From the API server's audit log.
    pub(super) writes: Vec<Write>,
    /// The UIDs that the workload deleted itself.
    pub(super) deleted_by_workload: BTreeSet<String>,
    pub(super) stalls: Vec<Stall>,
    /// The writes that were made to land under a successor that had caught up.
    pub(super) staged: Vec<StaleWrite>,
    /// What the replicas logged as stale writes.
    pub(super) reported: Vec<StaleWrite>,
    /// The lease duration less the renew deadline.
    pub(super) margin: SignedDuration,
}

/// A request of a replica's that could change something, whether it did or not.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Write {
    pub(super) replica: usize,
    pub(super) verb: String,
    pub(super) resource: String,
    pub(super) subresource: String,
    pub(super) name: String,
    /// The UID that the request is conditional on.
    pub(super) uid: Option<String>,
    /// The holder that a write to a Lease names.
    pub(super) holder: Option<String>,
    pub(super) timeout: Option<SignedDuration>,
    /// When it reached the replica's proxy.
    pub(super) sent: Timestamp,
    /// When the server had answered.
    pub(super) ended: Timestamp,
    pub(super) status: u64,
}

impl Write {
    pub(super) fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// A time in which a replica was paused, or its proxy got no CPU.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Stall {
    pub(super) replica: usize,
    pub(super) from: Timestamp,
    pub(super) to: Timestamp,
}

/// A binding or a new VolumeAttachment, by the object that it wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StaleWrite {
    pub(super) resource: &'static str,
    pub(super) name: String,
}
