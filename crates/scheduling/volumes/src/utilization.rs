//! How much of a node's storage a pod would take, which VolumeBinding scores.

use model::{Node, Text};
use smallvec::SmallVec;

use crate::binding::Match;
use crate::nodes::NodeVolumes;
use crate::{Needs, Prepared, Volumes};

impl Prepared {
    /// Whether this is VolumeBinding's work, and has volumes to choose or provision.
    pub fn has_unbound_claims(&self) -> bool {
        matches!(&self.0, Needs::Binding(needs) if needs.has_unbound())
    }
}

impl Volumes {
    /// For each class, the percentage that the pod's unbound claims request of the volumes that they would get on the
    /// node. If they would get none, it is of the capacity that they would be provisioned from.
    pub fn utilizations(&self, prepared: &Prepared, node: &Node) -> SmallVec<[i64; 2]> {
        let Needs::Binding(needs) = &prepared.0 else { return SmallVec::new() };
        let matches = needs.choose(node, self.nodes.get(&node.name).and_then(NodeVolumes::csi)).unwrap_or_default();
        let has_volumes = matches.iter().any(|chosen| chosen.volume.is_some());
        let mut classes = SmallVec::<[(&Text, i128, i128); 2]>::new();
        for Match { claim, volume, capacity } in matches {
            let offered = match volume {
                Some(volume) => Some(volume.capacity_bytes),
                None => capacity.filter(|_| !has_volumes).and_then(|it| it.free_bytes.or(it.largest_bytes)),
            };
            let Some(offered) = offered.map(i128::from) else { continue };
            let requested = i128::from(claim.requested_bytes);
            match classes.iter_mut().find(|(class, ..)| **class == claim.class) {
                None => classes.push((&claim.class, requested, offered)),
                // Each claim has a volume of its own, but they share a capacity.
                Some((_, all_requested, all_offered)) => {
                    *all_requested += requested;
                    *all_offered = if has_volumes { *all_offered + offered } else { offered };
                }
            }
        }
        let percentage = |requested: i128, offered| (requested * 100).checked_div(offered).unwrap_or(100).clamp(0, 100);
        classes.into_iter().map(|(_, requested, offered)| percentage(requested, offered) as i64).collect()
    }
}
