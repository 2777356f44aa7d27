//! The volumes that are wanted and those that are attached, for metrics.

use super::Planner;
use model::Text;

pub(crate) struct Tally<'a> {
    pub(crate) volume: &'a Text,
    pub(crate) node: &'a Text,
    pub(crate) pods: usize,
    pub(crate) attached: bool,
}

impl Planner {
    pub(crate) fn census(&self) -> impl Iterator<Item = Tally<'_>> {
        self.slots.iter().filter_map(|(id, slot)| {
            let attached = slot.published.is_some() || slot.tracker.current().is_some_and(|current| current.attached);
            Some(Tally { volume: slot.volume.as_ref()?, node: &id.node, pods: slot.wants.len(), attached })
        })
    }
}
