//! The StorageClass record.

use k8s_openapi::api::core::v1::TopologySelectorTerm;
use k8s_openapi::api::storage::v1 as api;

use super::json_kind;
use crate::{DecodeError, Extensions, Meta, NodeSelector, NodeTerm, Requirement, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    pub meta: Meta,
    pub provisioner: Text,
    /// The binding mode is `WaitForFirstConsumer`, which leaves the choice of volume to the scheduler.
    pub waits_for_consumer: bool,
    /// The nodes that volumes may be provisioned for; all of them if absent.
    pub allowed_topologies: Option<NodeSelector>,
    pub extensions: Extensions,
}

json_kind!(StorageClass, api::StorageClass, extensible);

impl StorageClass {
    pub fn can_provision(&self) -> bool {
        !matches!(self.provisioner.as_str(), "" | "kubernetes.io/no-provisioner")
    }

    fn shrink(class: api::StorageClass) -> Result<Self, DecodeError> {
        let terms: Vec<_> = class.allowed_topologies.iter().flatten().map(node_term).collect::<Result<_, _>>()?;
        Ok(Self {
            meta: Meta::from(&class.metadata),
            provisioner: class.provisioner.into(),
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            allowed_topologies: (!terms.is_empty()).then_some(NodeSelector { terms }),
            extensions: Extensions::default(),
        })
    }
}

fn node_term(term: &TopologySelectorTerm) -> Result<NodeTerm, DecodeError> {
    let labels = term.match_label_expressions.iter().flatten();
    let labels = labels.map(|label| Requirement::parse(&label.key, "In", &label.values)).collect::<Result<_, _>>()?;
    Ok(NodeTerm { labels, names: Vec::new() })
}
