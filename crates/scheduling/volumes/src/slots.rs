//! The attachment slots that are in use on a node.

use std::time::Duration;

use hashbrown::HashMap;
use model::Text;

use crate::detaches::Detach;

/// One distinct volume of a driver.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    pub driver: Text,
    pub id: SlotId,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SlotId {
    Handle(Text),
    /// `namespace/name` of a claim whose volume does not exist yet.
    Claim(Text),
}

/// The slots in use on one node, for the drivers that it limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub holders: HashMap<Slot, Holders>,
    pub per_driver: HashMap<Text, i32>,
    /// When the detach of each attachment that no pod uses times out.
    pub unused: HashMap<Slot, Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Holders {
    pub pods: u32,
    pub attached: bool,
    pub detach: Detach,
}
