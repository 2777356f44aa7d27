//! `--headroom`: scales a workload up until one of its pods cannot run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use model::Text;
use serde_json::json;

use super::apply::{apply_workload, autoscalers_of};
use super::drain::Drain;
use super::manifests::Manifest;
use super::outcome::{Entry, Outcome};
use crate::cluster::{Source, resolve_built_in};
use crate::json::{merge, number};
use crate::simulation::key::{DEPLOYMENTS, Key, REPLICA_SETS, REPLICATION_CONTROLLERS, STATEFUL_SETS};
use crate::simulation::{Index, REST, Simulation};

const MAX_HEADROOM: usize = 10_000;
const SCALABLE: [&str; 4] = [DEPLOYMENTS, STATEFUL_SETS, REPLICA_SETS, REPLICATION_CONTROLLERS];

pub(super) struct Headroom {
    pub(super) replicas: usize,
    /// The first pod that would not run. There is none if the search stopped at its limit.
    pub(super) next: Option<Entry>,
}

pub(super) fn target(text: &str, source: &Source, index: &Index<'_>, manifests: &[Manifest]) -> Result<Key> {
    let (kind, name) = text.split_once('/').context("--headroom expects KIND/NAME, such as deployment/web")?;
    let resource = resolve_built_in(kind)?;
    let key = Key::new(&resource.to_string(), &source.namespace, name);
    ensure!(
        SCALABLE.contains(&key.resource.as_str()),
        "--headroom expects a Deployment, StatefulSet, ReplicaSet or ReplicationController"
    );
    if manifests.iter().all(|manifest| manifest.key != key) {
        index.snapshot.unread.require(&[&resource.plural], format_args!("what {text} is"))?;
        source.find(&resource.kind.to_lowercase(), name, index.all(&key.resource), |stored| stored.meta())?;
    }
    Ok(key)
}

pub(super) async fn measure(simulation: &mut Simulation<'_>, key: &Key, cordoned: &BTreeSet<Text>) -> Result<Headroom> {
    let title = key.title();
    let autoscalers = autoscalers_of(simulation, key);
    autoscalers.iter().for_each(|(autoscaler, _)| simulation.delete(autoscaler, json!({})));
    if !simulation.admission().tracker.applied.values().any(|applied| applied == key) {
        ensure!(apply_workload(simulation, key, None)?, "{title} has no pod template");
        simulation.settle(REST).await?;
    }
    simulation.scheduler()?.forbids_preemption = true;
    let (before, at_first) = (running(simulation, key)?, simulation.get(key).unwrap_or_default());
    let at_first = number(&at_first["spec"]["replicas"]);
    let (mut asked, mut replicas) = (0, 0);
    while replicas >= asked && asked < MAX_HEADROOM {
        asked = (2 * asked).clamp(8, MAX_HEADROOM);
        simulation.edit(key, |workload| {
            let generation = number(&workload["metadata"]["generation"]).saturating_add(1);
            let replicas = at_first.saturating_add(asked as i64);
            merge(workload, json!({"metadata": {"generation": generation}, "spec": {"replicas": replicas}}));
        });
        simulation.settle(REST).await?;
        replicas = running(simulation, key)?.saturating_sub(before).min(asked);
    }
    for (autoscaler, object) in autoscalers {
        let most = number(&object["spec"]["maxReplicas"]);
        if most.saturating_sub(at_first) < replicas as i64 {
            simulation.warn(format!("the autoscaler {} would stop at its maxReplicas of {most}", autoscaler.name));
        }
    }
    let Outcome { placed, pending, .. } =
        Outcome::of(simulation, std::slice::from_ref(key), Drain::default(), cordoned)?;
    let next = placed.into_iter().chain(pending).find(|it| it.message.is_some() && it.provenance.workload == title);
    if replicas == MAX_HEADROOM {
        simulation.warn(format!("the search for headroom stopped at its limit of {MAX_HEADROOM} replicas"));
    }
    Ok(Headroom { replicas, next })
}

/// How many of the workload's pods run.
fn running(simulation: &mut Simulation<'_>, workload: &Key) -> Result<usize> {
    let applied = simulation.admission().tracker.applied.clone();
    let stuck = simulation.stuck_pods();
    let pods = simulation.scheduler()?.pods().filter(|pod| pod.is_active() && pod.node_name.is_some());
    let owners = pods.filter(|pod| !stuck.contains(&pod.meta.uid)).filter_map(|pod| pod.meta.controller());
    Ok(owners.filter(|owner| applied.get(&owner.uid) == Some(workload)).count())
}
