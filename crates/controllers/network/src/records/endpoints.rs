//! The Endpoints record. Subsets are regrouped as in `pkg/api/v1/endpoints/util.go`.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use jiff::Timestamp;
use model::{DecodeError, Decoded, Encoded, Encoding, Format, Kind, Labels, Meta, Record, Resource, Shared, Text};

use super::{Address, Base, Port, Ports, address::Target, non_empty, stored::Stored, wire};

#[derive(Debug, PartialEq)]
pub(crate) struct Endpoints {
    pub(crate) stored: Stored,
    pub(crate) content: EndpointsContent,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndpointsContent {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    /// In the order of their ports.
    pub(crate) subsets: Vec<Subset>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subset {
    pub(crate) ports: Ports,
    /// In the order of their addresses.
    pub(crate) members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Member {
    pub(crate) address: Shared<Address>,
    pub(crate) hostname: Option<Text>,
    pub(crate) is_ready: bool,
}

fn sort(members: &mut [Member]) {
    members.sort_by(|a, b| (a.address.rank(), a.is_ready).cmp(&(b.address.rank(), b.is_ready)));
}

impl Endpoints {
    /// Old programs elect their leader with an annotation on Endpoints, which belong to no Service.
    pub(crate) fn is_lock(&self) -> bool {
        self.content.annotations.get_str("control-plane.alpha.kubernetes.io/leader").is_some()
    }
}

impl Subset {
    pub(crate) fn new(ports: Ports, mut members: Vec<Member>) -> Self {
        sort(&mut members);
        members.shrink_to_fit();
        Self { ports, members }
    }

    /// Each port ends up in one subset, with every other port that has the very same members. An address that is
    /// listed as ready and as unready is unready.
    pub(crate) fn regroup(subsets: &[Self]) -> Vec<Self> {
        let mut by_port: BTreeMap<Option<&Port>, Vec<Member>> = BTreeMap::new();
        for Self { ports, members } in subsets.iter().filter(|subset| !subset.members.is_empty()) {
            for port in ports.iter().map(Some).chain(ports.is_empty().then_some(None)) {
                by_port.entry(port).or_default().extend_from_slice(members);
            }
        }
        let mut by_members: HashMap<Vec<Member>, Vec<Port>> = HashMap::new();
        for (port, mut members) in by_port {
            sort(&mut members);
            members.dedup_by(|a, b| a.address.rank() == b.address.rank());
            by_members.entry(members).or_default().extend(port.cloned());
        }
        in_order(by_members.into_iter().map(|(members, ports)| Self { ports: Ports::from_iter(ports), members }))
    }

    fn from_wire(subset: wire::Subset) -> Self {
        let member = |it: wire::SubsetAddress, is_ready| {
            let (node, target) = (it.node_name.as_deref().and_then(non_empty), it.target_ref.map(Target::from_wire));
            let address = Shared::new(Address { ip: it.ip.as_str().into(), node, target });
            Member { address, hostname: non_empty(&it.hostname), is_ready }
        };
        let ready = subset.addresses.into_iter().map(|it| member(it, true));
        let unready = subset.not_ready_addresses.into_iter().map(|it| member(it, false));
        let ports = subset.ports.into_iter().map(|it| Port::new(it.name, it.protocol, it.port, it.app_protocol));
        Self::new(ports.collect(), ready.chain(unready).collect())
    }

    fn to_wire(&self) -> wire::Subset {
        let address = |Member { address, hostname, .. }: &Member| wire::SubsetAddress {
            ip: address.ip.to_string(),
            target_ref: address.target.as_ref().map(Target::to_wire),
            hostname: hostname.as_deref().unwrap_or_default().into(),
            node_name: address.node.as_ref().map(Text::to_string),
        };
        let port = |port: &Port| wire::SubsetPort {
            name: port.name.to_string(),
            port: port.number,
            protocol: port.protocol.to_string(),
            app_protocol: port.app_protocol.as_ref().map(Text::to_string),
        };
        let [addresses, not_ready_addresses] = [true, false]
            .map(|is_ready| self.members.iter().filter(|it| it.is_ready == is_ready).map(address).collect());
        wire::Subset { addresses, not_ready_addresses, ports: self.ports.iter().map(port).collect() }
    }
}

fn in_order(subsets: impl Iterator<Item = Subset>) -> Vec<Subset> {
    let mut subsets: Vec<_> = subsets.collect();
    subsets.sort_by(|a, b| a.ports.iter().cmp(b.ports.iter()));
    subsets.shrink_to_fit();
    subsets
}

impl EndpointsContent {
    pub(crate) fn encode(&self, base: Base<'_>, trigger: Option<Timestamp>) -> Encoded {
        let endpoints = wire::Endpoints { subsets: self.subsets.iter().map(Subset::to_wire).collect() };
        base.encode(["v1", "Endpoints"], [&self.labels, &self.annotations], trigger, &endpoints)
    }
}

impl Record for Endpoints {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.stored.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let (stored, [labels, annotations]) = Stored::decode(encoding, bytes, &[(2, "subsets"), (1, "metadata")])?;
        let wire::Endpoints { subsets } = model::decode(encoding, bytes)?;
        let subsets = in_order(subsets.into_iter().map(Subset::from_wire));
        let content = EndpointsContent { labels, annotations, subsets };
        Ok(Decoded { resource_version: stored.version.clone(), record: Self { stored, content } })
    }
}

impl Kind for Endpoints {
    const RESOURCE: Resource = Resource { group: "", version: "v1", plural: "endpoints" };
}
