//! NodeAffinity.

use model::{Node, NodeRules, NodeSelector, NodeTerm, Operator, PreferredNodeTerm, Text};

use super::Column;
use crate::cluster::{Cluster, NodeSet};
use crate::rejection::{Reason, Rejection};
use crate::sieve::Sieve;
use crate::{Plugin, Profile};

pub(crate) fn check(profile: &Profile, rules: &NodeRules, node: &Node) -> Result<(), Reason> {
    if profile.added_required_affinity.as_ref().is_some_and(|added| !added.matches(node)) {
        return Err(Reason::EnforcedAffinity);
    }
    if rules.selects(node) { Ok(()) } else { Err(Reason::NodeAffinity) }
}

pub(crate) fn named(cluster: &Cluster, names: &[Text]) -> NodeSet {
    let mut set = cluster.empty_set();
    set.extend(names.iter().filter_map(|name| cluster.find(name)));
    set
}

fn matching_term(cluster: &Cluster, term: &NodeTerm, within: &NodeSet) -> NodeSet {
    if term.is_empty() {
        return cluster.empty_set();
    }
    let mut set = within.clone();
    term.labels.iter().for_each(|requirement| cluster.index.keep_matching(requirement, &mut set));
    for requirement in &term.names {
        match &requirement.operator {
            Operator::In(names) => set.intersect_with(&named(cluster, names)),
            _ => {
                let accepted = cluster.nodes(&set).filter(|(_, node)| requirement.accepts(Some(&node.name)));
                let accepted: NodeSet = accepted.map(|(id, _)| id).collect();
                set.intersect_with(&accepted);
            }
        }
    }
    set
}

fn keep_selected(cluster: &Cluster, selector: Option<&NodeSelector>, set: &mut NodeSet) {
    let Some(selector) = selector else { return };
    let mut union = cluster.empty_set();
    selector.terms.iter().for_each(|term| union.union_with(&matching_term(cluster, term, set)));
    *set = union;
}

/// Applies what the pod itself requires, without the profile's additions.
pub(crate) fn narrow_by_pod(cluster: &Cluster, rules: &NodeRules, set: &mut NodeSet) {
    rules.labels.iter().for_each(|(key, value)| cluster.index.keep_domains(key, [value], set));
    keep_selected(cluster, rules.required.as_ref(), set);
}

pub(crate) fn sift(cluster: &Cluster, profile: &Profile, rules: &NodeRules, sieve: &mut Sieve<'_>) {
    let (refusal, enforced) =
        (|why| Rejection::unresolvable(Plugin::NodeAffinity, why), &profile.added_required_affinity);
    sieve.sift(refusal(Reason::EnforcedAffinity), |nodes| keep_selected(cluster, enforced.as_ref(), nodes));
    sieve.sift(refusal(Reason::NodeAffinity), |nodes| narrow_by_pod(cluster, rules, nodes));
}

fn preferences<'a>(profile: &'a Profile, rules: &'a NodeRules) -> impl Iterator<Item = &'a PreferredNodeTerm> {
    profile.added_preferred_affinity.iter().chain(&rules.preferred)
}

pub(crate) fn scores_all_alike(profile: &Profile, rules: &NodeRules) -> bool {
    preferences(profile, rules).next().is_none()
}

pub(crate) fn score(cluster: &Cluster, profile: &Profile, rules: &NodeRules, nodes: &NodeSet) -> Column<'static> {
    if scores_all_alike(profile, rules) {
        return Column::SKIPPED;
    }
    let mut sums = vec![0; cluster.width()];
    for preferred in preferences(profile, rules) {
        let matching = matching_term(cluster, &preferred.term, &cluster.live);
        matching.ones().for_each(|id| sums[id] += i64::from(preferred.weight));
    }
    Column::relative_to_highest(&sums, nodes, |share| share)
}
