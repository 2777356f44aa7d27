//! The controllers of volumes.

use clap::Args;
use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P, SelectedBy};

pub(super) const ATTACH_DETACH: Descriptor = Descriptor {
    name: "persistentvolume-attach-detach-controller",
    alias: Some("attachdetach"),
    probe: "attach-detach",
    title: "Attach-detach",
    component: ("attach-detach", "Attach-detach. Turn off the stock one in every kube-controller-manager first."),
    // Two of them would fight over disks.
    selected_by: SelectedBy::Shadow,
    lease_group: Some("attach-detach"),
    service_account: Some("attachdetach-controller"),
    permissions: &[
        P::read("", "pods persistentvolumeclaims persistentvolumes", "list watch"),
        P::read("", "nodes", "get list watch"),
        P::read("storage.k8s.io", "csidrivers csinodes", "list watch"),
        P::read("storage.k8s.io", "volumeattachments", "get list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "nodes/status", "patch"),
        P::write("storage.k8s.io", "volumeattachments", "create delete"),
        EVENTS,
        P::write("coordination.k8s.io", "leases", "patch")
            .only_beside()
            .named("sternpost-attach-detach")
            .because("Records that the stock controller was seen"),
    ],
    flags: attach_detach::Options::augment_args,
    metrics: attach_detach::register_metrics,
    start: |context, settings| {
        let mut options: attach_detach::Options = settings.options()?;
        options.portworx_unregistered = settings.portworx_unregistered;
        Ok(attach_detach::start(context, &options, &settings.lease_namespace).boxed())
    },
    ..Descriptor::DEFAULTS
};
