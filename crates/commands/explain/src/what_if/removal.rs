//! `--remove-nodes auto`. The engine alone proposes nodes, the emptiest first, by moving their pods as they are. The
//! whole simulation then drains them, and the nodes on which that goes wrong are taken out.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use model::{ClaimSource, Node, NodeRules, Pod, Text};
use placement::{Action, ActionResult};

use super::outcome::Outcome;
use super::scenario::{Plan, Scenario};
use crate::output::{Warnings, count};
use crate::simulation::{Scheduler, belongs_to_node};

/// How many pods the nodes of one answer may have.
const MAX_EVICTIONS: usize = 5_000;
/// How often the engine may propose other nodes. After that the proposal only shrinks.
const PROPOSALS: usize = 2;
/// From this many drains on, each that fails also halves the proposal.
const PATIENCE: usize = 4;
const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

pub(super) fn remove_most(scenario: &Scenario<'_>, plan: &mut Plan, warnings: &mut Warnings) -> Result<Outcome> {
    let (unchanged, mut kept) = (plan.clone(), &scenario.drained | &scenario.failed);
    let (base, scheduler) = scenario.play(&unchanged)?;
    let (mut proposal, mut untried) = propose(scenario, scheduler, &kept);
    let mut drains = 0;
    let outcome = loop {
        plan.removed = proposal.iter().cloned().collect();
        if proposal.is_empty() {
            break base;
        }
        let (outcome, _) = scenario.play(plan)?;
        if outcome.troubles().count() <= base.troubles().count() {
            break outcome;
        }
        drains += 1;
        let culprits: BTreeSet<_> = outcome.troubles().flatten().filter(|it| plan.removed.contains(it)).collect();
        kept.extend(culprits.iter().copied().cloned());
        proposal.retain(|node| !culprits.contains(node));
        if culprits.is_empty() || drains >= PATIENCE {
            untried += proposal.len().div_ceil(2);
            proposal.truncate(proposal.len() / 2);
        } else if drains < PROPOSALS {
            (proposal, untried) = propose(scenario, scenario.play(&unchanged)?.1, &kept);
        }
    };
    if untried > 0 {
        let (found, untried) = (count(plan.removed.len(), "node"), count(untried, "more node"));
        warnings.add(format!("the search stopped after {found}, with {untried} untried; remove those and ask again"));
    }
    Ok(outcome)
}

/// Returns the nodes that the engine could empty, and how many it left untried.
fn propose(scenario: &Scenario<'_>, mut scheduler: Scheduler<'_>, kept: &BTreeSet<Text>) -> (Vec<Text>, usize) {
    let (mut on_node, mut pending) = (HashMap::<Text, Vec<Arc<Pod>>>::new(), Vec::new());
    for pod in scheduler.pods().filter(|pod| pod.is_active() && !belongs_to_node(pod)) {
        match &pod.node_name {
            Some(node) => on_node.entry(node.clone()).or_default().push(pod.clone()),
            None => pending.push(pod.clone()),
        }
    }
    pending.iter().for_each(|pod| scheduler.show(pod, false));
    let sizes: HashMap<_, _> = on_node.iter().map(|(node, pods)| (node.clone(), pods.len())).collect();
    let is_candidate = |node: &&Arc<Node>| {
        !kept.contains(&node.name) && CONTROL_PLANE.iter().all(|label| node.labels.get_str(label).is_none())
    };
    let mut candidates: Vec<_> = scenario.index.snapshot.nodes.iter().filter(is_candidate).collect();
    candidates.sort_by_cached_key(|node| (fullness(node, on_node.get(&node.name)), node.name.clone()));

    let (mut proposal, mut evictions) = (Vec::new(), 0);
    for (tried, Node { name, .. }) in candidates.iter().map(|node| &***node).enumerate() {
        let size = sizes.get(name).copied().unwrap_or(0);
        if evictions + size > MAX_EVICTIONS {
            return (proposal, candidates.len() - tried);
        }
        let (pods, is_last) = (on_node.remove(name).unwrap_or_default(), proposal.len() + 1 == scheduler.nodes.len());
        let can_move = !is_last && pods.iter().all(|pod| pod.meta.controller().is_some());
        let moved = can_move.then(|| empty(&mut scheduler, name, &pods)).flatten();
        if moved.is_some() {
            proposal.push(name.clone());
            evictions += size;
        }
        for pod in moved.unwrap_or(pods) {
            on_node.entry(pod.node_name.clone().unwrap_or_default()).or_default().push(pod);
        }
    }
    (proposal, 0)
}

/// The larger of the shares of CPU and memory that would have to move, in thousandths.
fn fullness(node: &Node, pods: Option<&Vec<Arc<Pod>>>) -> i128 {
    let share = |resource: &str| {
        let requested: i128 = pods.into_iter().flatten().map(|pod| i128::from(pod.requests.real.get(resource))).sum();
        1000 * requested / i128::from(node.allocatable.get(resource).max(1))
    };
    share("cpu").max(share("memory"))
}

/// Returns the pods on their new nodes, or leaves everything as it was.
fn empty(scheduler: &mut Scheduler<'_>, name: &Text, pods: &[Arc<Pod>]) -> Option<Vec<Arc<Pod>>> {
    let node = Node::clone(scheduler.nodes.get(name)?);
    scheduler.show_node(Node { unschedulable: true, ..node.clone() });
    pods.iter().for_each(|pod| scheduler.show(pod, false));
    pods.iter().for_each(|pod| scheduler.show(&replacement(pod), true));
    let mut moved = Vec::new();
    while let Some(actions) = Some(scheduler.next_actions()).filter(|actions| !actions.is_empty()) {
        for action in actions {
            if let Action::Bind { ticket, pod, node, .. } = action {
                let bound = Arc::new(Pod { node_name: Some(node), pending: None, ..Pod::clone(&pod) });
                scheduler.engine.reply(ticket, ActionResult::Written(Ok(())));
                scheduler.show(&bound, true);
                moved.push(bound);
            }
        }
    }
    // A pod that tolerates the cordon may have come straight back.
    if moved.iter().filter(|pod| pod.node_name.as_ref() != Some(name)).count() == pods.len() {
        return Some(moved);
    }
    for pod in pods {
        scheduler.show(pod, false);
        scheduler.show(pod, true);
    }
    scheduler.show_node(node);
    None
}

/// A replacement gets new ephemeral volumes and generated claims, so the old ones do not tie it down.
fn replacement(pod: &Pod) -> Arc<Pod> {
    Arc::new(Pod {
        node_name: None,
        pending: Some(Box::default()),
        node_rules: NodeRules { never_preempts: true, ..NodeRules::clone(&pod.node_rules) }.into(),
        volumes: pod.volumes.iter().filter(|volume| !volume.is_ephemeral()).cloned().collect(),
        claims: pod.claims.iter().filter(|it| matches!(it.source, ClaimSource::Named(_))).cloned().collect(),
        ..pod.clone()
    })
}
