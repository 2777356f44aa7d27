//! The EndpointSlice record.

use controller::ObjectKey;
use jiff::Timestamp;
use model::{DecodeError, Decoded, Encoded, Encoding, Format, Kind, Labels, Meta, Record, Resource, Shared, Text};

use super::{Address, Base, Family, Port, Ports, address::Target, edited, stored::Stored, wire};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const SERVICE_NAME: &str = "kubernetes.io/service-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SliceManager {
    Selector,
    Mirroring,
}

impl SliceManager {
    fn name(self) -> &'static str {
        match self {
            Self::Selector => "endpointslice-controller.k8s.io",
            Self::Mirroring => "endpointslicemirroring-controller.k8s.io",
        }
    }

    /// The labels of a slice whose owner has these.
    pub(crate) fn labels(self, service: &str, of_owner: &Labels) -> Labels {
        edited(of_owner, [(MANAGED_BY, Some(self.name())), (SERVICE_NAME, Some(service))])
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct EndpointSlice {
    pub(crate) stored: Stored,
    /// `None` for someone else's, whose ports and endpoints are not decoded.
    manager: Option<SliceManager>,
    pub(crate) content: SliceContent,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SliceContent {
    pub(crate) labels: Labels,
    pub(crate) annotations: Labels,
    /// `None` for any other address type.
    pub(crate) family: Option<Family>,
    pub(crate) ports: Ports,
    pub(crate) endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) address: Shared<Address>,
    pub(crate) details: Shared<Details>,
}

/// Many endpoints have the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Details {
    pub(crate) hostname: Option<Text>,
    pub(crate) zone: Option<Text>,
    pub(crate) hints: Option<Shared<Hints>>,
    pub(crate) ready: Option<bool>,
    pub(crate) serving: Option<bool>,
    pub(crate) terminating: Option<bool>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hints {
    pub(crate) zones: Vec<Text>,
    pub(crate) nodes: Vec<Text>,
}

impl EndpointSlice {
    /// Its Service, if it has this manager.
    pub(crate) fn service(&self, manager: SliceManager) -> Option<ObjectKey> {
        let name = self.content.labels.get_str(SERVICE_NAME).filter(|_| self.manager == Some(manager))?;
        Some(ObjectKey { namespace: self.stored.meta.namespace.clone(), name: name.as_str().into() })
    }
}

impl SliceContent {
    pub(crate) fn encode(&self, base: Base<'_>, trigger: Option<Timestamp>) -> Encoded {
        let port = |port: &Port| wire::SlicePort {
            name: port.name.to_string(),
            protocol: port.protocol.to_string(),
            port: port.number,
            app_protocol: port.app_protocol.as_ref().map(Text::to_string),
        };
        let slice = wire::Slice {
            endpoints: self.endpoints.iter().map(Endpoint::to_wire).collect(),
            ports: self.ports.iter().map(port).collect(),
            address_type: self.family.map_or("", Family::name).into(),
        };
        base.encode(["discovery.k8s.io/v1", "EndpointSlice"], [&self.labels, &self.annotations], trigger, &slice)
    }
}

impl Endpoint {
    pub(crate) fn is_ready(&self) -> bool {
        self.details.ready == Some(true)
    }

    pub(crate) fn set_hints(&mut self, hints: Option<Shared<Hints>>) {
        if self.details.hints != hints {
            self.details = Details { hints, ..Details::clone(&self.details) }.into();
        }
    }

    fn from_wire(endpoint: wire::Endpoint) -> Self {
        let names = |all: Vec<wire::Named>| all.into_iter().map(|it| Text::from(it.name)).collect();
        let hints = |hints: wire::Hints| Hints { zones: names(hints.for_zones), nodes: names(hints.for_nodes) };
        let address = Address {
            // No controller writes more than one, so several only have to differ from any single one.
            ip: endpoint.addresses.join(",").as_str().into(),
            node: endpoint.node_name.map(Text::from),
            target: endpoint.target_ref.map(Target::from_wire),
        };
        let details = Details {
            hostname: endpoint.hostname.map(Text::from),
            zone: endpoint.zone.map(Text::from),
            hints: endpoint.hints.map(hints).map(Shared::new),
            ready: endpoint.conditions.ready,
            serving: endpoint.conditions.serving,
            terminating: endpoint.conditions.terminating,
        };
        Self { address: address.into(), details: details.into() }
    }

    fn to_wire(&self) -> wire::Endpoint {
        let names = |all: &[Text]| all.iter().map(|name| wire::Named { name: name.to_string() }).collect();
        let hints = |it: &Hints| wire::Hints { for_zones: names(&it.zones), for_nodes: names(&it.nodes) };
        let Details { hostname, zone, hints: own_hints, ready, serving, terminating } = &*self.details;
        wire::Endpoint {
            addresses: vec![self.address.ip.to_string()],
            conditions: wire::Conditions { ready: *ready, serving: *serving, terminating: *terminating },
            hostname: hostname.as_ref().map(Text::to_string),
            target_ref: self.address.target.as_ref().map(Target::to_wire),
            node_name: self.address.node.as_ref().map(Text::to_string),
            zone: zone.as_ref().map(Text::to_string),
            hints: own_hints.as_deref().map(hints),
        }
    }
}

impl Record for EndpointSlice {
    const FORMAT: Format = Format::Protobuf;

    fn meta(&self) -> &Meta {
        &self.stored.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let known = [(2, "endpoints"), (1, "metadata"), (3, "ports"), (4, "addressType")];
        let (stored, [labels, annotations]) = Stored::decode(encoding, bytes, &known)?;
        let is_manager = |manager: &SliceManager| labels.get_str(MANAGED_BY).is_some_and(|it| it == manager.name());
        let manager = [SliceManager::Selector, SliceManager::Mirroring].into_iter().find(is_manager);
        let slice = if manager.is_some() { model::decode(encoding, bytes)? } else { wire::Slice::default() };
        let mut endpoints: Vec<_> = slice.endpoints.into_iter().map(Endpoint::from_wire).collect();
        endpoints.shrink_to_fit();
        let ports = slice.ports.into_iter().map(|it| Port::new(it.name, it.protocol, it.port, it.app_protocol));
        let family = Family::named(&slice.address_type);
        let content = SliceContent { labels, annotations, family, ports: ports.collect(), endpoints };
        Ok(Decoded { resource_version: stored.version.clone(), record: Self { stored, manager, content } })
    }
}

impl Kind for EndpointSlice {
    const RESOURCE: Resource = Resource { group: "discovery.k8s.io", version: "v1", plural: "endpointslices" };
}
