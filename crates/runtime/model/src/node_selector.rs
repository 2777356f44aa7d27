//! Node selectors, as pods, volumes and devices use them.

use k8s_openapi::api::core::v1 as api;

use crate::{DecodeError, Node, Operator, Requirement, Text, wire};

const NAME_FIELD: &str = "metadata.name";

/// Selects the nodes that match any term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeSelector {
    pub terms: Vec<NodeTerm>,
}

/// Selects the nodes that meet every requirement. A term without any selects none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// Requirements on `metadata.name`, the only field that the API allows.
    pub names: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PreferredNodeTerm {
    pub weight: i32,
    pub term: NodeTerm,
}

impl NodeSelector {
    pub fn from_api(selector: &api::NodeSelector) -> Result<Self, DecodeError> {
        Ok(Self { terms: selector.node_selector_terms.iter().map(NodeTerm::from_api).collect::<Result<_, _>>()? })
    }

    pub(crate) fn from_wire(selector: &wire::NodeSelector) -> Result<Self, DecodeError> {
        Ok(Self { terms: selector.node_selector_terms.iter().map(NodeTerm::from_wire).collect::<Result<_, _>>()? })
    }

    pub fn matches(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(node))
    }

    /// The only nodes that can match, if every term names its nodes.
    pub fn named_nodes(&self) -> Option<Vec<Text>> {
        let mut names = Vec::new();
        for term in &self.terms {
            let mut lists = term.names.iter().filter_map(|requirement| match &requirement.operator {
                Operator::In(list) => Some(list),
                _ => None,
            });
            let first = lists.next()?;
            names.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))).cloned());
        }
        (!self.terms.is_empty()).then_some(names)
    }
}

impl NodeTerm {
    pub fn from_api(term: &api::NodeSelectorTerm) -> Result<Self, DecodeError> {
        let parse = |list: &Option<Vec<api::NodeSelectorRequirement>>| {
            (list.iter().flatten())
                .map(|r| Requirement::parse(&r.key, &r.operator, r.values.as_deref().unwrap_or_default()))
                .collect::<Result<_, _>>()
        };
        Self::new(parse(&term.match_expressions)?, parse(&term.match_fields)?)
    }

    pub(crate) fn from_wire(term: &wire::NodeSelectorTerm) -> Result<Self, DecodeError> {
        let parse = |list: &[wire::Requirement]| list.iter().map(wire::Requirement::parse).collect::<Result<_, _>>();
        Self::new(parse(&term.match_expressions)?, parse(&term.match_fields)?)
    }

    fn new(labels: Vec<Requirement>, names: Vec<Requirement>) -> Result<Self, DecodeError> {
        match names.iter().find(|requirement| requirement.key != NAME_FIELD) {
            Some(other) => Err(DecodeError::Invalid(format!("nodes cannot be selected by the field {:?}", other.key))),
            None => Ok(Self { labels, names }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.names.is_empty()
    }

    pub fn matches(&self, node: &Node) -> bool {
        !self.is_empty()
            && self.labels.iter().all(|requirement| requirement.matches(&node.labels))
            && self.names.iter().all(|requirement| requirement.accepts(Some(&node.name)))
    }
}
