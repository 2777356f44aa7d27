//! What a Service costs.

use model::{Encoding, Extension, Service, Shared};

use crate::quota::{
    amount::Amount,
    usage::{Scopes, Usage},
};

#[derive(Debug, PartialEq)]
pub(in crate::quota) struct ServiceUsage(pub(in crate::quota) Shared<Usage>);

model::messages! {
    struct WireService {
        #[prost(message, required, tag = "2")] spec: Spec,
    }

    struct Spec {
        #[prost(message, repeated, tag = "1")] ports: Vec<Port>,
        #[prost(string, tag = "4")] #[serde(rename = "type")] kind: String,
        #[prost(bool, optional, tag = "20")] allocate_load_balancer_node_ports: Option<bool>,
    }

    struct Port {
        #[prost(int32, tag = "5")] node_port: i32,
    }
}

impl Extension for ServiceUsage {
    type Of = Service;

    fn decode(_: &Service, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let WireService { spec } = model::decode(encoding, bytes).ok()?;
        let node_ports = match (spec.kind.as_str(), spec.allocate_load_balancer_node_ports) {
            ("LoadBalancer", Some(false)) => spec.ports.iter().filter(|port| port.node_port != 0).count(),
            ("LoadBalancer" | "NodePort", _) => spec.ports.len(),
            _ => 0,
        };
        let amounts = [
            ("services.nodeports".into(), Amount::count(node_ports)),
            ("services.loadbalancers".into(), Amount::count(spec.kind == "LoadBalancer")),
        ];
        Some(Self(Usage::new(amounts.into(), Scopes::None).into()))
    }
}
