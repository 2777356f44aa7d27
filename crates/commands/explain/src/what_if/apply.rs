//! Does to the simulated cluster what `kubectl apply` would.

mod autoscalers;
mod hooks;
mod workload;

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub(super) use self::autoscalers::autoscalers_of;
use self::autoscalers::{load_autoscalers, put_autoscaler, target_of};
pub(super) use self::hooks::{finish_hooks, in_turn};
pub(super) use self::workload::apply_workload;
use super::manifests::Manifest;
use crate::documents::kind_of;
use crate::json::{fill, merge, text};
use crate::simulation::key::{AUTOSCALERS, BUDGETS, CLAIMS, DEVICE_CLAIMS, Key, NODES, PODS, VOLUMES};
use crate::simulation::{Origin, Simulation};

/// The kinds that admission reads.
const POLICIES: [&str; 7] =
    ["LimitRange", "Namespace", "PriorityClass", "ResourceQuota", "RuntimeClass", "ServiceAccount", "StorageClass"];

/// What a pod refers to comes before it, and what refers to a workload after.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Prerequisites,
    Workloads,
    Followers,
}

fn stage(manifest: &Manifest) -> Stage {
    match &*manifest.key.resource {
        BUDGETS | AUTOSCALERS => Stage::Followers,
        _ if manifest.pod_spec().is_some() => Stage::Workloads,
        _ => Stage::Prerequisites,
    }
}

/// Returns the workloads that are now free to act.
pub(super) fn apply(simulation: &mut Simulation<'_>, manifests: &[&Manifest]) -> Result<Vec<Key>> {
    for Manifest { key, object, .. } in manifests {
        let (group, kind) = kind_of(object);
        if POLICIES.contains(&kind) {
            let object = over_live(simulation, key, object.clone());
            simulation.admission().configure(group, kind, key, &object);
        }
    }
    let mut ordered = manifests.to_vec();
    ordered.sort_by_key(|manifest| stage(manifest));
    let mut workloads = Vec::new();
    for manifest in ordered {
        apply_one(simulation, manifest, &mut workloads).with_context(|| manifest.place.clone())?;
    }
    for workload in &workloads {
        load_autoscalers(simulation, workload)?;
    }
    Ok(workloads)
}

fn apply_one(simulation: &mut Simulation<'_>, manifest: &Manifest, workloads: &mut Vec<Key>) -> Result<()> {
    let Manifest { key, place, .. } = manifest;
    let (exists, mut object) = (simulation.index.get(key).is_some(), manifest.object.clone());
    merge(&mut object, json!({"metadata": {"ownerReferences": null}}));
    let operation = if exists && !hooks::is_hook(manifest) { "UPDATE" } else { "CREATE" };
    simulation.admission().note_request(operation, &key.resource, &object["metadata"]);
    let name = text(&manifest.pod_spec().unwrap_or_default()["nodeName"]);
    if !name.is_empty() && simulation.index.get(&Key::node(name)).is_none() && !simulation.is_loaded(&Key::node(name)) {
        simulation.warn(format!("{place}: its nodeName, {name:?}, is not a node of the cluster"));
    }
    let outcome = match &*key.resource {
        // What is bound stays bound.
        CLAIMS | VOLUMES | DEVICE_CLAIMS if exists => return Ok(()),
        PODS => return apply_pod(simulation, key, object, workloads),
        CLAIMS | DEVICE_CLAIMS => simulation.create(key, object.take()).map_err(|refusal| refusal.message),
        resource if !exists => simulation.admission().charge(resource, &object),
        _ => Ok(()),
    };
    match outcome {
        Err(why) if manifest.is_workload() => _ = simulation.admission().refused_workloads.insert(key.title(), why),
        Err(why) => {
            simulation.warn(format!("{place}: the API server would refuse it: {why}"));
            return Ok(());
        }
        Ok(()) => {}
    }
    match &*key.resource {
        CLAIMS | DEVICE_CLAIMS => {}
        BUDGETS => simulation.load_budget(key.clone(), over_live(simulation, key, object))?,
        AUTOSCALERS => {
            match target_of(&object).filter(|it| simulation.index.get(it).is_some() || workloads.contains(it)) {
                Some(target) if workloads.contains(&target) => {}
                Some(target) => workloads.extend(apply_workload(simulation, &target, None)?.then_some(target)),
                None => simulation.warn(format!("{place}: its target was not read, so it has no effect")),
            }
            put_autoscaler(simulation, key, over_live(simulation, key, object))?;
        }
        _ if manifest.is_workload() => {
            apply_workload(simulation, key, Some(object))?;
            workloads.push(key.clone());
        }
        NODES => {
            simulation.load_key(key);
            fill(&mut object, &simulation.get(key).unwrap_or_default());
            simulation.put(key.clone(), over_live(simulation, key, object));
        }
        _ => simulation.put(key.clone(), over_live(simulation, key, object)),
    }
    Ok(())
}

/// An apply leaves an object its identity, and the labels and annotations of others.
fn over_live(simulation: &Simulation<'_>, key: &Key, mut object: Value) -> Value {
    let live = simulation.index.get(key).map(|stored| simulation.index.json(stored)).unwrap_or_default();
    fill(&mut object, &json!({"metadata": live["metadata"]}));
    fill(&mut object, &json!({"metadata": {"uid": fresh_uid(key)}}));
    object
}

fn fresh_uid(key: &Key) -> String {
    format!("applied.{}.{}.{}", key.resource, key.namespace, key.name)
}

/// A pod's spec cannot be changed, so one of that name is deleted first.
fn apply_pod(simulation: &mut Simulation<'_>, key: &Key, pod: Value, workloads: &mut Vec<Key>) -> Result<()> {
    if let Some(old) = simulation.index.get(key).and_then(|stored| stored.pod()) {
        simulation.doom(old, Origin::Applied);
        simulation.retain_finalizers(key, |_| false);
        simulation.delete(key, json!({"gracePeriodSeconds": 0}));
    }
    simulation.admission().tracker.apply(fresh_uid(key).as_str().into(), key);
    // A refusal is noted, and reported with the other missing pods.
    let _ = simulation.create(key, pod);
    workloads.push(key.clone());
    Ok(())
}
