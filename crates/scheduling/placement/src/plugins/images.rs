//! ImageLocality.

use features::Feature;
use model::{Node, NodeRules, Text};

use super::{Column, MAX_SCORE};
use crate::cluster::NodeSet;
use crate::world::World;

const MIB: i64 = 1 << 20;
const WORTHLESS_BELOW: i64 = 23 * MIB;
const FULL_PER_CONTAINER: i64 = 1000 * MIB;

fn size_on(node: &Node, image: &Text) -> i64 {
    node.images.iter().find(|held| held.name == *image).map_or(0, |held| held.bytes)
}

pub(crate) fn score(world: &World, rules: &NodeRules, nodes: &NodeSet) -> Column<'static> {
    let (cluster, counts_volumes) = (&world.cluster, world.features.has(Feature::ImageVolumeLocality));
    let images = rules.images.iter().chain(rules.volume_images.iter().filter(|_| counts_volumes));
    let mut present = images.filter_map(|image| cluster.index.images.get_key_value(image)).peekable();
    if present.peek().is_none() {
        return Column::Uniform(0);
    }
    let mut bytes = vec![0i64; cluster.width()];
    for (image, holders) in present {
        // A rare image counts for less, or its few nodes would attract every pod.
        let share = holders.len() as f64 / cluster.node_count() as f64;
        holders.for_each(|id| {
            let size = cluster.node(id).map_or(0, |node| size_on(node, image));
            bytes[id] = bytes[id].saturating_add((size as f64 * share) as i64);
        });
    }
    let full = FULL_PER_CONTAINER * rules.images.len().max(1) as i64;
    let scale = |sum: i64| MAX_SCORE * (sum.clamp(WORTHLESS_BELOW, full) - WORTHLESS_BELOW) / (full - WORTHLESS_BELOW);
    Column::of(nodes, |id| scale(bytes[id]))
}
