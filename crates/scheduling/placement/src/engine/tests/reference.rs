//! The scheduler at its plainest: lists, no indexes, nothing kept between questions.

mod filters;
mod scores;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use features::{Feature, Features};
use model::{AffinityTerm, DisruptionBudget, Labels, Node, Pod, Selector, SpreadConstraint, Text, Uid};

use super::objects::{HOST, ZONE};
use crate::{DefaultSpread, Plugin, Profile};

#[derive(Clone)]
pub(super) struct Occupant {
    pub(super) pod: Arc<Pod>,
    pub(super) node: Text,
}

/// What a pod needs besides its node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    AttachedDisk,
    LocalDisk { bytes: i64 },
    Gpus(usize),
}

pub(super) struct LocalDisk {
    pub(super) node: Text,
    pub(super) bytes: i64,
    pub(super) owner: Option<Uid>,
}

pub(super) const DISKS_PER_NODE: usize = 1;

#[derive(Default)]
pub(super) struct Reference {
    pub(super) features: Features,
    pub(super) profile: Profile,
    pub(super) nodes: BTreeMap<Text, Arc<Node>>,
    /// Bound and assumed pods.
    pub(super) occupants: Vec<Occupant>,
    pub(super) nominated: Vec<Occupant>,
    pub(super) namespaces: BTreeMap<Text, Labels>,
    /// By namespace and name.
    pub(super) services: BTreeMap<(Text, Text), Selector>,
    pub(super) budgets: Vec<Arc<DisruptionBudget>>,
    /// Our victims so far, as they were when chosen.
    pub(super) evicted: Vec<Arc<Pod>>,
    pub(super) needs: BTreeMap<Uid, Need>,
    pub(super) local_disks: BTreeMap<Text, LocalDisk>,
    /// By node.
    pub(super) free_gpus: BTreeMap<Text, usize>,
}

pub(super) struct Refusal {
    unresolvable: bool,
    reasons: Vec<String>,
}

#[derive(Debug)]
pub(super) enum Expected {
    /// Any of these.
    Nodes(Vec<Text>),
    /// With any of the choices of node and victims, if there is one.
    Failure { message: String, preemptions: Vec<(Text, BTreeSet<Uid>)> },
}

fn describe(node_count: usize, reasons: Vec<String>) -> String {
    let mut counted: Vec<_> =
        reasons.iter().map(|reason| format!("{} {reason}", reasons.iter().filter(|r| *r == reason).count())).collect();
    counted.sort();
    counted.dedup();
    format!("0/{node_count} nodes are available: {}.", counted.join(", "))
}

impl Reference {
    pub(super) fn decide(&self, pod: &Pod) -> Expected {
        if self.nodes.is_empty() {
            return Expected::Failure {
                message: "no nodes available to schedule pods".into(),
                preemptions: Vec::new(),
            };
        }
        let occupants: Vec<_> = self.occupants.iter().collect();
        let verdicts: Vec<_> = self.nodes.values().map(|node| (&**node, self.judge(pod, node, &occupants))).collect();
        let feasible: Vec<_> = verdicts.iter().filter(|(_, verdict)| verdict.is_ok()).map(|(node, _)| *node).collect();
        if let Some(node) = feasible.iter().find(|node| self.nomination(pod) == Some(&node.name)) {
            return Expected::Nodes(vec![node.name.clone()]);
        }
        let scores = self.scores(pod, &feasible);
        if let Some(top) = scores.iter().max() {
            let best = feasible.iter().zip(&scores).filter(|(_, score)| *score == top);
            return Expected::Nodes(best.map(|(node, _)| node.name.clone()).collect());
        }

        let refusals: Vec<_> =
            verdicts.into_iter().filter_map(|(node, verdict)| Some((node, verdict.err()?))).collect();
        let summary = describe(self.nodes.len(), refusals.iter().flat_map(|(_, r)| r.reasons.clone()).collect());
        let claims = if pod.claims.is_empty() { "no new claims to deallocate" } else { "still not schedulable" };
        let (message, preemptions) = match self.preempt(pod, &refusals) {
            _ if !self.profile.post_filter.contains(&Plugin::DefaultPreemption) => {
                (format!("{summary} {claims}"), vec![])
            }
            Ok(preemptions) => (summary, preemptions),
            Err(why) => (format!("{summary} {claims}, preemption: {why}"), vec![]),
        };
        Expected::Failure { message, preemptions }
    }

    pub(super) fn allows(&self, pod: &Pod, node: &Text) -> bool {
        self.judge(pod, &self.nodes[node], &self.occupants.iter().collect::<Vec<_>>()).is_ok()
    }

    fn nomination(&self, pod: &Pod) -> Option<&Text> {
        self.nominated.iter().find(|occupant| occupant.pod.meta.uid == pod.meta.uid).map(|occupant| &occupant.node)
    }

    fn judge(&self, pod: &Pod, node: &Node, occupants: &[&Occupant]) -> Result<(), Refusal> {
        let ahead = |occupant: &&Occupant| {
            occupant.node == node.name && occupant.pod.priority >= pod.priority && occupant.pod.meta.uid != pod.meta.uid
        };
        let crowded: Vec<_> = occupants.iter().copied().chain(self.nominated.iter().filter(ahead)).collect();
        if crowded.len() > occupants.len() {
            self.filter(pod, node, &crowded)?;
        }
        self.filter(pod, node, occupants)?;
        self.devices(pod, node)
    }

    fn preempt(&self, pod: &Pod, refusals: &[(&Node, Refusal)]) -> Result<Vec<(Text, BTreeSet<Uid>)>, String> {
        if pod.node_rules.never_preempts {
            return Err("not eligible due to preemptionPolicy=Never.".into());
        }
        let (mut reasons, mut options) = (Vec::new(), Vec::new());
        for (node, refusal) in refusals {
            let is_lower = |occupant: &&Occupant| occupant.node == node.name && occupant.pod.priority < pod.priority;
            let (mut lower, others): (Vec<_>, Vec<_>) = self.occupants.iter().partition(is_lower);
            let leaving = |pod: &Pod| if pod.meta.deleting { pod.preempted } else { self.is_evicted(pod) };
            if refusal.unresolvable {
                reasons.push("Preemption is not helpful for scheduling".into());
            } else if self.nomination(pod) == Some(&node.name) && lower.iter().any(|occupant| leaving(&occupant.pod)) {
                return Err("not eligible due to a terminating pod on the nominated node.".into());
            } else if lower.is_empty() {
                reasons.push("No preemption victims found for incoming pod".into());
            } else if let Err(refusal) = self.judge(pod, node, &others) {
                reasons.extend(refusal.reasons);
            } else {
                lower.sort_by_key(|occupant| importance(&occupant.pod));
                options.push((node.name.clone(), self.victims(pod, node, &lower, others)));
            }
        }
        let harm = |(violations, victims): &(usize, Vec<&Occupant>)| {
            let (priority, started, _) = importance(&victims[0].pod);
            let sum: i64 = victims.iter().map(|occupant| i64::from(occupant.pod.priority) + (1 << 31)).sum();
            (*violations, priority.0, sum, victims.len(), Reverse(started))
        };
        let least = options.iter().map(|(_, option)| harm(option)).min();
        let least = least.ok_or_else(|| describe(self.nodes.len(), reasons))?;
        let uids = |victims: &[&Occupant]| victims.iter().map(|occupant| occupant.pod.meta.uid.clone()).collect();
        let best = options.iter().filter(|(_, option)| harm(option) == least);
        Ok(best.map(|(node, (_, victims))| (node.clone(), uids(victims))).collect())
    }

    fn is_evicted(&self, pod: &Pod) -> bool {
        self.evicted.iter().any(|victim| victim.meta.uid == pod.meta.uid)
    }

    fn victims<'a>(
        &self,
        pod: &Pod,
        node: &Node,
        lower: &[&'a Occupant],
        mut kept: Vec<&'a Occupant>,
    ) -> (usize, Vec<&'a Occupant>) {
        let overdraws = |position: usize| {
            self.budgets.iter().any(|budget| {
                let earlier: Vec<_> = self.evicted.iter().filter(|victim| budget.is_spent_by(victim)).collect();
                let spends = |occupant: &Occupant| {
                    budget.is_spent_by(&occupant.pod)
                        && earlier.iter().all(|victim| victim.meta.uid != occupant.pod.meta.uid)
                };
                let spent = earlier.len() + lower[..=position].iter().filter(|occupant| spends(occupant)).count();
                spends(lower[position]) && spent as i32 > budget.disruptions_allowed
            })
        };
        let mut order: Vec<_> = (0..lower.len()).collect();
        order.sort_by_key(|&position| !overdraws(position));
        let mut victims = Vec::new();
        for position in order {
            kept.push(lower[position]);
            if self.judge(pod, node, &kept).is_err() {
                kept.pop();
                victims.push(position);
            }
        }
        victims.sort_unstable();
        (victims.iter().filter(|&&position| overdraws(position)).count(), victims.iter().map(|&p| lower[p]).collect())
    }

    fn term_matches(&self, term: &AffinityTerm, pod: &Pod) -> bool {
        let namespace = &pod.meta.namespace;
        let labels = self.namespaces.get(namespace).cloned().unwrap_or_default();
        (term.namespaces.contains(namespace) || term.namespace_selector.matches(&labels))
            && term.selector.matches(&pod.labels)
    }

    fn together(&self, occupant: &Occupant, node: &Node, key: &Text) -> bool {
        let theirs = self.nodes.get(&occupant.node).and_then(|other| other.labels.get(key));
        theirs.is_some() && theirs == node.labels.get(key)
    }

    fn constraints(&self, pod: &Pod, required: bool) -> Vec<SpreadConstraint> {
        let mut constraints = pod.pod_rules.spread.clone();
        let services = self.services.iter().filter(|((namespace, _), _)| *namespace == pod.meta.namespace);
        let matching = services.map(|(_, selector)| selector).filter(|selector| selector.matches(&pod.labels));
        let requirements: Vec<_> = matching.flat_map(Selector::requirements).cloned().collect();
        if constraints.is_empty() && !requirements.is_empty() {
            let system = [(HOST, 3), (ZONE, 5)].map(|(key, max_skew)| SpreadConstraint {
                topology_key: key.into(),
                max_skew,
                required: false,
                selector: Selector::Nothing,
                min_domains: 1,
                honors_node_affinity: true,
                honors_taints: false,
            });
            constraints = match &self.profile.default_spread {
                DefaultSpread::System => system.into(),
                DefaultSpread::List(list) => list.clone(),
            };
            constraints.iter_mut().for_each(|constraint| constraint.selector = Selector::All(requirements.clone()));
        }
        constraints.retain(|constraint| constraint.required == required);
        constraints
    }
}

fn importance(pod: &Pod) -> (Reverse<i32>, u32, Uid) {
    (Reverse(pod.priority), pod.start_time.unwrap_or(u32::MAX), pod.meta.uid.clone())
}

fn requested(occupants: &[&Occupant], node: &Node, amount: impl Fn(&Pod) -> i64) -> i128 {
    occupants
        .iter()
        .filter(|occupant| occupant.node == node.name)
        .map(|occupant| i128::from(amount(&occupant.pod)))
        .sum()
}

fn siblings_on(occupants: &[&Occupant], node: &Node, pod: &Pod, constraint: &SpreadConstraint) -> i64 {
    let counts = |other: &Pod| {
        !constraint.selector.selects_everything()
            && !other.meta.deleting
            && other.meta.namespace == pod.meta.namespace
            && constraint.selector.matches(&other.labels)
    };
    requested(occupants, node, |other| counts(other).into()) as i64
}

fn tolerated(pod: &Pod, node: &Node) -> bool {
    node.taints.iter().all(|taint| taint.effect == model::Effect::PreferNoSchedule || pod.node_rules.tolerates(taint))
}

fn included(pod: &Pod, node: &Node, constraint: &SpreadConstraint) -> bool {
    (!constraint.honors_node_affinity || pod.node_rules.selects(node))
        && (!constraint.honors_taints || tolerated(pod, node))
}

fn has_every_key(node: &Node, constraints: &[SpreadConstraint]) -> bool {
    constraints.iter().all(|constraint| node.labels.get(&constraint.topology_key).is_some())
}
