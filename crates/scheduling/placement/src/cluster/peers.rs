//! Pods grouped by what topology rules can see of them, so that a rule is matched once a group and not once a pod.

use hashbrown::HashMap;
use model::{Labels, Pod, PodRules, Shared, Text};

use super::{NodeId, Placements, tally};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub(crate) namespace: Text,
    pub(crate) labels: Labels,
    pub(crate) rules: Shared<PodRules>,
    pub(crate) terminating: bool,
}

impl Peer {
    pub(crate) fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.meta.namespace.clone(),
            labels: pod.labels.clone(),
            rules: pod.pod_rules.clone(),
            terminating: pod.meta.deleting,
        }
    }
}

type Groups = HashMap<Peer, Placements>;

#[derive(Default)]
pub(crate) struct Peers {
    /// These can concern a pod of any namespace, even one without rules of its own.
    with_terms: Groups,
    without_terms: HashMap<Text, Groups>,
    /// The label keys that the terms in `with_terms` read.
    keys_read: HashMap<Text, i64>,
}

impl Peers {
    pub(super) fn account(&mut self, node: NodeId, peer: &Peer, count: i64) {
        let groups = if peer.rules.has_terms() {
            &mut self.with_terms
        } else {
            self.without_terms.entry(peer.namespace.clone()).or_default()
        };
        let placements = groups.entry(peer.clone()).or_default();
        let first = placements.is_empty();
        placements.add(node, count);
        let last = placements.is_empty();
        if last {
            groups.remove(peer);
            if self.without_terms.get(&peer.namespace).is_some_and(Groups::is_empty) {
                self.without_terms.remove(&peer.namespace);
            }
        }
        if first || last {
            for requirement in peer.rules.terms().flat_map(|term| term.selector.requirements()) {
                tally(&mut self.keys_read, &requirement.key, count);
            }
        }
    }

    pub(crate) fn any_has_terms(&self) -> bool {
        !self.with_terms.is_empty()
    }

    /// The labels that some placed pod's terms could tell apart. The replicas of a StatefulSet agree on these.
    pub(crate) fn labels_read(&self, labels: &Labels) -> Labels {
        let read = labels.iter().filter(|(key, _)| self.keys_read.contains_key(*key));
        read.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// Every group that has terms or lives in a wanted namespace.
    pub(crate) fn groups(&self, wanted: impl Fn(&Text) -> bool) -> impl Iterator<Item = (&Peer, &Placements)> {
        let namespaces = self.without_terms.iter().filter(move |(namespace, _)| wanted(namespace));
        namespaces.flat_map(|(_, groups)| groups).chain(&self.with_terms)
    }
}
