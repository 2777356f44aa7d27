//! What the controller reads of claims, templates and pods.

use model::{Encoding, Extension, Meta, Name, Pod, ResourceClaim, json_record};
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use crate::object::{Object, annotation, items};

/// Says which entry of its pod's `resourceClaims` a generated claim is for.
pub(super) const POD_CLAIM_NAME: &str = "resource.kubernetes.io/pod-claim-name";

#[derive(Debug, PartialEq)]
pub(super) struct ClaimDetails {
    pub(super) pod_claim_name: Option<Name>,
    pub(super) is_for_extended_resources: bool,
    pub(super) has_admin_access: bool,
}

impl ClaimDetails {
    pub(super) fn of(claim: &ResourceClaim) -> Option<&Self> {
        claim.extensions.get()
    }
}

impl Extension for ClaimDetails {
    type Of = ResourceClaim;

    fn decode(_: &ResourceClaim, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let claim: Value = serde_json::from_slice(bytes).ok()?;
        Some(Self {
            pod_claim_name: annotation(&claim, POD_CLAIM_NAME).map(Name::new),
            is_for_extended_resources: annotation(&claim, ResourceClaim::EXTENDED_RESOURCE_ANNOTATION) == Some("true"),
            has_admin_access: has_admin_access(&claim),
        })
    }
}

impl Object for ResourceClaim {
    const TYPE: [&'static str; 2] = ["resource.k8s.io/v1", "ResourceClaim"];

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

pub(super) fn has_admin_access(claim: &Value) -> bool {
    items(&claim["spec"]["devices"]["requests"]).any(|request| request["exactly"]["adminAccess"] == true)
}

#[derive(Debug, PartialEq)]
pub(super) struct Template {
    pub(super) meta: Meta,
    /// As JSON. It is kept because the stock role may not read templates.
    pub(super) spec: Box<str>,
}

json_record!(Template, "resource.k8s.io", "resourceclaimtemplates");

impl Template {
    fn new(meta: Meta, template: Value) -> Self {
        Self { meta, spec: template["spec"].to_string().into() }
    }
}

/// An entry of a pod's `spec.resourceClaims`, unless the status says that it needs no claim.
#[derive(Debug, PartialEq)]
pub(super) struct PodClaim {
    pub(super) name: Name,
    pub(super) template: Option<Name>,
    /// The claim that the spec names, or that the status records for the template.
    pub(super) claim: Option<Name>,
}

#[derive(Debug, PartialEq)]
pub(super) struct PodClaims(Vec<PodClaim>);

pub(super) fn entries(pod: &Pod) -> &[PodClaim] {
    pod.extensions.get::<PodClaims>().map_or(&[], |claims| &claims.0)
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct WirePod {
    #[prost(message, required, tag = "2")]
    spec: WireSpec,
    #[prost(message, required, tag = "3")]
    status: WireStatus,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    #[prost(message, repeated, tag = "39")]
    resource_claims: Vec<WireEntry>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEntry {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "3")]
    resource_claim_name: Option<String>,
    #[prost(string, optional, tag = "4")]
    resource_claim_template_name: Option<String>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    #[prost(message, repeated, tag = "15")]
    resource_claim_statuses: Vec<WireEntryStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireEntryStatus {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    resource_claim_name: Option<String>,
}

impl Extension for PodClaims {
    type Of = Pod;

    fn decode(_: &Pod, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let WirePod { spec, status } = model::decode(encoding, bytes).ok()?;
        let entries = Vec::from_iter(spec.resource_claims.into_iter().filter_map(|entry| {
            let claim = match status.resource_claim_statuses.iter().find(|it| it.name == entry.name) {
                Some(recorded) if entry.resource_claim_name.is_none() => Some(recorded.resource_claim_name.clone()?),
                _ => entry.resource_claim_name,
            };
            let template = entry.resource_claim_template_name.map(Name::from);
            Some(PodClaim { name: entry.name.into(), template, claim: claim.map(Name::from) })
        }));
        (!entries.is_empty()).then_some(Self(entries))
    }
}
