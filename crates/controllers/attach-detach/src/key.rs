//! The keys of the workqueue.

use crate::identity::VolumeOnNode;
use controller::Flow;
use model::Text;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Volume(VolumeKey),
    /// A node's `status.volumesAttached`.
    Node(Text),
    /// The gauges that count volumes.
    Metrics,
}

/// Each CSI driver has a pool of workers for each stage, so a webhook that hangs on one driver's creates delays nothing
/// else. A volume on a node has one stage at a time, and its keys for the others find nothing to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VolumeKey {
    pub(crate) id: VolumeOnNode,
    pub(crate) stage: Stage,
    pub(crate) driver: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// The watch shows no VolumeAttachment, and a pod needs the volume or one has just been created.
    Create,
    /// There is one, and a pod needs it.
    Attach,
    Detach,
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        match self {
            Self::Volume(VolumeKey { id: VolumeOnNode { node, .. }, .. }) | Self::Node(node) => Flow::of(node),
            Self::Metrics => Flow::of(()),
        }
    }

    fn pool(&self) -> Flow {
        match self {
            Self::Volume(key) => Flow::of((key.driver, key.stage)),
            Self::Node(_) | Self::Metrics => Flow::of(()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(key) => write!(f, "{}/{}", key.id.node, key.id.attachment_name()),
            Self::Node(node) => node.fmt(f),
            Self::Metrics => f.write_str("metrics"),
        }
    }
}
