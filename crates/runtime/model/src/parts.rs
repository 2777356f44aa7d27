//! The parts of records. A part that no reader declares is not decoded, and a change to it wakes no one else.

use std::ops::BitOr;

/// A set of parts. Every record has its metadata and a few cheap fields in any case, and many have no more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parts(u64);

impl Parts {
    pub const NONE: Self = Self(0);
    /// What decides where a pod may run.
    pub const SCHEDULING: Self = Self(1);
    /// A pod's volumes, and whether its containers have stopped.
    pub const VOLUMES: Self = Self(2);
    /// A pod's readiness and age, a workload's replicas, template and status, and a budget's terms.
    pub const WORKLOAD: Self = Self(4);
    /// The index of a Job's pod and how it ended, with its readiness and age. Other pods have nothing of it.
    pub const JOB: Self = Self(8);
    /// With `WORKLOAD`, the requests of a pod's containers, its start time, and since when it is not ready.
    pub const AUTOSCALING: Self = Self(16);
    /// With `SCHEDULING`, a resizing pod holds the largest of three totals, and not the largest size of each container.
    pub const SEPARATE_TOTALS: Self = Self(128);
    /// What [`Record::decode`](crate::Record::decode) gives, and a reader gets unless it says otherwise.
    pub const DEFAULT: Self = Self(Self::SCHEDULING.0 | Self::VOLUMES.0);
    pub(crate) const EXTENSIONS: Self = Self(u64::MAX << 8);

    /// The program has a fixed number of extensions, so starting every controller shows whether they fit.
    pub(crate) fn extension(place: usize) -> Self {
        assert!(place < 56, "a set of parts holds 56 extensions");
        Self(1 << (8 + place))
    }

    pub fn contains(self, other: Self) -> bool {
        self | other == self
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
