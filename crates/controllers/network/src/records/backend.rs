//! What a Service needs to know of a pod.

use model::{Encoding, Extension, Pod, Shared, Text, compact_time};

use super::{Address, Family, Port, address::Target, canonical_ip, non_empty, wire};

/// Only a pod that could be an endpoint has this: it has labels and an address, and has not ended.
#[derive(Debug, PartialEq)]
pub(crate) struct Backend {
    addresses: [Option<Shared<Address>>; 2],
    names: Shared<Names>,
    pub(crate) is_ready: bool,
    /// When its readiness last changed, in seconds since the Unix epoch, or zero.
    pub(crate) since: u32,
}

/// The pods of a Deployment have the same.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Names {
    ports: Shared<Vec<Port>>,
    hostname_and_subdomain: Option<(Text, Text)>,
}

impl Backend {
    pub(crate) fn of(pod: &Pod) -> Option<&Self> {
        pod.extensions.get()
    }

    pub(crate) fn address(&self, family: Family) -> Option<&Shared<Address>> {
        self.addresses[family as usize].as_ref()
    }

    /// Those of its containers, and then of its sidecars.
    pub(crate) fn named_ports(&self) -> &Shared<Vec<Port>> {
        &self.names.ports
    }

    pub(crate) fn hostname_in(&self, service: &str) -> Option<Text> {
        let (hostname, subdomain) = self.names.hostname_and_subdomain.as_ref()?;
        (subdomain == service).then(|| hostname.clone())
    }
}

impl Extension for Backend {
    type Of = Pod;

    fn decode(pod: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        if pod.finished || pod.labels.is_empty() {
            return None;
        }
        let wire::Pod { spec, status } = model::decode(encoding, bytes).ok()?;
        let mut addresses = [None, None];
        for ip in status.pod_ips.iter().filter_map(|it| canonical_ip(&it.ip)) {
            addresses[Family::of(&ip) as usize].get_or_insert_with(|| {
                Shared::new(Address { ip, node: pod.node_name.clone(), target: Some(Target::pod(&pod.meta)) })
            });
        }
        if addresses.iter().all(Option::is_none) {
            return None;
        }
        let sidecars = spec.init_containers.into_iter().filter(|container| container.restart_policy == "Always");
        let ports = spec.containers.into_iter().chain(sidecars).flat_map(|container| container.ports);
        let named = ports.filter(|port| !port.name.is_empty());
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
        Some(Self {
            addresses,
            names: Shared::new(Names {
                ports: named.map(|port| Port::new(port.name, port.protocol, port.container_port, None)).collect(),
                hostname_and_subdomain: non_empty(&spec.hostname).zip(non_empty(&spec.subdomain)),
            }),
            is_ready: ready.is_some_and(|ready| ready.status == "True"),
            since: ready
                .and_then(|ready| ready.last_transition_time.as_ref())
                .map_or(0, |time| compact_time(time.seconds)),
        })
    }
}
