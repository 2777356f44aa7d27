//! InterPodAffinity.

use hashbrown::HashMap;
use model::{AffinityTerm, Labels, Node, PodRules, Selector, Shared, Text};

use super::{Column, MAX_SCORE};
use crate::Plugin;
use crate::cluster::{Cluster, Entry, Follower, NodeId, NodeSet, Peer, tally};
use crate::rejection::{Reason, Rejection};
use crate::sieve::Sieve;

pub(crate) fn selects(cluster: &Cluster, term: &AffinityTerm, namespace: &Text, labels: &Labels) -> bool {
    covers(cluster, term, namespace) && term.selector.matches(labels)
}

fn covers(cluster: &Cluster, term: &AffinityTerm, namespace: &Text) -> bool {
    term.namespaces.contains(namespace)
        || (term.namespace_selector != Selector::Nothing
            && term.namespace_selector.matches(cluster.namespace_labels(namespace)))
}

/// Whether such a pod meets the required affinity in `rules`, which takes matching all of its terms.
pub(crate) fn attracts(cluster: &Cluster, rules: &PodRules, namespace: &Text, labels: &Labels) -> bool {
    !rules.affinity.is_empty() && rules.affinity.iter().all(|term| selects(cluster, term, namespace, labels))
}

/// Removing pods cannot bring the company that a pod wants.
fn refusal(why: Reason) -> Rejection {
    Rejection { unresolvable: why == Reason::PodAffinity, ..Rejection::resolvable(Plugin::InterPodAffinity, why) }
}

/// The sums for one topology key.
struct Topology {
    key: Text,
    by_domain: HashMap<Text, i64>,
    /// The nodes of the domains that have a sum.
    reached: NodeSet,
}

impl Topology {
    fn add(&mut self, cluster: &Cluster, domain: &Text, amount: i64) {
        let sum = tally(&mut self.by_domain, domain, amount);
        if (sum == 0 || sum == amount)
            && let Some(nodes) = cluster.index.domain(&self.key, domain)
        {
            self.reached.grow(cluster.width());
            if sum == 0 { nodes.remove_from(&mut self.reached) } else { nodes.add_to(&mut self.reached) }
        }
    }
}

#[derive(Default)]
struct Sums(Vec<Topology>);

impl Sums {
    fn add(&mut self, cluster: &Cluster, term: &AffinityTerm, on: impl Iterator<Item = (NodeId, i64)>, weight: i64) {
        let key = &term.topology_key;
        let position = self.0.iter().position(|topology| topology.key == *key).unwrap_or_else(|| {
            self.0.push(Topology { key: key.clone(), by_domain: HashMap::new(), reached: NodeSet::new() });
            self.0.len() - 1
        });
        for (node, count) in on {
            if let Some(domain) = cluster.label(node, key) {
                self.0[position].add(cluster, domain, count * weight);
            }
        }
        if self.0[position].by_domain.is_empty() {
            self.0.swap_remove(position);
        }
    }

    fn of(&self, key: &Text) -> Option<&Topology> {
        self.0.iter().find(|topology| topology.key == *key)
    }

    /// The node's domains that have a sum, each with its key.
    fn reached<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Text, &'a Text)> {
        self.0.iter().filter_map(|Topology { key, by_domain, .. }| {
            node.labels.get(key).filter(|domain| by_domain.contains_key(*domain)).map(|domain| (key, domain))
        })
    }
}

/// Everything about an incoming pod that its [`Affinity`] depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Subject {
    pub(crate) namespace: Text,
    /// Only those that placed pods' terms read.
    pub(crate) labels: Labels,
    pub(crate) rules: Shared<PodRules>,
    pub(crate) hard_weight: i32,
}

/// Where the pods are that attract or repel a subject.
pub(crate) struct Affinity {
    subject: Subject,
    attracting: Sums,
    avoided: Sums,
    repelling: Sums,
    preference: Sums,
}

impl Affinity {
    pub(crate) fn new(cluster: &Cluster, subject: &Subject) -> Self {
        let [attracting, avoided, repelling, preference] = Default::default();
        let mut affinity = Self { subject: subject.clone(), attracting, avoided, repelling, preference };
        let covered = |namespace: &Text| subject.rules.terms().any(|term| covers(cluster, term, namespace));
        for (peer, placements) in cluster.peers.groups(covered) {
            affinity.account(cluster, peer, placements.iter());
        }
        affinity
    }

    pub(crate) fn account(&mut self, cluster: &Cluster, peer: &Peer, on: impl Iterator<Item = (NodeId, i64)> + Clone) {
        let Subject { namespace, labels, rules, hard_weight } = &self.subject;
        let selects_peer = |term: &&AffinityTerm| selects(cluster, term, &peer.namespace, &peer.labels);
        let selects_subject = |term: &&AffinityTerm| selects(cluster, term, namespace, labels);
        if attracts(cluster, rules, &peer.namespace, &peer.labels) {
            rules.affinity.iter().for_each(|term| self.attracting.add(cluster, term, on.clone(), 1));
        }
        for term in rules.anti_affinity.iter().filter(selects_peer) {
            self.avoided.add(cluster, term, on.clone(), 1);
        }
        for term in peer.rules.anti_affinity.iter().filter(selects_subject) {
            self.repelling.add(cluster, term, on.clone(), 1);
        }
        for term in peer.rules.affinity.iter().filter(selects_subject) {
            self.preference.add(cluster, term, on.clone(), (*hard_weight).into());
        }
        let own = rules.preferred.iter().filter(|weighted| selects_peer(&&weighted.term));
        for weighted in own.chain(peer.rules.preferred.iter().filter(|weighted| selects_subject(&&weighted.term))) {
            self.preference.add(cluster, &weighted.term, on.clone(), weighted.weight.into());
        }
    }

    /// No placed pod makes any difference to the subject.
    pub(crate) fn is_inert(&self) -> bool {
        self.subject.rules.affinity.is_empty()
            && [&self.avoided, &self.repelling, &self.preference].iter().all(|sums| sums.0.is_empty())
    }

    /// The first pod of a group that wants its own company has to be allowed somewhere.
    fn may_go_first(&self, cluster: &Cluster, labels: &Labels) -> bool {
        self.attracting.0.is_empty() && attracts(cluster, &self.subject.rules, &self.subject.namespace, labels)
    }

    /// The required affinity terms that the node does not meet.
    pub(crate) fn unmet(&self, cluster: &Cluster, labels: &Labels, node: &Node) -> impl Iterator<Item = &AffinityTerm> {
        let may_go_first = self.may_go_first(cluster, labels);
        self.subject.rules.affinity.iter().filter(move |term| {
            !node.labels.get(&term.topology_key).is_some_and(|domain| {
                self.attracting.of(&term.topology_key).is_some_and(|topology| topology.by_domain.contains_key(domain))
                    || may_go_first
            })
        })
    }

    /// The node's domains that hold a pod which the subject avoids.
    pub(crate) fn avoided<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Text, &'a Text)> {
        self.avoided.reached(node)
    }

    /// The node's domains that hold a pod which avoids the subject.
    pub(crate) fn repelling<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Text, &'a Text)> {
        self.repelling.reached(node)
    }

    pub(crate) fn check(&self, cluster: &Cluster, labels: &Labels, node: &Node) -> Result<(), Rejection> {
        if self.unmet(cluster, labels, node).next().is_some() {
            Err(refusal(Reason::PodAffinity))
        } else if self.avoided(node).next().is_some() {
            Err(refusal(Reason::PodAntiAffinity))
        } else if self.repelling(node).next().is_some() {
            Err(refusal(Reason::ExistingAntiAffinity))
        } else {
            Ok(())
        }
    }

    pub(crate) fn sift(&self, cluster: &Cluster, labels: &Labels, sieve: &mut Sieve<'_>) {
        let may_go_first = self.may_go_first(cluster, labels);
        for key in self.subject.rules.affinity.iter().map(|term| &term.topology_key) {
            sieve.sift(refusal(Reason::PodAffinity), |nodes| match self.attracting.of(key) {
                _ if may_go_first => cluster.index.keep_labelled(key, nodes),
                Some(topology) => nodes.intersect_with(&topology.reached),
                None => nodes.clear(),
            });
        }
        for (sums, why) in [(&self.avoided, Reason::PodAntiAffinity), (&self.repelling, Reason::ExistingAntiAffinity)] {
            sieve.sift(refusal(why), |nodes| sums.0.iter().for_each(|sum| nodes.difference_with(&sum.reached)));
        }
    }

    pub(crate) fn score(&self, cluster: &Cluster, nodes: &NodeSet) -> Column<'static> {
        if self.preference.0.is_empty() {
            return Column::SKIPPED;
        }
        let mut sums = vec![0; cluster.width()];
        for Topology { key, by_domain, .. } in &self.preference.0 {
            cluster.index.select(key, by_domain).for_each(|(members, sum)| members.for_each(|id| sums[id] += sum));
        }
        let (least, most) = nodes.ones().fold((i64::MAX, i64::MIN), |(a, b), id| (a.min(sums[id]), b.max(sums[id])));
        if least >= most {
            return Column::Uniform(0);
        }
        Column::of(nodes, |id| (MAX_SCORE as f64 * ((sums[id] - least) as f64 / (most - least) as f64)) as i64)
    }
}

impl Follower for Affinity {
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool {
        if let Entry::Pod { node, peer, count } = entry {
            self.account(cluster, peer, std::iter::once((*node, *count)));
        }
        !matches!(entry, Entry::Node { layout: true, .. } | Entry::Namespace)
    }
}
