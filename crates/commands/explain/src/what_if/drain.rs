//! Which nodes a drain takes, and what would stop it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use model::{DisruptionBudget, Node, Pod, Requirement, Text, Uid};

use crate::output::{count, some_of};

pub(super) struct Obstacle {
    pub(super) budget: Option<String>,
    /// Otherwise it only slows the drain.
    pub(super) blocks: bool,
    pub(super) message: String,
}

pub(super) fn select(choices: &[String], nodes: &[Arc<Node>]) -> Result<BTreeSet<Text>> {
    let mut drained = BTreeSet::new();
    for choice in choices {
        let named = |name: &str| nodes.iter().find(|node| node.name == name.trim().trim_start_matches("node/"));
        let chosen = match choice.split(',').map(named).collect::<Option<Vec<_>>>() {
            Some(chosen) => chosen,
            None => {
                let requirements = parse_selector(choice).with_context(|| format!("--drain {choice:?}"))?;
                nodes.iter().filter(|node| requirements.iter().all(|r| r.matches(&node.labels))).collect()
            }
        };
        ensure!(!chosen.is_empty(), "--drain {choice:?}: no node has that name or those labels");
        drained.extend(chosen.into_iter().map(|node| node.name.clone()));
    }
    Ok(drained)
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

/// DaemonSet pods and the mirrors of static pods, which a drain leaves alone.
pub(super) fn belongs_to_node(pod: &Pod) -> bool {
    pod.meta.controller().is_some_and(|owner| matches!(owner.kind.as_str(), "DaemonSet" | "Node"))
}

/// A budget lets the next pod go once an earlier one runs again, so each replacement in `stranded` uses up one
/// disruption for good.
pub(super) fn obstacles(
    evicted: &[Arc<Pod>],
    stranded: &HashSet<&Uid>,
    budgets: &[Arc<DisruptionBudget>],
) -> Vec<Obstacle> {
    let (mut obstacles, mut covered, mut covered_twice) = (Vec::new(), HashSet::new(), BTreeSet::new());
    let mut alike = HashMap::<_, HashMap<_, Vec<_>>>::new();
    evicted
        .iter()
        .for_each(|pod| alike.entry(&pod.meta.namespace).or_default().entry(&pod.labels).or_default().push(pod));
    for budget in budgets {
        let groups = alike.get(&budget.meta.namespace).into_iter().flatten();
        let selected = groups.filter(|(labels, _)| budget.selector.matches(labels)).flat_map(|(_, pods)| pods);
        let pods: Vec<_> = selected.copied().filter(|pod| budget.is_spent_by(pod)).collect();
        covered_twice.extend(pods.iter().filter(|pod| !covered.insert(&pod.meta.uid)).map(|pod| pod.meta.to_string()));
        let allowed = usize::try_from(budget.disruptions_allowed).unwrap_or(0);
        let lost =
            pods.iter().filter(|pod| stranded.contains(&pod.meta.uid) || pod.meta.controller().is_none()).count();
        if pods.len() > allowed {
            let consequence = match (allowed, lost >= allowed) {
                (0, _) => String::new(),
                (_, true) => format!("; {lost} would not run again"),
                (_, false) => ", so they would leave in turn".into(),
            };
            let (allows, name) = (count(allowed, "disruption"), budget.meta.to_string());
            let message =
                format!("budget {name} allows {allows} and covers {} to evict{consequence}", count(pods.len(), "pod"));
            obstacles.push(Obstacle { budget: Some(name), blocks: lost >= allowed, message });
        }
    }
    let bare = evicted.iter().filter(|pod| pod.meta.controller().is_none()).map(|pod| pod.meta.to_string()).collect();
    for (pods, why) in [
        (covered_twice, "a pod under two budgets cannot be evicted"),
        (bare, "no controller would replace it, so the drain needs --force"),
    ] {
        if !pods.is_empty() {
            obstacles.push(Obstacle { budget: None, blocks: true, message: format!("{}: {why}", some_of(pods)) });
        }
    }
    obstacles
}
