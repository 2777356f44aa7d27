//! The scheduler's part of the ResourceClaim record, so that it shares the controllers' watch.

use std::sync::Arc;

use devices::{DeviceChange, ResourceClaim};
use model::{Encoding, Extension, Record};
use placement::ObjectChange;

#[derive(Debug, PartialEq)]
pub(crate) struct ClaimPart(Arc<ResourceClaim>);

impl Extension for ClaimPart {
    type Of = model::ResourceClaim;

    fn decode(claim: &Self::Of, encoding: Encoding, bytes: &[u8]) -> Option<Self> {
        let decoded = ResourceClaim::decode(encoding, bytes);
        let decoded =
            decoded.inspect_err(|error| tracing::warn!(claim = %claim.meta, "cannot decode a claim: {error}"));
        Some(Self(Arc::new(decoded.ok()?.record)))
    }
}

impl ClaimPart {
    /// While a claim cannot be decoded, its last readable version stands, and keeps its devices.
    pub(crate) fn change(ObjectChange { old, new }: ObjectChange<model::ResourceClaim>) -> Option<DeviceChange> {
        match new {
            Some(new) => Some(DeviceChange::Claim(new.extensions.get::<Self>()?.0.clone())),
            None => Some(DeviceChange::ClaimDeleted(old?.meta.clone())),
        }
    }
}
