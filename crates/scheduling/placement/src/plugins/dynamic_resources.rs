//! The scores that depend on devices.

use devices::{Findings, Prepared};
use model::Pod;

use super::Column;
use super::resources::Appraiser;
use crate::Profile;
use crate::cluster::{Load, NodeSet};
use crate::world::World;

/// DynamicResources prefers the nodes on which the pod gets its earlier alternatives.
pub(crate) fn score(world: &World, claims: &Prepared, findings: &Findings, nodes: &NodeSet) -> Column<'static> {
    let mut by_id = vec![0; nodes.len()];
    world.cluster.nodes(nodes).for_each(|(id, node)| by_id[id] = findings.preference(claims, node));
    Column::relative_to_highest(&by_id, nodes, |share| share)
}

/// A resource plugin's scores, with devices standing in for the resources that a class provides. `None` if the plugin
/// `weighs` none that the pod requests.
pub(crate) fn resource_scores(
    (world, profile, pod): (&World, &Profile, &Pod),
    nodes: &NodeSet,
    weighs: impl Fn(&model::Text) -> bool,
    score: fn(&Appraiser, &Load) -> i64,
) -> Option<Column<'static>> {
    let provided: Vec<_> = world.devices.provided(&pod.requests.real).filter(|resource| weighs(resource)).collect();
    let appraiser = (!provided.is_empty()).then(|| Appraiser::new(profile, &pod.requests, world.features))?;
    Some(Column::of(nodes, |id| {
        let (mut load, Some(node)) = (world.cluster.load(id).clone(), world.cluster.node(id)) else { return 0 };
        for resource in provided.iter().filter(|resource| node.allocatable.get_other(resource) == 0) {
            load.set_devices(resource, world.devices.usage(resource, node));
        }
        score(&appraiser, &load)
    }))
}
