//! VolumeBinding's score: the mean over classes of what the shape gives for the share of storage that a pod takes.

use super::Column;
use super::resources::interpolate;
use crate::Profile;
use crate::cluster::NodeSet;
use crate::world::World;

pub(crate) fn score(world: &World, profile: &Profile, claims: &volumes::Prepared, nodes: &NodeSet) -> Column<'static> {
    Column::of(nodes, |id| {
        let classes = world.cluster.node(id).map(|node| world.volumes.utilizations(claims, node)).unwrap_or_default();
        let sum: i64 = classes.iter().map(|utilization| interpolate(&profile.storage_shape, *utilization)).sum();
        (sum as f64 / classes.len().max(1) as f64).round() as i64
    })
}
