//! NodeDeclaredFeatures: a pod goes only to a node whose kubelet has the features that the pod needs.

use model::{Node, NodeRules, Text};

use crate::Plugin;
use crate::cluster::{Cluster, NodeSet};
use crate::rejection::{Reason, Rejection};

pub(crate) fn missing<'a>(rules: &'a NodeRules, node: &'a Node) -> impl Iterator<Item = &'a Text> {
    rules.needed_features.iter().filter(|feature| !node.declared_features.contains(feature))
}

pub(crate) fn passes(rules: &NodeRules, node: &Node) -> bool {
    missing(rules, node).next().is_none()
}

pub(crate) fn narrow(cluster: &Cluster, rules: &NodeRules, nodes: &mut NodeSet) {
    rules.needed_features.iter().for_each(|feature| cluster.index.keep_declaring(feature, nodes));
}

pub(crate) fn undeclared() -> Rejection {
    Rejection::unresolvable(Plugin::NodeDeclaredFeatures, Reason::UndeclaredFeature)
}
