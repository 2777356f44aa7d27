//! A node's `spec.podCIDRs`.

use ipnet::IpNet;
use model::{Encoding, Extension, Node};

#[derive(Debug, PartialEq)]
pub(super) struct PodCidrs(pub(super) Vec<String>);

model::messages! {
    struct Object {
        #[prost(message, required, tag = "2")] spec: Spec,
    }

    struct Spec {
        #[prost(string, repeated, tag = "7")] #[serde(rename = "podCIDRs")] pod_cidrs: Vec<String>,
    }
}

impl Extension for PodCidrs {
    type Of = Node;

    fn decode(_: &Node, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        Some(Self(model::decode::<Object>(encoding, bytes).ok()?.spec.pod_cidrs))
    }
}

/// Once it has any, they never change.
pub(super) fn listed(node: &Node) -> &[String] {
    node.extensions.get::<PodCidrs>().map_or(&[], |ranges| &ranges.0)
}

pub(super) fn ranges(node: &Node) -> impl Iterator<Item = IpNet> {
    listed(node).iter().filter_map(|text| text.parse().ok())
}

pub(super) fn needs_ranges(node: &Node) -> bool {
    !node.meta.deleting && node.extensions.get::<PodCidrs>().is_some_and(|ranges| ranges.0.is_empty())
}
