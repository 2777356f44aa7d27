//! How many pods of some group each node has.

use hashbrown::HashMap;

use super::NodeId;

/// Most pods have an entry of their own in one of these, so the entries are narrow. None holds zero.
#[derive(Default)]
pub(crate) struct Placements(HashMap<u32, i32>);

impl Placements {
    pub(crate) fn add(&mut self, node: NodeId, count: i64) {
        let held = self.0.entry(node as u32).or_default();
        *held += count as i32;
        if *held == 0 {
            self.0.remove(&(node as u32));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (NodeId, i64)> + Clone {
        self.0.iter().map(|(&node, &count)| (node as NodeId, count.into()))
    }
}
