//! Volumes, and the objects that describe them.

use crate::Name;

pub(crate) mod wire {
    crate::wire::messages! {
        struct Volume {
            #[prost(string, tag = "1")] name: String,
        }
    }
}

/// A volume of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodVolume {
    pub name: Name,
}

impl PodVolume {
    pub(crate) fn from_wire(volume: wire::Volume) -> Option<Self> {
        Some(Self { name: volume.name.into() })
    }
}
