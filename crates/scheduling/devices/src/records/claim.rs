//! ResourceClaim.

use model::{
    DecodeError, Decoded, Encoding, Format, Kind, Meta, Name, Node, OwnerRef, Record, Resource, Shared, Text, Uid,
};
use serde::Deserialize;

use super::capacity::{WireAmounts, amounts};
use super::status::{Allocation, Grant, WireStatus};
use super::{
    Amounts, Config, Flaw, OtherFields, QualifiedName, Selectors, Toleration, WireConfig, WireObject, WireSelector,
    unreadable, unsupported,
};

/// The API's limits on one claim.
pub(crate) const MAX_DEVICES: usize = 32;
pub(crate) const MAX_CONSUMERS: usize = 256;
const MAX_ALTERNATIVES: u32 = 8;

pub(crate) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
pub(crate) const EXTENDED_ANNOTATION: &str = model::ResourceClaim::EXTENDED_RESOURCE_ANNOTATION;

#[derive(Debug, PartialEq)]
pub struct ResourceClaim {
    pub meta: Meta,
    /// Every write to a claim is conditional on it.
    pub(crate) resource_version: Name,
    pub(crate) spec: Result<Shared<ClaimSpec>, Flaw>,
    pub(crate) allocation: Option<Allocation>,
    /// The UIDs in `status.reservedFor`, in its order.
    pub(crate) reserved_for: Vec<Uid>,
    /// A scheduler made it for a pod's extended resources.
    pub(crate) is_extended: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimSpec {
    pub requests: Vec<Request>,
    pub constraints: Vec<Constraint>,
    pub configs: Vec<Config>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    /// In order of preference. An `exactly` request has one.
    pub alternatives: Vec<Alternative>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Alternative {
    pub request: Text,
    /// `<request>`, or `<request>/<subrequest>`.
    pub name: Text,
    pub class: Text,
    pub selectors: Selectors,
    pub amount: Amount,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: Amounts,
    /// What choosing it adds to a node's score. It is zero for `exactly`.
    pub preference: u32,
    /// The extended resource that it stands for, if any.
    pub resource: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Amount {
    Exactly(usize),
    #[default]
    All,
}

/// The devices of `requests`, or of all if it is empty, must have an attribute, with values that are so related.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constraint {
    pub requests: Vec<Text>,
    pub relation: Relation,
    pub attribute: QualifiedName,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Match,
    Distinct,
}

impl Alternative {
    /// Whether the `requests` list of a constraint or a configuration covers this alternative.
    pub(crate) fn is_among(&self, requests: &[Text]) -> bool {
        requests.is_empty() || requests.contains(&self.request) || requests.contains(&self.name)
    }

    /// Whether a device plugin provides the resource there, so that no device is needed.
    pub(crate) fn is_met_by(&self, node: &Node) -> bool {
        self.resource.as_ref().is_some_and(|resource| node.allocatable.get_other(resource) > 0)
    }
}

impl ResourceClaim {
    pub(crate) fn grants(&self) -> &[Grant] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.grants)
    }

    /// The pod for whose extended resources it was made.
    pub fn extended_for(&self) -> Option<&OwnerRef> {
        self.meta.controller().filter(|_| self.is_extended)
    }

    /// Versions of one object are decimal numbers that grow with each write.
    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let (this, other) = (&self.resource_version, &other.resource_version);
        (this.len(), this) > (other.len(), other)
    }
}

#[derive(Deserialize)]
struct WireSpec {
    devices: Option<WireDevices>,
}

#[derive(Default, Deserialize)]
struct WireDevices {
    requests: Option<Vec<WireRequest>>,
    constraints: Option<Vec<WireConstraint>>,
    config: Option<Vec<WireConfig>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireRequest {
    name: Text,
    exactly: Option<WireAlternative>,
    first_available: Option<Vec<WireAlternative>>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireAlternative {
    name: Option<String>,
    device_class_name: Text,
    selectors: Option<Vec<WireSelector>>,
    allocation_mode: Option<String>,
    count: Option<usize>,
    admin_access: Option<bool>,
    tolerations: Option<Vec<Toleration>>,
    capacity: Option<WireCapacity>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireConstraint {
    requests: Option<Vec<Text>>,
    match_attribute: Option<String>,
    distinct_attribute: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
struct WireCapacity {
    requests: WireAmounts,
}

fn spec(wire: WireSpec) -> Result<Shared<ClaimSpec>, Flaw> {
    let devices = wire.devices.unwrap_or_default();
    Ok(Shared::new(ClaimSpec {
        requests: devices.requests.into_iter().flatten().map(request).collect::<Result<_, _>>()?,
        constraints: devices.constraints.into_iter().flatten().map(constraint).collect::<Result<_, _>>()?,
        configs: super::configs(devices.config, "spec.devices")?,
    }))
}

fn request(wire: WireRequest) -> Result<Request, Flaw> {
    const PATH: &str = "spec.devices.requests[]";
    let (field, listed) = match (wire.exactly, wire.first_available.unwrap_or_default()) {
        (Some(only), _) => ("exactly", vec![only]),
        (None, listed) if listed.is_empty() => return Err(wire.other.unknown_member(PATH)),
        (None, listed) => ("firstAvailable[]", listed),
    };
    let path = format!("{PATH}.{field}");
    let alternatives = listed.into_iter().zip(0..).map(|(listed, rank)| alternative(listed, rank, &wire.name, &path));
    Ok(Request { alternatives: alternatives.collect::<Result<_, _>>()? })
}

fn alternative(wire: WireAlternative, rank: u32, request: &Text, path: &str) -> Result<Alternative, Flaw> {
    wire.other.refuse(path, &["derivedAttributes"])?;
    let amount = match wire.allocation_mode.as_deref() {
        // The server's defaults, for objects that come from a file.
        None | Some("" | "ExactCount") => Amount::Exactly(wire.count.unwrap_or(1).max(1)),
        Some("All") => Amount::All,
        Some(mode) => return Err(unsupported(format_args!("{path}.allocationMode to {mode:?}"))),
    };
    Ok(Alternative {
        request: request.clone(),
        preference: if wire.name.is_some() { MAX_ALTERNATIVES.saturating_sub(rank) } else { 0 },
        name: wire.name.map_or_else(|| request.clone(), |name| format!("{request}/{name}").into()),
        class: wire.device_class_name,
        selectors: super::selectors(wire.selectors, path)?,
        amount,
        admin_access: wire.admin_access == Some(true),
        tolerations: wire.tolerations.unwrap_or_default(),
        capacity: amounts(wire.capacity.and_then(|capacity| capacity.requests)),
        resource: None,
    })
}

fn constraint(wire: WireConstraint) -> Result<Constraint, Flaw> {
    let (relation, attribute) = match (wire.match_attribute, wire.distinct_attribute) {
        (Some(attribute), _) => (Relation::Match, attribute),
        (None, Some(attribute)) => (Relation::Distinct, attribute),
        (None, None) => return Err(wire.other.unknown_member("spec.devices.constraints[]")),
    };
    Ok(Constraint {
        requests: wire.requests.unwrap_or_default(),
        relation,
        attribute: QualifiedName::parse(&attribute, ""),
    })
}

impl Record for ResourceClaim {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let status: WireStatus = super::part(object.status)?;
        let (spec, reserved_for) = (super::part(object.spec).map_err(unreadable).and_then(spec), status.reserved_for());
        let (allocation, flaw) = status.allocation(spec.as_deref().ok()).unzip();
        let annotation = object.metadata.annotations.as_ref().and_then(|all| all.get(EXTENDED_ANNOTATION));
        Ok(object.decoded(Self {
            meta: object.meta(),
            resource_version: object.resource_version(),
            spec: flaw.flatten().map_or(spec, Err),
            allocation,
            reserved_for,
            is_extended: annotation.is_some_and(|value| value == "true"),
        }))
    }
}

impl Kind for ResourceClaim {
    const RESOURCE: Resource = super::resource("resourceclaims");
}
