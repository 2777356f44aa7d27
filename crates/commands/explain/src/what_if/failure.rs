//! `--fail`: kubelets fall silent, and the node controllers find out.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use model::Text;

use super::drain::{movable_pods, remaining};
use crate::json::items;
use crate::simulation::key::{Key, PODS};
use crate::simulation::{Group, LARGE_ZONE, NODE_GRACE, Origin, REST, Simulation};

/// A pod that tolerates a dead node for longer counts as staying on it.
const LONGEST_TOLERATION: Duration = Duration::from_secs(6 * 3600);
const ZONE_LABELS: [&str; 4] = [
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
];

pub(super) async fn fail(simulation: &mut Simulation<'_>, nodes: &BTreeSet<Text>, batch_size: usize) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    simulation.make_room(batch_size).await?;
    nodes.iter().for_each(|node| simulation.power_off(node));
    load_zones(simulation, nodes);
    simulation.start_heartbeats();
    simulation.start(Group::NodeLifecycle)?;

    // Those that are loaded meet the taint as soon as it is there.
    let (mut first, others): (Vec<_>, _) =
        movable_pods(simulation, nodes)?.into_iter().partition(|pod| simulation.has_pod(pod));
    let mut batches = simulation.in_batches(others, batch_size, |_| None).into_iter();
    first.extend(batches.next().into_iter().flatten());
    for (number, batch) in [first].into_iter().chain(batches).enumerate() {
        if number > 0 {
            simulation.make_room(batch_size).await?;
        }
        let mut longest = Duration::ZERO;
        for pod in remaining(simulation, batch)? {
            simulation.doom(&pod, Origin::Failed);
            let object = simulation.get(&Key::of(PODS, &pod.meta)).unwrap_or_default();
            let tolerations = items(&object["spec"]["tolerations"]).iter();
            let seconds = tolerations.filter_map(|it| it["tolerationSeconds"].as_u64());
            longest = seconds.map(Duration::from_secs).fold(longest, Duration::max);
        }
        let until_tainted = if number == 0 { NODE_GRACE } else { Duration::ZERO };
        simulation.settle(until_tainted + longest.min(LONGEST_TOLERATION) + REST).await?;
    }
    Ok(())
}

/// The health of a zone decides whether its nodes are emptied. Once enough healthy nodes show it to be large, the
/// others make no difference.
fn load_zones(simulation: &mut Simulation<'_>, failing: &BTreeSet<Text>) {
    let mut healthy = HashMap::<_, usize>::new();
    for node in &simulation.index.snapshot.nodes {
        let healthy = healthy.entry(ZONE_LABELS.map(|label| node.labels.get_str(label))).or_default();
        if *healthy <= LARGE_ZONE || failing.contains(&node.name) {
            simulation.load_key(&Key::node(&node.name));
            let is_counted = node.labels.get_str("node.kubernetes.io/exclude-disruption").is_none();
            *healthy += usize::from(is_counted && node.ready && !simulation.is_dead(&node.name));
        }
    }
}
