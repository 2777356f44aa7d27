//! How much of each resource is requested.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use model::{Node, Pod};
use serde_json::{Value, json};

use crate::output::Page;

const BAR: usize = 20;

/// What is requested and what is allocatable, by resource.
pub(super) type Utilisation = BTreeMap<String, (i128, i128)>;

/// Over the nodes that are neither cordoned nor dead.
pub(super) fn measure<'a>(
    nodes: impl Iterator<Item = &'a Arc<Node>>,
    pods: impl Iterator<Item = &'a Arc<Pod>>,
) -> Utilisation {
    let (mut totals, mut open) = (Utilisation::new(), HashSet::new());
    for node in nodes.filter(|node| !node.unschedulable && !node.has_taint("node.kubernetes.io/unreachable")) {
        open.insert(&node.name);
        node.allocatable
            .iter()
            .for_each(|(name, amount)| totals.entry(name.into()).or_default().1 += i128::from(amount));
    }
    for pod in pods.filter(|pod| !pod.finished && pod.node_name.as_ref().is_some_and(|node| open.contains(node))) {
        for (name, amount) in pod.requests.real.iter().chain([("pods", 1)]) {
            totals.get_mut(name).into_iter().for_each(|(requested, _)| *requested += i128::from(amount));
        }
    }
    totals
}

pub(super) fn draw(page: &mut Page, before: &Utilisation, after: &Utilisation) {
    let bar = |amounts: Option<&(i128, i128)>| {
        let share = amounts.filter(|(_, of)| *of > 0).map_or(0.0, |(used, of)| *used as f64 / *of as f64);
        let full = ((share * BAR as f64).round() as usize).min(BAR);
        format!("{}{} {:3.0}%", "█".repeat(full), "░".repeat(BAR - full), share * 100.0)
    };
    let is_used = |name: &&String| [before, after].iter().any(|all| all.get(*name).is_some_and(|(used, _)| *used > 0));
    let names: BTreeSet<_> = before.keys().chain(after.keys()).filter(is_used).collect();
    if !names.is_empty() {
        page.heading("Requested on schedulable nodes, before and after");
        let row = |name: &&String| vec![name.to_string(), bar(before.get(*name)), bar(after.get(*name))];
        page.table(&names.iter().map(row).collect::<Vec<_>>());
    }
}

pub(super) fn to_json(all: &Utilisation) -> Value {
    let saturated = |amount: &i128| i64::try_from(*amount).unwrap_or(i64::MAX);
    let entry = |(used, of): &(i128, i128)| json!({"requested": saturated(used), "allocatable": saturated(of)});
    all.iter().map(|(name, amounts)| (name, entry(amounts))).collect()
}
