//! Totals over a DaemonSet's nodes, which change one node at a time.

use std::collections::HashMap;

use model::Text;

#[derive(Clone, Copy)]
pub(super) enum Count {
    Desired,
    Scheduled,
    Misscheduled,
    Ready,
    Available,
    Updated,
    /// The node uses up some of the rollout's limit: it is unavailable, or it surges.
    InProgress,
    /// The node has an available pod, whether it should or not.
    Serving,
    /// The node has any pod.
    Occupied,
}

const COUNTS: usize = Count::Occupied as usize + 1;

/// The totals that one node is in.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts(u16);

impl Counts {
    pub(super) fn set(&mut self, count: Count, applies: bool) {
        self.0 |= u16::from(applies) << count as usize;
    }
}

#[derive(Default)]
pub(super) struct Totals {
    /// Only the nodes that are in some total.
    by_node: HashMap<Text, Counts>,
    sums: [i32; COUNTS],
}

impl Totals {
    pub(super) fn replace(&mut self, node: &Text, new: Counts) {
        let old =
            if new == Counts::default() { self.by_node.remove(node) } else { self.by_node.insert(node.clone(), new) };
        for (index, sum) in self.sums.iter_mut().enumerate() {
            *sum += i32::from((new.0 >> index) & 1) - i32::from((old.unwrap_or_default().0 >> index) & 1);
        }
    }

    pub(super) fn includes(&self, node: &Text) -> bool {
        self.by_node.contains_key(node)
    }

    pub(super) fn of(&self, count: Count) -> i32 {
        self.sums[count as usize]
    }
}
