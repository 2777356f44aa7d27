//! How one DaemonSet stands on every node. A sync looks again only at the nodes where something has happened.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use controller::{Index, Store};
use jiff::Timestamp;
use model::{Name, Node, Pod, Text, Uid};

use super::{
    backoff::Backoff,
    counts::{Count, Totals},
    node_plan::Rules,
    placement::{Eligibility, Placement},
    record::{DaemonSet, Status, Strategy},
};

/// The most pods that one sync creates, and the most that it deletes.
const BURST: usize = 250;

/// All that a node's plan depends on, apart from the node, its pods and the time.
#[derive(PartialEq)]
pub(super) struct Basis {
    uid: Uid,
    generation: i64,
    template_generation: Option<Name>,
    hash: String,
}

impl From<&Rules<'_>> for Basis {
    fn from(Rules { set, hash, .. }: &Rules<'_>) -> Self {
        let (uid, template_generation) = (set.meta.uid.clone(), set.template_generation.clone());
        Self { uid, generation: set.metadata.generation, template_generation, hash: hash.to_string() }
    }
}

pub(super) struct Coverage {
    pub(super) basis: Basis,
    placement: Placement,
    pub(super) totals: Totals,
    /// The nodes that have changed since the last sync, or had work then.
    unsettled: HashSet<Text>,
    /// When time alone unsettles a node.
    timers: HashMap<Text, Timestamp>,
    /// The pods that wait for their turn in a rollout, by node.
    pub(super) outdated: BTreeMap<Text, Arc<Pod>>,
    /// With surge, such pods on nodes that get no successor.
    misscheduled: BTreeMap<Text, Arc<Pod>>,
    /// Our own pods that name no node, as when a webhook has replaced their affinity.
    unplaced: usize,
    pub(super) backoff: Backoff,
    pub(super) status_written: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) create: Vec<Text>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// Pods that the selector no longer matches.
    pub(super) release: Vec<Arc<Pod>>,
    pub(super) expires: Option<Timestamp>,
}

impl Coverage {
    /// `nodes` has every node, and every name of one in the set's pods.
    pub(super) fn new(basis: Basis, placement: Placement, nodes: HashSet<Text>) -> Self {
        let (totals, timers, outdated, misscheduled, unplaced, backoff, status_written) = Default::default();
        Self {
            basis,
            placement,
            totals,
            unsettled: nodes,
            timers,
            outdated,
            misscheduled,
            unplaced,
            backoff,
            status_written,
        }
    }

    pub(super) fn unsettle(&mut self, node: Text) {
        self.unsettled.insert(node);
    }

    /// Returns whether the change matters to this set.
    pub(super) fn node_changed(&mut self, name: &Text, old: Option<&Node>, new: Option<&Node>) -> bool {
        let (before, after) = (self.placement.judge(old), self.placement.judge(new));
        let matters = before != after && (after == Eligibility::Wanted || self.totals.includes(name));
        if matters {
            self.unsettle(name.clone());
        }
        matters
    }

    pub(super) fn plan(&mut self, rules: &Rules<'_>, nodes: &Store<Node>, pods_by_node: &Index<Text, Pod>) -> Plan {
        let DaemonSet { meta, selector, .. } = rules.set;
        let is_owned = |pod: &Arc<Pod>| {
            pod.meta.namespace == meta.namespace && pod.meta.controller().is_some_and(|owner| owner.uid == meta.uid)
        };
        self.unsettled.extend(self.timers.extract_if(|_, at| *at <= rules.now).map(|(node, _)| node));
        let mut plan = Plan::default();
        // A new hash set has a new order, so a node whose pod is always refused does not always come first.
        for node in std::mem::take(&mut self.unsettled) {
            let (pods, strays): (Vec<_>, Vec<_>) =
                pods_by_node.get(&node).into_iter().filter(is_owned).partition(|pod| selector.matches(&pod.labels));
            let mut has_work = !strays.is_empty();
            plan.release.extend(strays);
            if node.is_empty() {
                self.unplaced = pods.iter().filter(|pod| pod.is_active() && rules.is_updated(pod)).count();
            } else {
                let eligibility = self.placement.judge(nodes.get("", &node).as_deref());
                has_work |= self.plan_node(rules, &node, eligibility, pods, &mut plan);
            }
            if has_work {
                self.unsettled.insert(node);
            }
        }
        if plan.create.is_empty() && plan.delete.is_empty() {
            self.roll(&rules.set.strategy, &mut plan);
        }
        plan.create.truncate(plan.create.len().saturating_sub(self.unplaced).min(BURST));
        plan.delete.truncate(BURST);
        plan.expires = self.timers.values().copied().min();
        plan
    }

    /// Returns whether the node has work.
    pub(super) fn plan_node(
        &mut self,
        rules: &Rules<'_>,
        node: &Text,
        eligibility: Eligibility,
        pods: Vec<Arc<Pod>>,
        plan: &mut Plan,
    ) -> bool {
        let own = rules.plan(eligibility, pods, self.backoff.ends(node, rules.now));
        self.totals.replace(node, own.counts);
        if !self.totals.includes(node) {
            self.backoff.forget(node);
        }
        self.timers.remove(node);
        self.timers.extend(own.expires.map(|at| (node.clone(), at)));
        self.outdated.remove(node);
        self.misscheduled.remove(node);
        let gets_no_successor =
            eligibility != Eligibility::Wanted && matches!(rules.set.strategy, Strategy::MaxSurge(_));
        let waiting = if gets_no_successor { &mut self.misscheduled } else { &mut self.outdated };
        waiting.extend(own.outdated.map(|pod| (node.clone(), pod)));
        let has_work = own.create || !own.delete.is_empty();
        plan.create.extend(own.create.then(|| node.clone()));
        plan.delete.extend(own.delete);
        has_work
    }

    /// Gives as many outdated pods their turn as the limit allows.
    pub(super) fn roll(&self, strategy: &Strategy, plan: &mut Plan) {
        let (desired, in_progress) = (self.totals.of(Count::Desired), self.totals.of(Count::InProgress));
        let room = |limit: i32, used: i32| usize::try_from(limit.saturating_sub(used)).unwrap_or(0);
        match strategy {
            Strategy::OnDelete => {}
            Strategy::MaxUnavailable(limit) => {
                let limit = limit.rounded_up(desired).unwrap_or(0).max(desired.min(1));
                plan.delete.extend(self.outdated.values().take(room(limit, in_progress)).cloned());
            }
            Strategy::MaxSurge(limit) => {
                let limit = limit.rounded_up(desired).unwrap_or(0);
                plan.create.extend(self.outdated.keys().take(room(limit, in_progress)).cloned());
                let spare = if limit > 0 { room(self.totals.of(Count::Serving), desired) } else { 0 };
                plan.delete.extend(self.misscheduled.values().take(spare).cloned());
            }
        }
    }

    /// `status` with this coverage's numbers.
    pub(super) fn counted(&self, status: &Status) -> Status {
        let total = |count| self.totals.of(count);
        Status {
            observed_generation: self.basis.generation,
            desired_number_scheduled: total(Count::Desired),
            current_number_scheduled: total(Count::Scheduled),
            updated_number_scheduled: total(Count::Updated),
            number_misscheduled: total(Count::Misscheduled),
            number_ready: total(Count::Ready),
            number_available: total(Count::Available),
            number_unavailable: total(Count::Desired) - total(Count::Available),
            ..status.clone()
        }
    }
}
