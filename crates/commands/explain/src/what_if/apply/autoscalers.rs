//! Brings in the autoscalers of applied workloads, which keep them within their bounds.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::json::text;
use crate::output::count;
use crate::simulation::key::{AUTOSCALERS, Key, PODS};
use crate::simulation::{Group, MAX_PODS, Simulation};

pub(super) fn target_of(autoscaler: &Value) -> Option<Key> {
    let (target, namespace) = (&autoscaler["spec"]["scaleTargetRef"], text(&autoscaler["metadata"]["namespace"]));
    Key::of_workload(text(&target["apiVersion"]), text(&target["kind"]), namespace, text(&target["name"]))
}

/// The autoscalers of a workload, as they are now.
pub(crate) fn autoscalers_of(simulation: &Simulation<'_>, workload: &Key) -> Vec<(Key, Value)> {
    let index = simulation.index;
    let known = index.in_namespace(AUTOSCALERS, &workload.namespace).iter();
    let unloaded = known.filter(|it| !simulation.is_loaded(&Key::of_stored(it))).map(|stored| index.json(stored));
    let loaded = simulation.cluster.list(&Key::new(AUTOSCALERS, &workload.namespace, "").collection());
    let all = unloaded.chain(loaded).filter(|autoscaler| target_of(autoscaler).as_ref() == Some(workload));
    all.map(|autoscaler| (Key::of_object(AUTOSCALERS, &autoscaler), autoscaler)).collect()
}

pub(super) fn load_autoscalers(simulation: &mut Simulation<'_>, workload: &Key) -> Result<()> {
    let autoscalers = if workload.resource == PODS { Vec::new() } else { autoscalers_of(simulation, workload) };
    autoscalers.into_iter().try_for_each(|(key, autoscaler)| put_autoscaler(simulation, &key, autoscaler))
}

pub(super) fn put_autoscaler(simulation: &mut Simulation<'_>, key: &Key, autoscaler: Value) -> Result<()> {
    let (name, spec) = (&key.name, &autoscaler["spec"]);
    let least = spec["minReplicas"].as_u64().unwrap_or(1) as usize;
    ensure!(least <= MAX_PODS, "the autoscaler {name} asks for more than the limit of {MAX_PODS} pods");
    let (least, most) = (count(least, "pod"), &spec["maxReplicas"]);
    simulation.warn(format!("the autoscaler {name} keeps at least {least}; metrics, unknown here, may ask for {most}"));
    simulation.put(key.clone(), autoscaler);
    simulation.start(Group::Autoscalers)
}
