//! The scheduler.

use anyhow::Context as _;
use clap::Args;
use features::Feature;
use futures::FutureExt;

use crate::descriptor::{Descriptor, Permission as P, SelectedBy, StockDefault};

pub(super) const SCHEDULER: Descriptor = Descriptor {
    name: "scheduler",
    probe: "scheduler",
    title: "Scheduler",
    component: ("scheduler", "The scheduler. Its Lease depends on its profiles, so the overlay grants that."),
    selected_by: SelectedBy::Wildcard,
    stock_default: StockDefault::Off,
    permissions: &[
        P::read("", "pods nodes persistentvolumes persistentvolumeclaims", "get list watch"),
        P::read("", "namespaces services replicationcontrollers", "list watch"),
        P::read("apps", "replicasets statefulsets", "list watch"),
        P::read("policy", "poddisruptionbudgets", "list watch"),
        P::read(
            "storage.k8s.io",
            "storageclasses csidrivers csinodes csistoragecapacities volumeattachments",
            "list watch",
        ),
        P::read("resource.k8s.io", "resourceclaims", "get list watch"),
        P::read("resource.k8s.io", "deviceclasses resourceslices devicetaintrules", "list watch"),
        P::write("", "pods/binding", "create"),
        P::write("", "pods/status persistentvolumes persistentvolumeclaims", "patch"),
        P::write("", "pods", "delete").because("Preemption"),
        P::write("resource.k8s.io", "resourceclaims resourceclaims/status", "patch"),
        P::write("resource.k8s.io", "resourceclaims/binding", "patch").only_with(Feature::ClaimBindingAuthorized),
        P::write("resource.k8s.io", "resourceclaims", "create delete")
            .only_with(Feature::DRAExtendedResource)
            .because("Extended resources from a DeviceClass"),
        P::write("events.k8s.io", "events", "create patch"),
    ],
    flags: scheduler::Options::augment_args,
    metrics: scheduler::register_metrics,
    start: |context, settings| {
        let configuration = settings.scheduling.as_ref().context("it has no configuration")?;
        Ok(scheduler::start(context, configuration, settings.features)?.boxed())
    },
    ..Descriptor::DEFAULTS
};
