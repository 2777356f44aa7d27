//! What the controller's rules make of one DaemonSet, for `explain`.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use model::{Node, Pod, Text};

use super::{
    counts::Count,
    coverage::{Basis, Coverage, Plan},
    node_plan::Rules,
    placement::{Eligibility, Placement, node_of},
    record::DaemonSet,
};

/// The numbers are of nodes.
pub struct Inspection {
    pub desired: i32,
    pub scheduled: i32,
    pub updated: i32,
    pub available: i32,
    /// These use up the rollout's limit, and the `waiting` ones have an old pod whose turn has not come.
    pub in_progress: i32,
    pub waiting: usize,
    /// What the controller does now.
    pub create: Vec<Text>,
    pub delete: Vec<Arc<Pod>>,
    /// The pods on the nodes that should have one.
    pub pods: Vec<Arc<Pod>>,
}

/// `hash` is that of the newest revision. The error says why the template's rules cannot be followed.
pub fn inspect(
    set: &DaemonSet,
    hash: &str,
    nodes: &[Arc<Node>],
    pods: &[Arc<Pod>],
    now: Timestamp,
) -> Result<Inspection, String> {
    let (rules, placement) = (Rules { set, hash, now }, Placement::of(set)?);
    let judged = nodes.iter().map(|node| (node.name.clone(), (placement.judge(Some(node)), Vec::new())));
    let mut by_node = BTreeMap::from_iter(judged);
    for pod in pods {
        by_node.entry(node_of(pod)).or_insert((Eligibility::NoSuchNode, Vec::new())).1.push(pod.clone());
    }
    by_node.remove(&Text::default());
    let mut coverage = Coverage::new(Basis::from(&rules), placement, HashSet::new());
    let (mut plan, mut wanted) = (Plan::default(), Vec::new());
    for (node, (eligibility, pods)) in by_node {
        wanted.extend(pods.iter().filter(|_| eligibility == Eligibility::Wanted).cloned());
        coverage.plan_node(&rules, &node, eligibility, pods, &mut plan);
    }
    let mut waiting = coverage.outdated.len();
    if plan.create.is_empty() && plan.delete.is_empty() {
        coverage.roll(&set.strategy, &mut plan);
        waiting = waiting.saturating_sub(plan.create.len() + plan.delete.len());
    }
    let [desired, scheduled, updated, available, in_progress] =
        [Count::Desired, Count::Scheduled, Count::Updated, Count::Available, Count::InProgress]
            .map(|it| coverage.totals.of(it));
    let Plan { create, delete, .. } = plan;
    Ok(Inspection { desired, scheduled, updated, available, in_progress, waiting, create, delete, pods: wanted })
}
