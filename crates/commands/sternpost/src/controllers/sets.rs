//! The controllers that keep their history in ControllerRevisions.

use apps::{daemon_set::DaemonSetOptions, stateful_set::StatefulSetOptions};
use clap::Args;
use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

const BLOCKS_DELETION: &str = "A dependent blocks its owner's foreground deletion";

pub(super) const STATEFUL_SET: Descriptor = Descriptor {
    name: "statefulset-controller",
    alias: Some("statefulset"),
    probe: "statefulset",
    title: "StatefulSets",
    component: ("statefulset", "StatefulSets. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("apps"),
    service_account: Some("statefulset-controller"),
    permissions: &[
        P::read("apps", "statefulsets", "get list watch"),
        P::read("apps", "controllerrevisions", "list watch"),
        P::read("", "pods", "list watch"),
        P::read("", "persistentvolumeclaims", "get list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("apps", "statefulsets/status", "update"),
        P::write("apps", "statefulsets/finalizers", "update").because(BLOCKS_DELETION),
        P::write("apps", "controllerrevisions", "create patch delete"),
        P::write("", "pods", "create patch delete"),
        P::write("", "pods/finalizers", "update").because(BLOCKS_DELETION),
        P::write("", "persistentvolumeclaims", "create update delete")
            .because("Admission may let only those who can delete a claim change its owners"),
        EVENTS,
    ],
    flags: StatefulSetOptions::augment_args,
    start: |context, settings| Ok(settings.options::<StatefulSetOptions>()?.start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const DAEMON_SET: Descriptor = Descriptor {
    name: "daemonset-controller",
    alias: Some("daemonset"),
    probe: "daemonset",
    title: "DaemonSets",
    component: ("daemonset", "DaemonSets. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("apps"),
    service_account: Some("daemon-set-controller"),
    permissions: &[
        P::read("apps", "daemonsets", "get list watch"),
        P::read("apps", "controllerrevisions", "list watch"),
        P::read("", "pods", "list watch"),
        P::read("", "nodes", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("apps", "daemonsets/status", "update"),
        P::write("apps", "daemonsets/finalizers", "update").because(BLOCKS_DELETION),
        P::write("apps", "controllerrevisions", "create patch delete"),
        P::write("", "pods", "create patch delete"),
        EVENTS,
    ],
    flags: DaemonSetOptions::augment_args,
    start: |context, settings| Ok(settings.options::<DaemonSetOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};
