//! `--fail`: kubelets fall silent, and the node controllers find out.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use model::Text;
use serde_json::json;
use simulator::Cluster;

use super::drain::movable_pods;
use crate::simulation::json::items;
use crate::simulation::key::{Key, LEASES, NODES, PODS};
use crate::simulation::{Group, NODE_GRACE, Origin, REST, Simulation};

/// A pod that tolerates a dead node for longer counts as staying on it.
const LONGEST_TOLERATION: Duration = Duration::from_secs(6 * 3600);

pub(super) async fn fail(simulation: &mut Simulation<'_>, nodes: &BTreeSet<Text>) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    // The health of a zone decides whether its nodes are emptied.
    simulation.index.all(NODES).iter().for_each(|node| simulation.load(node));
    nodes.iter().for_each(|node| simulation.power_off(node));
    let living = simulation.scheduler()?.nodes.keys().filter(|node| !nodes.contains(node)).cloned().collect();
    tokio::spawn(renew_leases(simulation.cluster.clone(), living));
    simulation.start(Group::NodeLifecycle)?;

    let mut longest = Duration::ZERO;
    for pod in movable_pods(simulation, nodes)? {
        simulation.doom(&pod, Origin::Failed);
        let object = simulation.get(&Key::of(PODS, &pod.meta)).unwrap_or_default();
        let seconds = items(&object["spec"]["tolerations"]).iter().filter_map(|it| it["tolerationSeconds"].as_u64());
        longest = seconds.map(Duration::from_secs).fold(longest, Duration::max);
    }
    simulation.settle(NODE_GRACE + longest.min(LONGEST_TOLERATION) + REST).await
}

async fn renew_leases(cluster: Cluster, nodes: Vec<Text>) {
    loop {
        tokio::time::sleep(NODE_GRACE / 2).await;
        let now = cluster.now().strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
        for node in &nodes {
            let key = Key::new(LEASES, "kube-node-lease", node);
            let metadata = json!({"namespace": key.namespace, "name": node, "uid": node});
            let _ = cluster.insert(&key.path(), json!({"metadata": metadata, "spec": {"renewTime": now}}));
        }
    }
}
