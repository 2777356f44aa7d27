//! ResourceClaim.

use k8s_openapi::api::core::v1 as core;
use model::{
    DecodeError, Decoded, Encoding, Format, Kind, Meta, Name, NodeSelector, Record, Resource, Shared, Text, Uid,
};
use serde::Deserialize;

use super::{
    Config, Flaw, OtherFields, PoolId, QualifiedName, Selectors, WireConfig, WireObject, WireSelector, unreadable,
    unsupported,
};

/// The API's limits on one claim.
pub(crate) const MAX_DEVICES: usize = 32;
pub(crate) const MAX_CONSUMERS: usize = 256;

const UNSUPPORTED_IN_REQUEST: [&str; 3] = ["tolerations", "capacity", "derivedAttributes"];
const UNSUPPORTED_IN_RESULT: [&str; 2] = ["bindingConditions", "bindingFailureConditions"];

#[derive(Debug, PartialEq)]
pub struct ResourceClaim {
    pub meta: Meta,
    /// Every write to a claim is conditional on it.
    pub(crate) resource_version: Name,
    pub(crate) spec: Result<Shared<ClaimSpec>, Flaw>,
    pub(crate) allocation: Option<Allocation>,
    /// The UIDs in `status.reservedFor`, in its order.
    pub(crate) reserved_for: Vec<Uid>,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Alternative {
    pub request: Text,
    /// `<request>`, or `<request>/<subrequest>`.
    pub name: Text,
    pub class: Text,
    pub selectors: Selectors,
    pub amount: Amount,
    pub admin_access: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Amount {
    Exactly(usize),
    All,
}

/// The devices of `requests`, or of all if it is empty, must agree on an attribute.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constraint {
    pub requests: Vec<Text>,
    pub attribute: QualifiedName,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Allocation {
    pub grants: Vec<Grant>,
    /// Where the devices can be used. `None` means everywhere.
    pub nodes: Option<Shared<NodeSelector>>,
    /// Another scheduler gave it a share of a device, which other claims may rightly hold too.
    pub has_shares: bool,
}

/// One device of an allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Grant {
    pub pool: PoolId,
    pub device: Text,
    /// Such a grant leaves the device free for others.
    pub admin_access: bool,
}

impl Alternative {
    /// Whether the `requests` list of a constraint or a configuration covers this alternative.
    pub(crate) fn is_among(&self, requests: &[Text]) -> bool {
        requests.is_empty() || requests.contains(&self.request) || requests.contains(&self.name)
    }
}

impl ResourceClaim {
    pub(crate) fn grants(&self) -> &[Grant] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.grants)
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
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireConstraint {
    requests: Option<Vec<Text>>,
    match_attribute: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireStatus {
    allocation: Option<WireAllocation>,
    reserved_for: Option<Vec<WireConsumer>>,
}

#[derive(Deserialize)]
struct WireConsumer {
    uid: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireAllocation {
    devices: Option<WireResults>,
    node_selector: Option<core::NodeSelector>,
}

#[derive(Deserialize)]
struct WireResults {
    results: Option<Vec<WireResult>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireResult {
    driver: Text,
    pool: Text,
    device: Text,
    admin_access: Option<bool>,
    #[serde(rename = "shareID")]
    share_id: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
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
    let alternatives = listed.into_iter().map(|listed| alternative(listed, &wire.name, &path));
    Ok(Request { alternatives: alternatives.collect::<Result<_, _>>()? })
}

fn alternative(wire: WireAlternative, request: &Text, path: &str) -> Result<Alternative, Flaw> {
    wire.other.refuse(path, &UNSUPPORTED_IN_REQUEST)?;
    let amount = match wire.allocation_mode.as_deref() {
        // The server's defaults, for objects that come from a file.
        None | Some("" | "ExactCount") => Amount::Exactly(wire.count.unwrap_or(1).max(1)),
        Some("All") => Amount::All,
        Some(mode) => return Err(unsupported(format_args!("{path}.allocationMode to {mode:?}"))),
    };
    Ok(Alternative {
        request: request.clone(),
        name: wire.name.map_or_else(|| request.clone(), |name| format!("{request}/{name}").into()),
        class: wire.device_class_name,
        selectors: super::selectors(wire.selectors, path)?,
        amount,
        admin_access: wire.admin_access == Some(true),
    })
}

fn constraint(wire: WireConstraint) -> Result<Constraint, Flaw> {
    let attribute = wire.match_attribute.ok_or_else(|| wire.other.unknown_member("spec.devices.constraints[]"))?;
    Ok(Constraint { requests: wire.requests.unwrap_or_default(), attribute: QualifiedName::parse(&attribute, "") })
}

/// An allocation holds its devices even if it has a flaw.
fn allocation(wire: WireAllocation) -> (Allocation, Result<(), Flaw>) {
    let results = wire.devices.and_then(|devices| devices.results).unwrap_or_default();
    let supported =
        |result: &WireResult| result.other.refuse("status.allocation.devices.results[]", &UNSUPPORTED_IN_RESULT);
    let mut soundness = results.iter().try_for_each(supported);
    let nodes = wire.node_selector.as_ref().map(NodeSelector::from_api).transpose().unwrap_or_else(|error| {
        soundness = Err(unreadable(error));
        None
    });
    let has_shares = results.iter().any(|result| result.share_id.is_some());
    let grant = |result: WireResult| Grant {
        pool: PoolId { driver: result.driver, name: result.pool },
        device: result.device,
        admin_access: result.admin_access == Some(true),
    };
    (
        Allocation { grants: results.into_iter().map(grant).collect(), nodes: nodes.map(Shared::new), has_shares },
        soundness,
    )
}

impl Record for ResourceClaim {
    const FORMAT: Format = Format::Json;

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn decode(encoding: Encoding, bytes: &[u8]) -> Result<Decoded<Self>, DecodeError> {
        let object = WireObject::parse(encoding, bytes)?;
        let status: WireStatus = super::part(object.status)?;
        let (allocation, soundness) = status.allocation.map(allocation).unzip();
        let spec = super::part(object.spec).map_err(unreadable).and_then(spec);
        Ok(object.decoded(Self {
            meta: object.meta(),
            resource_version: object.resource_version(),
            spec: soundness.unwrap_or(Ok(())).and(spec),
            allocation,
            reserved_for: status.reserved_for.iter().flatten().map(|entry| entry.uid.as_str().into()).collect(),
        }))
    }
}

impl Kind for ResourceClaim {
    const RESOURCE: Resource = super::resource("resourceclaims");
}
