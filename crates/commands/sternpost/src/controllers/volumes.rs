//! Volumes and claims, and pods' resource claims.

use clap::Args;
use features::Feature;
use futures::FutureExt;
use storage::{binder::BinderOptions, ephemeral::EphemeralOptions, protection, resource_claim};

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

const OWNS_AS_POD: P = P::write("", "pods/finalizers", "update").because("Lets a claim block its pod's deletion");

pub(super) const BINDER: Descriptor = Descriptor {
    name: "persistentvolume-binder-controller",
    alias: Some("persistentvolume-binder"),
    probe: "persistentvolume-binder",
    title: "PersistentVolume binder",
    component: (
        "persistentvolume-binder",
        "Binding claims to volumes, and releasing volumes. Turn off the stock controller first.",
    ),
    lease_group: Some("storage"),
    service_account: Some("persistent-volume-binder"),
    permissions: &[
        P::read("", "persistentvolumes persistentvolumeclaims", "get list watch"),
        P::read("", "pods", "list watch"),
        P::read("storage.k8s.io", "storageclasses", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "persistentvolumes persistentvolumes/status", "update"),
        P::write("", "persistentvolumeclaims persistentvolumeclaims/status", "update"),
        EVENTS,
    ],
    flags: BinderOptions::augment_args,
    metrics: storage::binder::register_metrics,
    start: |context, settings| Ok(settings.options::<BinderOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const EXPANDER: Descriptor = Descriptor {
    name: "persistentvolume-expander-controller",
    alias: Some("persistentvolume-expander"),
    probe: "persistentvolume-expander",
    title: "PersistentVolume expander",
    component: ("persistentvolume-expander", "Handing claims that have grown to their drivers."),
    lease_group: Some("storage"),
    service_account: Some("expand-controller"),
    permissions: &[
        P::read("", "persistentvolumes persistentvolumeclaims", "list watch"),
        P::write("", "persistentvolumeclaims/status", "patch"),
        EVENTS,
    ],
    start: |context, _| Ok(storage::expander::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const CLAIM_PROTECTION: Descriptor = Descriptor {
    name: "persistentvolumeclaim-protection-controller",
    alias: Some("pvc-protection"),
    probe: "pvc-protection",
    title: "PersistentVolumeClaim protection",
    component: ("pvc-protection", "Keeping claims that pods use."),
    lease_group: Some("storage"),
    service_account: Some("pvc-protection-controller"),
    permissions: &[
        P::read("", "persistentvolumeclaims", "get list watch"),
        P::read("", "pods", "list watch"),
        P::write("", "persistentvolumeclaims", "update"),
        P::write("", "persistentvolumeclaims/status", "update")
            .only_with(Feature::PersistentVolumeClaimUnusedSinceTime)
            .because("Reports since when a claim is unused"),
    ],
    start: |context, settings| Ok(protection::claim::start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const VOLUME_PROTECTION: Descriptor = Descriptor {
    name: "persistentvolume-protection-controller",
    alias: Some("pv-protection"),
    probe: "pv-protection",
    title: "PersistentVolume protection",
    component: ("pv-protection", "Keeping volumes that are bound."),
    lease_group: Some("storage"),
    service_account: Some("pv-protection-controller"),
    permissions: &[P::read("", "persistentvolumes", "get list watch"), P::write("", "persistentvolumes", "update")],
    start: |context, _| Ok(protection::volume::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const ATTRIBUTES_CLASS_PROTECTION: Descriptor = Descriptor {
    name: "volumeattributesclass-protection-controller",
    probe: "volumeattributesclass-protection",
    title: "VolumeAttributesClass protection",
    component: ("volumeattributesclass-protection", "Keeping VolumeAttributesClasses that are in use."),
    lease_group: Some("storage"),
    service_account: Some("volumeattributesclass-protection-controller"),
    permissions: &[
        P::read("", "persistentvolumes persistentvolumeclaims", "list watch"),
        P::read("storage.k8s.io", "volumeattributesclasses", "get list watch"),
        P::write("storage.k8s.io", "volumeattributesclasses", "update"),
    ],
    start: |context, _| Ok(protection::attributes_class::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const EPHEMERAL: Descriptor = Descriptor {
    name: "ephemeral-volume-controller",
    alias: Some("ephemeral-volume"),
    probe: "ephemeral-volume",
    title: "Ephemeral volumes",
    component: ("ephemeral-volume", "The claims of pods' ephemeral volumes."),
    lease_group: Some("storage"),
    service_account: Some("ephemeral-volume-controller"),
    permissions: &[
        P::read("", "pods", "get list watch"),
        P::read("", "persistentvolumeclaims", "list watch"),
        P::write("", "persistentvolumeclaims", "create"),
        OWNS_AS_POD,
        EVENTS,
    ],
    flags: EphemeralOptions::augment_args,
    metrics: storage::ephemeral::register_metrics,
    start: |context, settings| Ok(settings.options::<EphemeralOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const RESOURCE_CLAIM: Descriptor = Descriptor {
    name: "resourceclaim-controller",
    alias: Some("resource-claim-controller"),
    probe: "resourceclaim",
    title: "ResourceClaims",
    component: (
        "resourceclaim",
        "Generating pods' ResourceClaims, and freeing their devices. Turn off the stock controller first.",
    ),
    lease_group: Some("storage"),
    service_account: Some("resource-claim-controller"),
    permissions: &[
        P::read("", "pods", "get list watch"),
        P::read("resource.k8s.io", "resourceclaims", "get list watch"),
        P::read("resource.k8s.io", "resourceclaimtemplates", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("resource.k8s.io", "resourceclaims", "create update delete"),
        P::write("resource.k8s.io", "resourceclaims/status", "update"),
        P::write("resource.k8s.io", "resourceclaims/binding", "update").only_with(Feature::ClaimBindingAuthorized),
        P::write("", "pods/status", "patch"),
        OWNS_AS_POD,
        EVENTS,
    ],
    flags: resource_claim::Options::augment_args,
    metrics: resource_claim::register_metrics,
    start: |context, settings| Ok(resource_claim::start(context, &settings.options()?, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};
