//! Nodes by label, taint, image and declared feature.

use std::hash::Hash;

use hashbrown::{HashMap, HashSet};
use model::{Node, Operator, Requirement, Taint, Text};
use smallvec::SmallVec;

use super::members::Members;
use super::{NodeId, NodeSet};

#[derive(Default)]
struct LabelKey {
    nodes: Members,
    by_value: HashMap<Text, Members>,
}

#[derive(Default)]
pub(crate) struct NodeIndex {
    labels: HashMap<Text, LabelKey>,
    pub(crate) taints: HashMap<Taint, Members>,
    /// By name, and then by the size that the nodes report, on which they usually agree.
    pub(crate) images: HashMap<Text, SmallVec<[(i64, Members); 1]>>,
    declared_features: HashMap<Text, Members>,
    pub(crate) cordoned: Members,
}

fn leave<K: Eq + Hash>(groups: &mut HashMap<K, Members>, key: &K, id: NodeId) {
    if let Some(members) = groups.get_mut(key) {
        members.remove(id);
        if members.len() == 0 {
            groups.remove(key);
        }
    }
}

fn distinct_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    let mut seen = HashSet::new();
    node.taints.iter().filter(move |taint| seen.insert(*taint))
}

impl NodeIndex {
    pub(super) fn insert(&mut self, id: NodeId, node: &Node) {
        for (key, value) in node.labels.iter() {
            let label = self.labels.entry(key.clone()).or_default();
            label.nodes.insert(id);
            label.by_value.entry(value.clone()).or_default().insert(id);
        }
        distinct_taints(node).for_each(|taint| self.taints.entry(taint.clone()).or_default().insert(id));
        for image in node.images.iter() {
            let sizes = self.images.entry(image.name.clone()).or_default();
            let position = sizes.iter().position(|(bytes, _)| *bytes == image.bytes).unwrap_or_else(|| {
                sizes.push((image.bytes, Members::default()));
                sizes.len() - 1
            });
            sizes[position].1.insert(id);
        }
        node.declared_features.iter().for_each(|it| self.declared_features.entry(it.clone()).or_default().insert(id));
        if node.unschedulable {
            self.cordoned.insert(id);
        }
    }

    pub(super) fn remove(&mut self, id: NodeId, node: &Node) {
        for (key, value) in node.labels.iter() {
            let Some(label) = self.labels.get_mut(key) else { continue };
            label.nodes.remove(id);
            leave(&mut label.by_value, value, id);
            if label.by_value.is_empty() {
                self.labels.remove(key);
            }
        }
        distinct_taints(node).for_each(|taint| leave(&mut self.taints, taint, id));
        for image in node.images.iter() {
            let Some(sizes) = self.images.get_mut(&image.name) else { continue };
            sizes.iter_mut().filter(|(bytes, _)| *bytes == image.bytes).for_each(|(_, nodes)| nodes.remove(id));
            sizes.retain(|(_, nodes)| nodes.len() > 0);
            if sizes.is_empty() {
                self.images.remove(&image.name);
            }
        }
        node.declared_features.iter().for_each(|feature| leave(&mut self.declared_features, feature, id));
        if node.unschedulable {
            self.cordoned.remove(id);
        }
    }

    /// Each value of a label, with its nodes.
    pub(crate) fn domains(&self, key: &Text) -> impl Iterator<Item = (&Text, &Members)> {
        self.labels.get(key).into_iter().flat_map(|label| &label.by_value)
    }

    pub(crate) fn domain(&self, key: &Text, value: &Text) -> Option<&Members> {
        self.labels.get(key)?.by_value.get(value)
    }

    /// The nodes of those `values` that exist, each with the payload given beside it.
    pub(crate) fn select<'a, T>(
        &'a self,
        key: &Text,
        values: impl IntoIterator<Item = (&'a Text, T)>,
    ) -> impl Iterator<Item = (&'a Members, T)> {
        let label = self.labels.get(key);
        values.into_iter().filter_map(move |(value, payload)| Some((label?.by_value.get(value)?, payload)))
    }

    pub(crate) fn keep_labelled(&self, key: &Text, set: &mut NodeSet) {
        keep(self.labels.get(key).map(|label| &label.nodes), set);
    }

    pub(crate) fn keep_declaring(&self, feature: &Text, set: &mut NodeSet) {
        keep(self.declared_features.get(feature), set);
    }

    pub(crate) fn keep_domains<'a>(
        &'a self,
        key: &Text,
        values: impl IntoIterator<Item = &'a Text>,
        set: &mut NodeSet,
    ) {
        keep(self.select(key, values.into_iter().map(|value| (value, ()))).map(|(members, ())| members), set);
    }

    pub(crate) fn drop_domains<'a>(
        &'a self,
        key: &Text,
        values: impl IntoIterator<Item = &'a Text>,
        set: &mut NodeSet,
    ) {
        self.select(key, values.into_iter().map(|value| (value, ()))).for_each(|(nodes, ())| nodes.remove_from(set));
    }

    pub(crate) fn keep_matching(&self, requirement: &Requirement, set: &mut NodeSet) {
        let key = &requirement.key;
        match &requirement.operator {
            Operator::In(values) => self.keep_domains(key, values, set),
            Operator::NotIn(values) => self.drop_domains(key, values, set),
            Operator::Exists => self.keep_labelled(key, set),
            Operator::DoesNotExist => self.labels.get(key).iter().for_each(|label| label.nodes.remove_from(set)),
            Operator::Gt(_) | Operator::Lt(_) => {
                keep(
                    self.domains(key).filter(|(value, _)| requirement.accepts(Some(value))).map(|(_, nodes)| nodes),
                    set,
                );
            }
        }
    }
}

fn keep<'a>(groups: impl IntoIterator<Item = &'a Members>, set: &mut NodeSet) {
    let mut union = NodeSet::with_capacity(set.len());
    groups.into_iter().for_each(|members| members.add_to(&mut union));
    set.intersect_with(&union);
}
