//! A simulation's outcome, for people and as JSON.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use model::{Node, Pod, Text};
use serde_json::{Value, json};

use super::drain;
use super::simulation::{Origin, Outcome, PendingPod, Scenario};
use crate::output::{Answer, Format, NAMED, Page, count, some_of};
use crate::{pod, scheduling};

const ROWS: usize = 10;
const BAR: usize = 20;

/// What is requested and what is allocatable, by resource.
type Utilisation = BTreeMap<String, (i128, i128)>;

/// Pods that were pending before count against the answer only if `about_backlog`.
pub(super) fn answer(scenario: &Scenario<'_>, mut outcome: Outcome, about_backlog: bool, format: Format) -> Answer {
    explain_holds(&mut outcome);
    let Outcome { engine, nodes, residents, pending_pods, evicted, preemptions, .. } = &mut outcome;
    let (placed, pending): (Vec<_>, Vec<_>) = pending_pods.iter().partition(|item| item.pod.node_name.is_some());
    let (pending, backlog): (Vec<_>, Vec<_>) =
        pending.into_iter().partition(|item| about_backlog || item.origin != Origin::AlreadyPending);
    let stranded: HashSet<_> = pending.iter().map(|item| &item.pod.meta.uid).collect();
    let obstacles = drain::obstacles(evicted, &stranded, &scenario.snapshot.budgets);
    let blocked = obstacles.iter().any(|obstacle| obstacle.blocks);
    let (yes, added) = (pending.is_empty() && !blocked, nodes.len() - scenario.snapshot.nodes.len());

    let mut page = Page::default();
    let preempted = if preemptions.is_empty() { String::new() } else { format!(", {} preempted", preemptions.len()) };
    let blockage = if blocked { " The drain would be blocked." } else { "" };
    page.verdict(
        yes,
        format_args!("{} placed, {} pending{preempted}.{blockage}", count(placed.len(), "pod"), pending.len()),
    );
    if let Some(like) = &scenario.like {
        page.line(1, format_args!("Adds {} like {}.", count(added, "node"), like.name));
    }
    if !scenario.drained.is_empty() {
        page.line(
            1,
            format_args!("Evicts {} from {}.", count(evicted.len(), "pod"), name_or_count(scenario.drained.iter())),
        );
    }
    let replaced: usize = scenario.workloads.iter().map(|workload| workload.replaces.len()).sum();
    if replaced > 0 {
        page.line(1, format_args!("Replaces {} of the applied workloads.", count(replaced, "pod")));
    }
    if !backlog.is_empty() {
        page.line(1, format_args!("Not counted: {} pending both before and after.", count(backlog.len(), "pod")));
    }
    section(&mut page, "Pending", &by_workload(&pending), |page, group| {
        page.line(1, describe(group));
        let Some(PendingPod { pod, message: Some(message), .. }) = group.last() else { return };
        // What follows the first sentence is about preemption and claims.
        page.line(2, message.split_inclusive(". ").next().unwrap_or_default().trim_end());
        if let Some(change) = pod::smallest_change(&mut engine.explain(pod, &scheduling::clock)) {
            page.line(2, format_args!("To fit {}{change}", if group.len() > 1 { "one " } else { "" }));
        }
    });
    section(&mut page, "In the way of the drain", &obstacles, |page, obstacle| {
        page.line(1, format_args!("{}: {}", if obstacle.blocks { "blocks" } else { "slows" }, obstacle.message));
    });
    section(&mut page, "Preempted", preemptions, |page, preemption| {
        page.line(1, format_args!("{} on {}, by {}", preemption.victim.meta, preemption.node, preemption.by.meta));
    });
    section(&mut page, "Placed", &by_workload(&placed), |page, group| {
        let mut nodes = BTreeMap::<_, usize>::new();
        group.iter().flat_map(|item| &item.pod.node_name).for_each(|node| *nodes.entry(node).or_default() += 1);
        let named =
            nodes.iter().map(|(node, pods)| if *pods == 1 { node.to_string() } else { format!("{node} ({pods})") });
        page.line(1, format_args!("{} on {}", describe(group), name_or_count(named)));
    });
    let before = utilisation(&scenario.snapshot.nodes, scenario.snapshot.pods.iter());
    let after = utilisation(nodes, residents.iter().chain(placed.iter().map(|item| &item.pod)));
    bars(&mut page, &before, &after);

    let entry = |item: &&PendingPod| {
        let (key, value) =
            item.pod.node_name.as_ref().map_or(("message", item.message.as_ref()), |node| ("node", Some(node)));
        json!({"pod": item.pod.meta.to_string(), "workload": item.workload, "origin": item.origin, key: value})
    };
    let amounts =
        |all: &Utilisation| {
            Value::from_iter(all.iter().map(|(name, (used, of))| {
                (name, json!({"requested": saturated(*used), "allocatable": saturated(*of)}))
            }))
        };
    let json = || {
        json!({
            "placed": Value::from_iter(placed.iter().map(entry)),
            "pending": Value::from_iter(pending.iter().map(entry)),
            "alreadyPending": Value::from_iter(backlog.iter().map(entry)),
            "preempted": Value::from_iter(preemptions.iter().map(|p| json!({"pod": p.victim.meta.to_string(), "node": p.node, "by": p.by.meta.to_string()}))),
            "drained": scenario.drained,
            "obstacles": Value::from_iter(obstacles.iter().map(|o| json!({"budget": o.budget, "blocks": o.blocks, "message": o.message}))),
            "addedNodes": added,
            "utilisation": {"before": amounts(&before), "after": amounts(&after)},
        })
    };
    Answer::new(format, yes, page, json)
}

fn name_or_count(nodes: impl ExactSizeIterator<Item = impl Display>) -> String {
    if nodes.len() > NAMED { count(nodes.len(), "node") } else { some_of(nodes) }
}

fn saturated(amount: i128) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

/// The engine reports nothing about a pod that it never attempts. Few things cause that, so one pod speaks for many.
fn explain_holds(outcome: &mut Outcome) {
    let mut known = HashMap::<_, Text>::new();
    for item in outcome.pending_pods.iter_mut().filter(|item| item.pod.node_name.is_none() && item.message.is_none()) {
        let gates = item.pod.pending.as_ref().map(|pending| pending.gates.clone()).unwrap_or_default();
        let claims = gates.is_empty().then(|| item.pod.claims.clone());
        let message = known.entry((item.pod.scheduler_name().clone(), gates, claims)).or_insert_with(|| {
            let refusals = outcome.engine.explain(&item.pod, &scheduling::clock).refusals;
            refusals.first().map_or("waiting for its volumes to be bound".into(), |refusal| refusal.message.clone())
        });
        item.message = Some(message.clone());
    }
}

fn section<T>(page: &mut Page, heading: &str, rows: &[T], mut write: impl FnMut(&mut Page, &T)) {
    if !rows.is_empty() {
        page.heading(heading);
        rows.iter().take(ROWS).for_each(|row| write(page, row));
        page.more(1, rows.len(), ROWS);
    }
}

fn by_workload<'a>(pending_pods: &[&'a PendingPod]) -> Vec<Vec<&'a PendingPod>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pending_pods.iter().for_each(|&item| groups.entry((item.origin as u8, &item.workload)).or_default().push(item));
    groups.into_values().collect()
}

fn describe(group: &[&PendingPod]) -> String {
    let origin = match group[0].origin {
        Origin::Applied => "",
        Origin::Drained => " (drained)",
        Origin::Preempted => " (preempted)",
        Origin::AlreadyPending => " (already pending)",
    };
    let is_bare = group[0].pod.meta.controller().is_none();
    let pods = if is_bare { String::new() } else { format!(": {}", count(group.len(), "pod")) };
    format!("{}{origin}{pods}", group[0].workload)
}

/// Over the nodes that are not cordoned.
fn utilisation<'a>(nodes: &[Arc<Node>], pods: impl Iterator<Item = &'a Arc<Pod>>) -> Utilisation {
    let (mut totals, mut open) = (Utilisation::new(), HashSet::new());
    for node in nodes.iter().filter(|node| !node.unschedulable) {
        open.insert(&node.name);
        node.allocatable
            .iter()
            .for_each(|(name, amount)| totals.entry(name.into()).or_default().1 += i128::from(amount));
    }
    for pod in pods.filter(|pod| pod.node_name.as_ref().is_some_and(|node| open.contains(node))) {
        for (name, amount) in pod.requests.real.iter().chain([("pods", 1)]) {
            totals.get_mut(name).into_iter().for_each(|(requested, _)| *requested += i128::from(amount));
        }
    }
    totals
}

fn bars(page: &mut Page, before: &Utilisation, after: &Utilisation) {
    let bar = |amounts: Option<&(i128, i128)>| {
        let share = amounts.filter(|(_, of)| *of > 0).map_or(0.0, |(used, of)| *used as f64 / *of as f64);
        let full = ((share * BAR as f64).round() as usize).min(BAR);
        format!("{}{} {:3.0}%", "█".repeat(full), "░".repeat(BAR - full), share * 100.0)
    };
    let is_used = |name: &&String| [before, after].iter().any(|all| all.get(*name).is_some_and(|(used, _)| *used > 0));
    let names: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).filter(is_used).collect();
    if !names.is_empty() {
        page.heading("Requested on schedulable nodes, before and after");
        let row = |name: &&String| vec![name.to_string(), bar(before.get(*name)), bar(after.get(*name))];
        page.table(&names.iter().map(row).collect::<Vec<_>>());
    }
}
