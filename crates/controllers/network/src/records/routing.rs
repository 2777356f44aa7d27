//! What decides a Service's endpoints, besides its selector.

use model::{Encoding, Extension, Labels, Pod, Selector, Service, Shared, Text};

use super::{Backend, Family, Port, Ports, edited, non_empty, wire};

const HEADLESS: &str = "service.kubernetes.io/headless";
/// The first that is present counts.
const TOPOLOGY_MODE: [&str; 2] = ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];

/// Only a Service whose endpoints come from its selector has this. Nothing is written for any other.
#[derive(Debug, PartialEq)]
pub(crate) struct Routing {
    /// The Service's own, and the one that says whether it is headless.
    pub(crate) labels: Labels,
    /// In seconds since the Unix epoch.
    pub(crate) created: i64,
    /// What the server speaks.
    pub(crate) encoding: Encoding,
    /// The primary one comes first.
    pub(crate) families: &'static [Family],
    /// Each with the name of its target port, or else with its number.
    ports: Shared<Vec<(Port, Option<Text>)>>,
    pub(crate) publishes_unready: bool,
    pub(crate) distribution: Distribution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Distribution {
    Anywhere,
    /// The older name of `SameZone`.
    Close,
    SameZone,
    SameNode,
    /// `topology-mode: Auto`, which overrides `trafficDistribution`.
    ByCapacity,
}

impl Distribution {
    /// Its `trafficDistribution`.
    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::Close => Some("PreferClose"),
            Self::SameZone => Some("PreferSameZone"),
            Self::SameNode => Some("PreferSameNode"),
            Self::Anywhere | Self::ByCapacity => None,
        }
    }
}

impl Routing {
    pub(crate) fn of(service: &Service) -> Option<&Self> {
        service.extensions.get()
    }

    pub(crate) fn has_ports(&self) -> bool {
        !self.ports.is_empty()
    }

    /// A pod's readiness says nothing once its node is gone.
    pub(crate) fn lists(&self, pod: &Pod, node_exists: impl Fn(&Text) -> bool) -> bool {
        self.publishes_unready || pod.node_name.as_ref().is_some_and(node_exists)
    }

    pub(crate) fn is_ready(&self, pod: &Pod, backend: &Backend) -> bool {
        self.publishes_unready || (backend.is_ready && !pod.meta.deleting)
    }

    /// The Service's ports on a pod with these named ports. One that the pod lacks is left out.
    pub(crate) fn ports_on(&self, named_ports: &[Port]) -> Ports {
        let resolve = |(port, target): &(Port, Option<Text>)| {
            let Some(target) = target else { return Some(port.clone()) };
            let found = named_ports.iter().find(|it| it.name == *target && it.protocol == port.protocol)?;
            Some(Port { number: found.number, ..port.clone() })
        };
        self.ports.iter().filter_map(resolve).collect()
    }
}

impl Extension for Routing {
    type Of = Service;

    fn decode(service: &Service, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        if *service.selector == Selector::Nothing {
            return None;
        }
        let wire::Service { metadata, spec } = model::decode(encoding, bytes).ok()?;
        if spec.kind == "ExternalName" {
            return None;
        }
        let is_headless = matches!(spec.cluster_ip.as_str(), "" | "None");
        let mut families: Vec<_> = spec.ip_families.iter().filter_map(|name| Family::named(name)).collect();
        if families.is_empty() && !is_headless {
            families.push(Family::of(&spec.cluster_ip));
        }
        let mode = TOPOLOGY_MODE.iter().find_map(|key| metadata.annotations.get(*key));
        let port = |port: wire::ServicePort| {
            let wire::TargetPort { number, name } = port.target_port;
            (Port::new(port.name, port.protocol, number, port.app_protocol), non_empty(&name))
        };
        Some(Self {
            labels: edited(&Labels::from(&metadata.labels), [(HEADLESS, is_headless.then_some(""))]),
            created: metadata.creation_timestamp.map_or(0, |time| time.seconds),
            encoding,
            families: match families[..] {
                [Family::V4] => &[Family::V4],
                [Family::V6] => &[Family::V6],
                [Family::V6, _] => &[Family::V6, Family::V4],
                _ => &Family::BOTH,
            },
            ports: spec.ports.into_iter().map(port).collect(),
            publishes_unready: spec.publish_not_ready_addresses,
            distribution: match (mode.map(String::as_str), spec.traffic_distribution.as_str()) {
                (Some("Auto" | "auto"), _) => Distribution::ByCapacity,
                (_, "PreferClose") => Distribution::Close,
                (_, "PreferSameZone") => Distribution::SameZone,
                (_, "PreferSameNode") => Distribution::SameNode,
                _ => Distribution::Anywhere,
            },
        })
    }
}
