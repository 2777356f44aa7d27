//! The PersistentVolumeClaim record.

use k8s_openapi::api::core::v1 as api;

use super::{AccessModes, annotation, bytes, class_name, json_kind};
use crate::{DecodeError, Meta, Name, Selector, Shared, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub meta: Meta,
    /// Guards the write of [`Claim::SELECTED_NODE`].
    pub resource_version: Name,
    pub phase: ClaimPhase,
    /// Empty if the claim has no class.
    pub class: Text,
    pub attributes_class: Text,
    pub access_modes: AccessModes,
    /// The volume mode is `Block`.
    pub block: bool,
    pub requested_bytes: i64,
    /// Limits the claim to volumes with these labels.
    pub selector: Option<Shared<Selector>>,
    pub volume_name: Option<Text>,
    /// The volume controller has finished binding the claim to `volume_name`.
    pub bind_completed: bool,
    /// The node that a scheduler has asked the provisioner to serve.
    pub selected_node: Option<Text>,
    pub extensions: crate::Extensions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClaimPhase {
    #[default]
    Pending,
    Bound,
    Lost,
}

json_kind!(Claim, api::PersistentVolumeClaim, extensible);

impl Claim {
    pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

    /// The claim's volume, once binding is complete.
    pub fn bound_volume(&self) -> Option<&Text> {
        self.volume_name.as_ref().filter(|_| self.bind_completed)
    }

    /// Whether `pod` may use this claim for an ephemeral volume.
    pub fn is_controlled_by(&self, pod: &Meta) -> bool {
        self.meta.controller().is_some_and(|owner| owner.uid == pod.uid)
    }

    fn shrink(claim: api::PersistentVolumeClaim) -> Result<Self, DecodeError> {
        let (metadata, spec) = (claim.metadata, claim.spec.unwrap_or_default());
        let requests = spec.resources.and_then(|resources| resources.requests).unwrap_or_default();
        let selector = spec.selector.map(|selector| Selector::from_api(Some(&selector))).transpose()?;
        Ok(Self {
            meta: Meta::from(&metadata),
            resource_version: metadata.resource_version.as_deref().unwrap_or_default().into(),
            phase: match claim.status.and_then(|status| status.phase).as_deref() {
                Some("Bound") => ClaimPhase::Bound,
                Some("Lost") => ClaimPhase::Lost,
                _ => ClaimPhase::Pending,
            },
            class: class_name(&metadata, spec.storage_class_name.as_deref()),
            attributes_class: spec.volume_attributes_class_name.unwrap_or_default().into(),
            access_modes: AccessModes::from_names(spec.access_modes.as_deref()),
            block: spec.volume_mode.as_deref() == Some("Block"),
            requested_bytes: bytes(requests.get("storage"))?.unwrap_or_default(),
            selector: selector.map(Shared::new),
            volume_name: spec.volume_name.filter(|name| !name.is_empty()).map(Text::from),
            bind_completed: annotation(&metadata, "pv.kubernetes.io/bind-completed").is_some(),
            selected_node: annotation(&metadata, Self::SELECTED_NODE).map(Text::from),
            extensions: Default::default(),
        })
    }
}
