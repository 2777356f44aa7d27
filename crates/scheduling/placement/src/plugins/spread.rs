//! PodTopologySpread.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use model::{Labels, Node, NodeRules, Selector, SpreadConstraint, Text};

use super::{Column, MAX_SCORE, node_affinity, taints};
use crate::cluster::{Cluster, Entry, Follower, NodeId, NodeSet, Peer, Placements, tally};
use crate::rejection::{Reason, Rejection};
use crate::sieve::Sieve;
use crate::{DefaultSpread, Plugin};

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

/// The constraints of a pod that has none, given the selector of its services and controller.
pub(crate) fn default_constraints(defaults: &DefaultSpread, selector: &Selector) -> Vec<SpreadConstraint> {
    let system = |key: &str, max_skew| SpreadConstraint {
        topology_key: key.into(),
        max_skew,
        required: false,
        selector: selector.clone(),
        min_domains: 1,
        honors_node_affinity: true,
        honors_taints: false,
    };
    match defaults {
        DefaultSpread::System => vec![system(HOSTNAME, 3), system(ZONE, 5)],
        DefaultSpread::List(list) => list
            .iter()
            .map(|constraint| SpreadConstraint { selector: selector.clone(), ..constraint.clone() })
            .collect(),
    }
}

fn unlabelled() -> Rejection {
    Rejection::unresolvable(Plugin::PodTopologySpread, Reason::SpreadLabel)
}

fn skewed() -> Rejection {
    Rejection::resolvable(Plugin::PodTopologySpread, Reason::SpreadSkew)
}

/// One constraint, with the matching pods in each of its domains.
struct Counter {
    constraint: SpreadConstraint,
    /// Pods on other nodes do not count.
    eligible: NodeSet,
    by_domain: HashMap<Text, i64>,
}

impl Counter {
    fn new(cluster: &Cluster, rules: &NodeRules, constraint: &SpreadConstraint, mut eligible: NodeSet) -> Self {
        if constraint.honors_node_affinity {
            node_affinity::narrow_by_pod(cluster, rules, &mut eligible);
        }
        if constraint.honors_taints {
            taints::narrow(cluster, rules, &mut eligible);
        }
        Self { constraint: constraint.clone(), eligible, by_domain: HashMap::new() }
    }

    fn key(&self) -> &Text {
        &self.constraint.topology_key
    }

    fn counts(&self, peer: &Peer) -> bool {
        !self.constraint.selector.selects_everything() && self.constraint.selector.matches(&peer.labels)
    }
}

struct Required {
    counter: Counter,
    domains: usize,
    /// How many domains hold each number of pods above zero.
    sizes: BTreeMap<i64, usize>,
}

impl Required {
    fn add(&mut self, cluster: &Cluster, node: NodeId, count: i64) {
        let Some(domain) = cluster.label(node, self.counter.key()).filter(|_| self.counter.eligible.contains(node))
        else {
            return;
        };
        let size = tally(&mut self.counter.by_domain, domain, count);
        if size != 0 {
            *self.sizes.entry(size).or_default() += 1;
        }
        if let Some(domains) = self.sizes.get_mut(&(size - count)) {
            *domains -= 1;
            if *domains == 0 {
                self.sizes.remove(&(size - count));
            }
        }
    }

    /// The most pods a domain may hold and still take one with these labels.
    fn limit(&self, labels: &Labels) -> i64 {
        let constraint = &self.counter.constraint;
        let none_empty = self.counter.by_domain.len() == self.domains;
        let enough = self.domains as i64 >= constraint.min_domains.into();
        let smallest = self.sizes.keys().next().filter(|_| none_empty && enough).unwrap_or(&0);
        smallest + i64::from(constraint.max_skew) - i64::from(constraint.selector.matches(labels))
    }
}

struct Preferred {
    counter: Counter,
    /// A hostname is scored by the pods on the node itself, whichever other nodes have the same label.
    by_node: Option<Placements>,
}

impl Preferred {
    fn add(&mut self, cluster: &Cluster, node: NodeId, count: i64) {
        if let Some(by_node) = &mut self.by_node {
            by_node.add(node, count);
        } else if self.counter.eligible.contains(node) {
            let domain = cluster.label(node, self.counter.key()).cloned().unwrap_or_default();
            tally(&mut self.counter.by_domain, &domain, count);
        }
    }

    /// Nodes without the label share the domain of the empty value.
    fn domains_among(&self, cluster: &Cluster, scored: &NodeSet, labelled: &NodeSet) -> usize {
        if self.by_node.is_some() {
            return scored.count_ones(..);
        }
        let (mut named, mut unnamed) = (0, !scored.is_subset(labelled));
        for (value, _) in cluster.index.domains(self.counter.key()).filter(|(_, nodes)| nodes.meets(scored)) {
            if value.is_empty() { unnamed = true } else { named += 1 }
        }
        named + usize::from(unnamed)
    }

    fn add_crowding(&self, cluster: &Cluster, scored: &NodeSet, crowding: &mut [f64]) {
        let mut labelled = scored.clone();
        cluster.index.keep_labelled(self.counter.key(), &mut labelled);
        let weight = ((self.domains_among(cluster, scored, &labelled) + 2) as f64).ln();
        let mut counts = vec![0; cluster.width()];
        self.by_node.iter().flat_map(Placements::iter).for_each(|(id, count)| counts[id] = count);
        for (nodes, &count) in cluster.index.select(self.counter.key(), &self.counter.by_domain) {
            nodes.for_each(|id| counts[id] = count);
        }
        let slack = f64::from(self.counter.constraint.max_skew) - 1.0;
        labelled.ones().for_each(|id| crowding[id] += counts[id] as f64 * weight + slack);
    }
}

/// The counts behind one set of constraints, shared by the pods of a namespace that have them.
pub(crate) struct Spread {
    namespace: Text,
    required: Vec<Required>,
    preferred: Vec<Preferred>,
    /// Other nodes lack a preferred constraint's label, and score zero.
    scorable: NodeSet,
}

impl Spread {
    /// With `lenient`, which is for the system defaults, a node is scored on whichever labels it has.
    pub(crate) fn new(
        cluster: &Cluster,
        namespace: &Text,
        rules: &NodeRules,
        constraints: &[SpreadConstraint],
        lenient: bool,
    ) -> Self {
        let of_kind = |required| constraints.iter().filter(move |constraint| constraint.required == required);
        let with_every_label = |required| {
            let mut set = cluster.live.clone();
            of_kind(required).for_each(|constraint| cluster.index.keep_labelled(&constraint.topology_key, &mut set));
            set
        };
        let (labelled, scorable) =
            (with_every_label(true), if lenient { cluster.live.clone() } else { with_every_label(false) });
        let required = of_kind(true).map(|constraint| {
            let counter = Counter::new(cluster, rules, constraint, labelled.clone());
            let domains =
                cluster.index.domains(counter.key()).filter(|(_, nodes)| nodes.meets(&counter.eligible)).count();
            Required { counter, domains, sizes: BTreeMap::new() }
        });
        let preferred = of_kind(false).map(|constraint| Preferred {
            counter: Counter::new(cluster, rules, constraint, scorable.clone()),
            by_node: (constraint.topology_key == HOSTNAME).then(Placements::default),
        });
        let mut spread = Self {
            namespace: namespace.clone(),
            required: required.collect(),
            preferred: preferred.collect(),
            scorable,
        };
        for (peer, placements) in cluster.peers.groups(|other| other == namespace) {
            spread.account(cluster, peer, placements.iter());
        }
        spread
    }

    pub(crate) fn account(&mut self, cluster: &Cluster, peer: &Peer, on: impl Iterator<Item = (NodeId, i64)> + Clone) {
        if peer.terminating || peer.namespace != self.namespace {
            return;
        }
        for required in self.required.iter_mut().filter(|required| required.counter.counts(peer)) {
            on.clone().for_each(|(node, count)| required.add(cluster, node, count));
        }
        for preferred in self.preferred.iter_mut().filter(|preferred| preferred.counter.counts(peer)) {
            on.clone().for_each(|(node, count)| preferred.add(cluster, node, count));
        }
    }

    /// The constraints that the node breaks. Unless it lacks the label, each comes with the pods in the node's domain
    /// and the most there may be.
    pub(crate) fn broken(
        &self,
        labels: &Labels,
        node: &Node,
    ) -> impl Iterator<Item = (&SpreadConstraint, Option<(i64, i64)>)> {
        self.required.iter().filter_map(|required| {
            let Counter { constraint, by_domain, .. } = &required.counter;
            let Some(domain) = node.labels.get(&constraint.topology_key) else { return Some((constraint, None)) };
            let (pods, limit) = (*by_domain.get(domain).unwrap_or(&0), required.limit(labels));
            (pods > limit).then_some((constraint, Some((pods, limit))))
        })
    }

    pub(crate) fn check(&self, labels: &Labels, node: &Node) -> Result<(), Rejection> {
        match self.broken(labels, node).next() {
            None => Ok(()),
            Some((_, None)) => Err(unlabelled()),
            Some(_) => Err(skewed()),
        }
    }

    pub(crate) fn sift(&self, cluster: &Cluster, labels: &Labels, sieve: &mut Sieve<'_>) {
        for required in &self.required {
            let (limit, key) = (required.limit(labels), required.counter.key());
            let full = required.counter.by_domain.iter().filter(|(_, count)| **count > limit);
            sieve.sift(unlabelled(), |nodes| cluster.index.keep_labelled(key, nodes));
            sieve.sift(skewed(), |nodes| cluster.index.drop_domains(key, full.map(|(domain, _)| domain), nodes));
        }
    }

    pub(crate) fn score(&self, cluster: &Cluster, feasible: &NodeSet) -> Column<'static> {
        if self.preferred.is_empty() {
            return Column::SKIPPED;
        }
        let mut scored = feasible.clone();
        scored.intersect_with(&self.scorable);
        let mut crowding = vec![0.0; cluster.width()];
        self.preferred.iter().for_each(|preferred| preferred.add_crowding(cluster, &scored, &mut crowding));
        // Crowding is never negative or just under a half, so this equals `round`, which is a slow library call.
        let rounded = |id: NodeId| (crowding[id] + 0.5) as i64;
        let (least, most) = scored.ones().map(rounded).fold((i64::MAX, 0), |(a, b), pods| (a.min(pods), b.max(pods)));
        Column::of(&scored, |id| if most == 0 { MAX_SCORE } else { MAX_SCORE * (most + least - rounded(id)) / most })
    }
}

impl Follower for Spread {
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool {
        if let Entry::Pod { node, peer, count } = entry {
            self.account(cluster, peer, std::iter::once((*node, *count)));
        }
        !matches!(entry, Entry::Node { layout: true, .. })
    }
}
