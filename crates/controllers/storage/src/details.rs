//! What these controllers read of claims and volumes, beyond the records that they share with the scheduler.

use model::{
    Encoding, Extension, Parts, Quantity, Shared, Text,
    storage::{Claim, ClaimPhase, PersistentVolume},
};
use serde_json::Value;

use crate::object::{Object, annotation, items, remove};

pub(crate) const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
pub(crate) const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";
pub(crate) const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
pub(crate) const BETA_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";
pub(crate) const RESIZER: &str = "volume.kubernetes.io/storage-resizer";

#[derive(Debug, PartialEq)]
pub(crate) struct ClaimDetails {
    /// It names a class, if only the empty one, and so takes no default.
    pub(crate) has_class: bool,
    pub(crate) provisioner: Option<Text>,
    pub(crate) beta_provisioner: Option<Text>,
    pub(crate) migrated_to: Option<Text>,
    pub(crate) resizer: Option<Text>,
    /// These are from the status.
    pub(crate) access_modes: Shared<Vec<Text>>,
    pub(crate) capacity_bytes: Option<i64>,
    pub(crate) current_attributes_class: Option<Text>,
    pub(crate) target_attributes_class: Option<Text>,
    json: Option<Box<[u8]>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct VolumeDetails {
    pub(crate) phase: Phase,
    pub(crate) reclaim_policy: Text,
    pub(crate) is_bound_by_controller: bool,
    pub(crate) is_host_path: bool,
    pub(crate) provisioned_by: Option<Text>,
    pub(crate) migrated_to: Option<Text>,
    /// As they are written, for the claim's status.
    pub(crate) access_modes: Shared<Vec<Text>>,
    pub(crate) capacity: Option<Text>,
    /// The size of the file system, if it has yet to grow to the volume's.
    pub(crate) pre_resize_capacity: Option<Text>,
    json: Option<Box<[u8]>>,
}

/// A volume's phase. Its `Debug` form is the API's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Pending,
    Available,
    Bound,
    Released,
    Failed,
}

impl Extension for ClaimDetails {
    type Of = Claim;

    fn decode(claim: &Claim, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(bytes).ok()?;
        let (status, note) = (&object["status"], |key| annotation(&object, key).map(Text::from));
        let capacity = status["capacity"]["storage"].as_str().and_then(|it| it.parse::<Quantity>().ok());
        Some(Self {
            has_class: object["spec"]["storageClassName"].is_string()
                || note("volume.beta.kubernetes.io/storage-class").is_some(),
            provisioner: note(PROVISIONER),
            beta_provisioner: note(BETA_PROVISIONER),
            migrated_to: note(MIGRATED_TO),
            resizer: note(RESIZER),
            access_modes: items(&status["accessModes"]).filter_map(text).collect(),
            capacity_bytes: capacity.map(Quantity::units),
            current_attributes_class: text(&status["currentVolumeAttributesClassName"]),
            target_attributes_class: text(&status["modifyVolumeStatus"]["targetVolumeAttributesClassName"]),
            json: (claim.phase == ClaimPhase::Pending).then(|| kept(object)),
        })
    }
}

impl Extension for VolumeDetails {
    type Of = PersistentVolume;

    fn decode(_: &PersistentVolume, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(bytes).ok()?;
        let (spec, note) = (&object["spec"], |key| annotation(&object, key).map(Text::from));
        let phase = match object["status"]["phase"].as_str() {
            Some("Available") => Phase::Available,
            Some("Bound") => Phase::Bound,
            Some("Released") => Phase::Released,
            Some("Failed") => Phase::Failed,
            _ => Phase::Pending,
        };
        Some(Self {
            phase,
            reclaim_policy: spec["persistentVolumeReclaimPolicy"].as_str().unwrap_or("Retain").into(),
            is_bound_by_controller: note(BOUND_BY_CONTROLLER).is_some(),
            is_host_path: spec["hostPath"].is_object(),
            provisioned_by: note("pv.kubernetes.io/provisioned-by"),
            migrated_to: note(MIGRATED_TO),
            access_modes: items(&spec["accessModes"]).filter_map(text).collect(),
            capacity: text(&spec["capacity"]["storage"]),
            pre_resize_capacity: note("volume.alpha.kubernetes.io/pre-resize-capacity"),
            json: matches!(phase, Phase::Pending | Phase::Available).then(|| kept(object)),
        })
    }
}

fn text(value: &Value) -> Option<Text> {
    value.as_str().map(Text::from)
}

/// An object is kept whole until it is bound, so that binding takes no reads.
fn kept(mut object: Value) -> Box<[u8]> {
    remove(&mut object["metadata"], "managedFields");
    object.to_string().into_bytes().into()
}

pub(crate) fn of_claim(claim: &Claim) -> Option<&ClaimDetails> {
    claim.extensions.get()
}

pub(crate) fn of_volume(volume: &PersistentVolume) -> Option<&VolumeDetails> {
    volume.extensions.get()
}

pub(crate) fn phase(volume: &PersistentVolume) -> Option<Phase> {
    of_volume(volume).map(|details| details.phase)
}

impl Object for Claim {
    const TYPE: [&'static str; 2] = ["v1", "PersistentVolumeClaim"];

    fn resource_version(&self) -> &str {
        &self.resource_version
    }

    fn parts() -> Parts {
        Parts::of::<ClaimDetails>()
    }

    fn json(&self) -> Option<&[u8]> {
        of_claim(self)?.json.as_deref()
    }
}

impl Object for PersistentVolume {
    const TYPE: [&'static str; 2] = ["v1", "PersistentVolume"];

    fn resource_version(&self) -> &str {
        &self.resource_version
    }

    fn parts() -> Parts {
        Parts::of::<VolumeDetails>()
    }

    fn json(&self) -> Option<&[u8]> {
        of_volume(self)?.json.as_deref()
    }
}
