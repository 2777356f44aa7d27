//! `--remove-nodes auto`. The engine alone proposes nodes, the emptiest first, by moving their pods as they are. The
//! whole simulation then drains them, and the nodes on which that goes wrong are taken out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use model::{ClaimSource, Node, NodeRules, Pod, Text};
use placement::{Action, ActionResult};

use super::outcome::{Outcome, first_sentence};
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
    let (unchanged, mut culprits) = (plan.clone(), BTreeMap::<Text, Text>::new());
    let (base, scheduler) = scenario.play(&unchanged)?;
    let (mut proposal, troubles) = (propose(scenario, scheduler, &culprits), base.troubles().count());
    let mut drains = 0;
    let outcome = loop {
        plan.removed = proposal.nodes.iter().cloned().collect();
        if plan.removed.is_empty() {
            break base;
        }
        let (outcome, _) = scenario.play(plan)?;
        if outcome.troubles().count() <= troubles {
            break outcome;
        }
        drains += 1;
        let known = culprits.len();
        for (node, why) in outcome.troubles() {
            // A node that is drained alone is to blame for whatever follows.
            let node = node.filter(|it| plan.removed.contains(it));
            let is_new = || base.troubles().all(|(_, before)| before != why);
            if let Some(node) = node.or(plan.removed.first().filter(|_| plan.removed.len() == 1 && is_new())) {
                culprits.entry(node.clone()).or_insert(why.into());
            }
        }
        proposal.nodes.retain(|node| !culprits.contains_key(node));
        if culprits.len() == known || drains >= PATIENCE {
            proposal.untried += proposal.nodes.len().div_ceil(2);
            proposal.nodes.truncate(proposal.nodes.len() / 2);
        } else if drains < PROPOSALS {
            proposal = propose(scenario, scenario.play(&unchanged)?.1, &culprits);
        }
    };
    if proposal.untried > 0 {
        let (found, untried) = (count(plan.removed.len(), "node"), count(proposal.untried, "more node"));
        let advice = if plan.removed.is_empty() { "try some with --drain" } else { "remove those and ask again" };
        warnings.add(format!("the search stopped after {found}, with {untried} untried; {advice}"));
    }
    plan.kept = proposal.kept.into_iter().chain(culprits).collect();
    Ok(outcome)
}

#[derive(Default)]
struct Proposal {
    /// Those that the engine could empty, in the order in which it did.
    nodes: Vec<Text>,
    /// Those that it could not, and why.
    kept: Vec<(Text, Text)>,
    untried: usize,
}

fn propose(scenario: &Scenario<'_>, mut scheduler: Scheduler<'_>, culprits: &BTreeMap<Text, Text>) -> Proposal {
    let (mut on_node, mut pending) = (HashMap::<Text, Vec<Arc<Pod>>>::new(), Vec::new());
    for pod in scheduler.pods().filter(|pod| pod.is_active() && !belongs_to_node(pod)) {
        match &pod.node_name {
            Some(node) => on_node.entry(node.clone()).or_default().push(pod.clone()),
            None => pending.push(pod.clone()),
        }
    }
    pending.iter().for_each(|pod| scheduler.show(pod, false));
    let sizes: HashMap<_, _> = on_node.iter().map(|(node, pods)| (node.clone(), pods.len())).collect();
    let given_up = &scenario.drained | &scenario.failed;
    let is_candidate = |node: &&Arc<Node>| !given_up.contains(&node.name) && !culprits.contains_key(&node.name);
    let mut candidates: Vec<_> = scenario.index.snapshot.nodes.iter().filter(is_candidate).collect();
    candidates.sort_by_cached_key(|node| (fullness(node, on_node.get(&node.name)), node.name.clone()));

    let (mut proposal, mut evictions) = (Proposal::default(), 0);
    for (tried, Node { name, labels, .. }) in candidates.iter().map(|node| &***node).enumerate() {
        let size = sizes.get(name).copied().unwrap_or(0);
        if evictions + size > MAX_EVICTIONS {
            return Proposal { untried: candidates.len() - tried, ..proposal };
        }
        let pods = on_node.remove(name).unwrap_or_default();
        let moved = if CONTROL_PLANE.iter().any(|label| labels.get_str(label).is_some()) {
            Err("it is part of the control plane".into())
        } else if proposal.nodes.len() + given_up.len() + 1 == scheduler.nodes.len() {
            Err("it is the last node".into())
        } else if let Some(bare) = pods.iter().find(|pod| pod.meta.controller().is_none()) {
            Err(format!("no controller would replace {}", bare.meta))
        } else {
            empty(&mut scheduler, name, &pods)
        };
        match &moved {
            Ok(_) => {
                proposal.nodes.push(name.clone());
                evictions += size;
            }
            Err(why) => proposal.kept.push((name.clone(), why.as_str().into())),
        }
        for pod in moved.unwrap_or(pods) {
            on_node.entry(pod.node_name.clone().unwrap_or_default()).or_default().push(pod);
        }
    }
    proposal
}

/// The larger of the shares of CPU and memory that would have to move, in thousandths.
fn fullness(node: &Node, pods: Option<&Vec<Arc<Pod>>>) -> i128 {
    let share = |resource: &str| {
        let requested: i128 = pods.into_iter().flatten().map(|pod| i128::from(pod.requests.real.get(resource))).sum();
        1000 * requested / i128::from(node.allocatable.get(resource).max(1))
    };
    share("cpu").max(share("memory"))
}

/// Returns the pods on their new nodes, or leaves everything as it was and says why.
fn empty(scheduler: &mut Scheduler<'_>, name: &Text, pods: &[Arc<Pod>]) -> Result<Vec<Arc<Pod>>, String> {
    let node = Node::clone(scheduler.nodes.get(name).ok_or("it is gone")?);
    scheduler.show_node(Node { unschedulable: true, ..node.clone() });
    pods.iter().for_each(|pod| scheduler.show(pod, false));
    pods.iter().for_each(|pod| scheduler.show(&replacement(pod), true));
    let (mut moved, mut refusals) = (Vec::new(), HashMap::new());
    while let Some(actions) = Some(scheduler.next_actions()).filter(|actions| !actions.is_empty()) {
        for action in actions {
            if let Action::Bind { ticket, pod, node, .. } = action {
                let bound = Arc::new(Pod { node_name: Some(node), pending: None, ..Pod::clone(&pod) });
                scheduler.engine.reply(ticket, ActionResult::Written(Ok(())));
                scheduler.show(&bound, true);
                moved.push(bound);
            } else if let Action::Report(report) = action {
                refusals.insert(report.pod.meta.uid.clone(), report.message);
            }
        }
    }
    // A pod that tolerates the cordon may have come straight back.
    let has_left =
        |pod: &Pod| moved.iter().any(|it| it.meta.uid == pod.meta.uid && it.node_name.as_ref() != Some(name));
    let Some(Pod { meta, .. }) = pods.iter().map(|pod| &**pod).find(|pod| !has_left(pod)) else { return Ok(moved) };
    for pod in pods {
        scheduler.show(pod, false);
        scheduler.show(pod, true);
    }
    scheduler.show_node(node);
    Err(match refusals.get(&meta.uid) {
        Some(message) => format!("{meta} would stay pending: {}", first_sentence(message)),
        None => format!("{meta} would not be placed on another node"),
    })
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
