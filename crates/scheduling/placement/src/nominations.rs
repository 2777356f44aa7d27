//! Room that is kept for pods while their victims leave.

use std::sync::Arc;

use hashbrown::HashMap;
use model::{Pod, Text, Uid};

#[derive(Default)]
pub(crate) struct Nominations {
    by_node: HashMap<Text, Vec<Arc<Pod>>>,
    by_pod: HashMap<Uid, Text>,
    with_terms: usize,
}

impl Nominations {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    pub(crate) fn any_has_terms(&self) -> bool {
        self.with_terms > 0
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Text> {
        self.by_node.keys()
    }

    pub(crate) fn node_of(&self, pod: &Uid) -> Option<&Text> {
        self.by_pod.get(pod)
    }

    pub(crate) fn on(&self, node: &Text) -> &[Arc<Pod>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The nominated pods that `pod` has to leave room for.
    pub(crate) fn ahead_of<'a>(&'a self, pod: &'a Pod, node: &Text) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        let ahead = |other: &&Pod| other.priority >= pod.priority && other.meta.uid != pod.meta.uid;
        self.on(node).iter().map(Arc::as_ref).filter(ahead)
    }

    /// The pod must have no nomination.
    pub(crate) fn insert(&mut self, pod: Arc<Pod>, node: Text) {
        self.with_terms += usize::from(pod.pod_rules.has_terms());
        self.by_pod.insert(pod.meta.uid.clone(), node.clone());
        self.by_node.entry(node).or_default().push(pod);
    }

    pub(crate) fn remove(&mut self, pod: &Uid) -> Option<(Arc<Pod>, Text)> {
        let node = self.by_pod.remove(pod)?;
        let pods = self.by_node.get_mut(&node)?;
        let removed = pods.remove(pods.iter().position(|other| other.meta.uid == *pod)?);
        if pods.is_empty() {
            self.by_node.remove(&node);
        }
        self.with_terms -= usize::from(removed.pod_rules.has_terms());
        Some((removed, node))
    }
}
