//! ImageLocality.

use features::Feature;
use model::NodeRules;

use super::{Column, MAX_SCORE};
use crate::cluster::NodeSet;
use crate::world::World;

const MIB: i64 = 1 << 20;
const WORTHLESS_BELOW: i64 = 23 * MIB;
const FULL_PER_CONTAINER: i64 = 1000 * MIB;

pub(crate) fn score(world: &World, rules: &NodeRules, nodes: &NodeSet) -> Column<'static> {
    let (cluster, counts_volumes) = (&world.cluster, world.features.has(Feature::ImageVolumeLocality));
    let images = rules.images.iter().chain(rules.volume_images.iter().filter(|_| counts_volumes));
    let mut present = images.filter_map(|image| cluster.index.images.get(image)).peekable();
    if present.peek().is_none() {
        return Column::Uniform(0);
    }
    let mut bytes = vec![0i64; cluster.width()];
    for sizes in present {
        // A rare image counts for less, or its few nodes would attract every pod.
        let share = sizes.iter().map(|(_, holders)| holders.len()).sum::<usize>() as f64 / cluster.node_count() as f64;
        for (size, holders) in sizes {
            let worth = (*size as f64 * share) as i64;
            holders.for_each(|id| bytes[id] = bytes[id].saturating_add(worth));
        }
    }
    let full = FULL_PER_CONTAINER * rules.images.len().max(1) as i64;
    let scale = |sum: i64| MAX_SCORE * (sum.clamp(WORTHLESS_BELOW, full) - WORTHLESS_BELOW) / (full - WORTHLESS_BELOW);
    Column::of(nodes, |id| scale(bytes[id]))
}
