//! Choosing nodes, and adding copies of one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use model::{Node, OwnerRef, Requirement, Text};
use serde_json::{Value, json};

use super::manifests::Manifest;
use super::outcome::Outcome;
use super::scenario::{Plan, Scenario};
use crate::cluster::Stored;
use crate::json::{fill, items, merge, text};
use crate::scheduling::HOSTNAME;
use crate::simulation::key::{CSI_NODES, DAEMON_SETS, Key, NODES};
use crate::simulation::{Index, Simulation, belongs_to_node, complete};

/// `flag` is for errors.
pub(super) fn select(flag: &str, choices: &[String], nodes: &[Arc<Node>]) -> Result<BTreeSet<Text>> {
    let mut selected = BTreeSet::new();
    for choice in choices {
        let named = |name: &str| nodes.iter().find(|node| node.name == name.trim().trim_start_matches("node/"));
        let chosen = match choice.split(',').map(named).collect::<Option<Vec<_>>>() {
            Some(chosen) => chosen,
            None => {
                let requirements = parse_selector(choice).with_context(|| format!("{flag} {choice:?}"))?;
                nodes.iter().filter(|node| requirements.iter().all(|r| r.matches(&node.labels))).collect()
            }
        };
        ensure!(!chosen.is_empty(), "{flag} {choice:?}: no node has that name or those labels");
        selected.extend(chosen.into_iter().map(|node| node.name.clone()));
    }
    Ok(selected)
}

fn parse_selector(text: &str) -> Result<Vec<Requirement>> {
    let mut in_set = false;
    let parts = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let parse = |part: &str| {
        let operators = [("!=", "NotIn"), ("==", "In"), ("=", "In"), (" notin", "NotIn"), (" in", "In")];
        let binary = operators.iter().find_map(|(sign, operator)| Some((part.split_once(sign)?, *operator)));
        let unary = part.strip_prefix('!').map_or(((part, ""), "Exists"), |key| ((key, ""), "DoesNotExist"));
        let ((key, values), operator) = binary.unwrap_or(unary);
        let is_key =
            !key.trim().is_empty() && key.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        ensure!(is_key, "expected a node's name or a selector such as key=value");
        let values: Vec<_> =
            values.trim().trim_matches(['(', ')']).split(',').map(|value| value.trim().to_owned()).collect();
        Ok(Requirement::parse(key.trim(), operator, &values)?)
    };
    parts.map(str::trim).map(parse).collect()
}

/// The node of this name, as the manifests would leave it.
pub(super) fn model(name: &str, manifests: &[Manifest], index: &Index<'_>) -> Result<Value> {
    let key = Key::node(name.trim_start_matches("node/"));
    let mut node = manifests.iter().find(|it| it.key == key).map(|it| it.object.clone()).unwrap_or_default();
    fill(&mut node, &index.get(&key).map(|stored| index.json(stored)).unwrap_or_default());
    ensure!(!node.is_null(), "node {:?} not found, in the cluster or the manifests", key.name);
    complete(NODES, &mut node);
    ensure!(node["status"]["allocatable"].is_object(), "node {:?} has no status.allocatable to copy", key.name);
    Ok(node)
}

/// The DaemonSet and static pods of a node.
pub(super) fn own_pods<'a>(index: &Index<'a>, node: &str) -> impl Iterator<Item = &'a Stored> {
    let pods = index.on_node(&node.into()).to_vec().into_iter();
    pods.filter(|stored| stored.pod().is_some_and(|pod| pod.is_active() && belongs_to_node(pod)))
}

/// Adds fresh and healthy nodes of each model's pool. DaemonSets give them their pods.
pub(super) fn add(simulation: &mut Simulation<'_>, models: &[Value], counts: &[usize]) {
    let (index, mut numbers) = (simulation.index, HashMap::<&str, usize>::new());
    for stored in index.all(DAEMON_SETS).iter().filter(|_| counts.iter().any(|count| *count > 0)) {
        simulation.load_workload(&stored.meta().namespace, &reference(stored));
    }
    for (model, count) in models.iter().zip(counts).filter(|(_, count)| **count > 0) {
        let like = text(&model["metadata"]["name"]);
        let drivers = Key::new(CSI_NODES, "", like);
        let drivers = simulation.get(&drivers).or_else(|| Some(index.json(index.get(&drivers)?)));
        let mut is_simulated = |stored: &Stored| {
            stored.meta().controller().is_some_and(|owner| simulation.load_workload(&stored.meta().namespace, owner))
        };
        let pods: Vec<_> = own_pods(index, like).filter(|it| !is_simulated(it)).map(|it| index.json(it)).collect();
        let has_slices = !index.snapshot.unread.lacks("resourceslices") && !index.snapshot.device_slices.is_empty();
        if has_slices {
            simulation.warn("added nodes have no ResourceSlices, and so none of the devices that those offer");
        }
        for _ in 0..*count {
            let number = numbers.entry(like).or_default();
            *number += 1;
            let name = format!("{like}-new-{number}");
            simulation.admission().tracker.added_nodes.insert(name.as_str().into());
            simulation.put(Key::node(&name), copy(model, &name));
            if let Some(drivers) = &drivers {
                let drivers = json!({"metadata": {"name": name, "uid": name}, "spec": drivers["spec"]});
                simulation.put(Key::new(CSI_NODES, "", &name), drivers);
            }
            pods.iter().for_each(|pod| simulation.copy_pod(pod, None, Some(&name)));
        }
    }
}

/// How its dependents refer to an object.
pub(super) fn reference(stored: &Stored) -> OwnerRef {
    let (resource, meta) = (stored.resource(), stored.meta());
    let (api_version, kind) = (resource.api_version().into(), resource.kind.clone());
    OwnerRef { api_version, kind, name: meta.name.clone(), uid: meta.uid.clone(), ..OwnerRef::default() }
}

fn copy(model: &Value, name: &str) -> Value {
    let is_lasting = |taint: &&Value| !text(&taint["key"]).starts_with("node.kubernetes.io/");
    let taints = Vec::from_iter(items(&model["spec"]["taints"]).iter().filter(is_lasting));
    let (metadata, status) = (&model["metadata"], &model["status"]);
    let mut node = json!({"apiVersion": "v1", "kind": "Node", "spec": {"taints": taints}});
    let status = json!({"allocatable": status["allocatable"], "declaredFeatures": status["declaredFeatures"]});
    merge(&mut node, json!({"metadata": {"name": name, "uid": name, "labels": metadata["labels"]}, "status": status}));
    merge(&mut node, json!({"metadata": {"labels": {HOSTNAME: name}}}));
    node
}

/// Finds how few pods `most` copies of one model would leave out, and bisects for the fewest that do as well.
pub(super) fn add_fewest(scenario: &Scenario<'_>, plan: &mut Plan, model: usize, most: usize) -> Result<Outcome> {
    let mut play = |nodes: usize| {
        plan.added[model] = nodes;
        scenario.play(plan).map(|(outcome, _)| outcome)
    };
    let without = play(0)?;
    let (mut too_few, mut enough) = (0, without.left_out().min(most));
    if enough == 0 {
        return Ok(without);
    }
    let mut best = play(enough)?;
    if best.left_out() >= without.left_out() {
        (best, enough) = (without, 0);
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        match play(middle)? {
            outcome if outcome.left_out() <= best.left_out() => (best, enough) = (outcome, middle),
            _ => too_few = middle,
        }
    }
    plan.added[model] = enough;
    Ok(best)
}
