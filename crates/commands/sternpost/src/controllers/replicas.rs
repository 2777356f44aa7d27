//! The controllers that keep a number of like pods.

use apps::{
    deployment::DeploymentOptions,
    replica_set::{ReplicaSetOptions, ReplicationControllerOptions},
};
use clap::Args;
use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

pub(super) const REPLICA_SET: Descriptor = Descriptor {
    name: "replicaset-controller",
    alias: Some("replicaset"),
    probe: "replicaset",
    title: "ReplicaSets",
    component: ("replicaset", "ReplicaSets. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("apps"),
    service_account: Some("replicaset-controller"),
    permissions: &[
        P::read("apps", "replicasets", "get list watch"),
        P::read("", "pods", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("apps", "replicasets/status", "update"),
        P::write("apps", "replicasets/finalizers", "update").because("A pod blocks its owner's foreground deletion"),
        P::write("", "pods", "create patch delete"),
        EVENTS,
    ],
    flags: ReplicaSetOptions::augment_args,
    metrics: apps::replica_set::register_metrics,
    start: |context, settings| Ok(settings.options::<ReplicaSetOptions>()?.start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const REPLICATION_CONTROLLER: Descriptor = Descriptor {
    name: "replicationcontroller-controller",
    alias: Some("replicationcontroller"),
    probe: "replicationcontroller",
    title: "ReplicationControllers",
    component: (
        "replicationcontroller",
        "ReplicationControllers. Turn off the stock controller in every kube-controller-manager first.",
    ),
    lease_group: Some("apps"),
    service_account: Some("replication-controller"),
    permissions: &[
        P::read("", "replicationcontrollers", "get list watch"),
        P::read("", "pods", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "replicationcontrollers/status", "update"),
        P::write("", "replicationcontrollers/finalizers", "update")
            .because("A pod blocks its owner's foreground deletion"),
        P::write("", "pods", "create patch delete"),
        EVENTS,
    ],
    flags: ReplicationControllerOptions::augment_args,
    start: |context, settings| Ok(settings.options::<ReplicationControllerOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const DEPLOYMENT: Descriptor = Descriptor {
    name: "deployment-controller",
    alias: Some("deployment"),
    probe: "deployment",
    title: "Deployments",
    component: ("deployment", "Deployments. Turn off the stock controller in every kube-controller-manager first."),
    lease_group: Some("apps"),
    service_account: Some("deployment-controller"),
    permissions: &[
        P::read("apps", "deployments replicasets", "get list watch"),
        P::read("", "pods", "list watch"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("apps", "deployments deployments/status", "update"),
        P::write("apps", "deployments/finalizers", "update")
            .because("A ReplicaSet blocks its owner's foreground deletion"),
        P::write("apps", "replicasets", "create patch delete"),
        EVENTS,
    ],
    flags: DeploymentOptions::augment_args,
    start: |context, settings| Ok(settings.options::<DeploymentOptions>()?.start(context, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};
