//! NodeUnschedulable and TaintToleration.

use std::sync::LazyLock;

use model::{Effect, Node, NodeRules, Taint};

use super::{Column, MAX_SCORE};
use crate::Plugin;
use crate::cluster::{Cluster, NodeSet};
use crate::rejection::{Reason, Rejection};

static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    value: "".into(),
    effect: Effect::NoSchedule,
});

pub(crate) fn cordoned() -> Rejection {
    Rejection::unresolvable(Plugin::NodeUnschedulable, Reason::Cordoned)
}

pub(crate) fn tainted() -> Rejection {
    Rejection::unresolvable(Plugin::TaintToleration, Reason::Tainted)
}

pub(crate) fn passes_cordon(rules: &NodeRules, node: &Node) -> bool {
    !node.unschedulable || rules.tolerates(&CORDON)
}

pub(crate) fn narrow_by_cordon(cluster: &Cluster, rules: &NodeRules, set: &mut NodeSet) {
    if !rules.tolerates(&CORDON) {
        cluster.index.cordoned.remove_from(set);
    }
}

pub(crate) fn forbids(taint: &Taint, rules: &NodeRules) -> bool {
    taint.effect != Effect::PreferNoSchedule && !rules.tolerates(taint)
}

fn discourages(taint: &Taint, rules: &NodeRules) -> bool {
    taint.effect == Effect::PreferNoSchedule && !rules.tolerates(taint)
}

pub(crate) fn passes(rules: &NodeRules, node: &Node) -> bool {
    !node.taints.iter().any(|taint| forbids(taint, rules))
}

pub(crate) fn narrow(cluster: &Cluster, rules: &NodeRules, set: &mut NodeSet) {
    for (_, nodes) in cluster.index.taints.iter().filter(|(taint, _)| forbids(taint, rules)) {
        nodes.remove_from(set);
    }
}

pub(crate) fn scores_all_alike(cluster: &Cluster, rules: &NodeRules) -> bool {
    !cluster.index.taints.keys().any(|taint| discourages(taint, rules))
}

pub(crate) fn score(cluster: &Cluster, rules: &NodeRules, nodes: &NodeSet) -> Column<'static> {
    if scores_all_alike(cluster, rules) {
        return Column::Uniform(MAX_SCORE);
    }
    let mut counts = vec![0; cluster.width()];
    for (_, tainted) in cluster.index.taints.iter().filter(|(taint, _)| discourages(taint, rules)) {
        tainted.for_each(|id| counts[id] += 1);
    }
    Column::relative_to_highest(&counts, nodes, |share| MAX_SCORE - share)
}
