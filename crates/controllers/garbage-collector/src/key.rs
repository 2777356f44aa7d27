//! What the collector's workqueue holds.

use std::fmt;

use controller::Flow;
use model::Text;

use crate::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// An object that a watch has shown, and its namespace.
    Object(ObjectId, Text),
    /// An owner that is known only from references, and the namespace of one of its dependents.
    VirtualOwner(ObjectId, Text),
    ForegroundRound,
    /// Also reads and trims the ledger, which thus has one writer.
    OrphanRound,
}

/// Each kind has workers of its own, which its namespaces share. So a hung webhook or API holds up only what needs it.
impl controller::Key for Key {
    fn pool(&self) -> Flow {
        match self {
            Self::Object(id, _) | Self::VirtualOwner(id, _) => Flow::of((&id.group, &id.kind)),
            round => Flow::of(round),
        }
    }

    fn flow(&self) -> Flow {
        match self {
            Self::Object(id, namespace) | Self::VirtualOwner(id, namespace) => {
                Flow::of((&id.group, &id.kind, namespace))
            }
            round => Flow::of(round),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id, _) | Self::VirtualOwner(id, _) => write!(f, "{:?} {}", id.kind, id.uid),
            Self::ForegroundRound => f.write_str("foreground round"),
            Self::OrphanRound => f.write_str("orphan round"),
        }
    }
}
