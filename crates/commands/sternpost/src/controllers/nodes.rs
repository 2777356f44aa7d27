//! The controllers of nodes, and of the pods that they lose.

use clap::Args;
use features::Feature;
use futures::FutureExt;
use nodes::{device_eviction, eviction, ipam, lifecycle, pod_collector};

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P, StockDefault};

const NODES: P = P::read("", "nodes", "get list watch");
const PODS: P = P::read("", "pods", "list watch");

pub(super) const LIFECYCLE: Descriptor = Descriptor {
    name: "node-lifecycle-controller",
    alias: Some("nodelifecycle"),
    probe: "node-lifecycle",
    title: "Node lifecycle",
    component: ("node-lifecycle", "Node lifecycle. Turn off the stock one in every kube-controller-manager first."),
    lease_group: Some("nodes"),
    service_account: Some("node-controller"),
    permissions: &[
        NODES,
        PODS,
        P::read("coordination.k8s.io", "leases", "list watch").because("Each kubelet renews one"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "nodes nodes/status pods/status", "patch"),
        EVENTS,
    ],
    flags: lifecycle::Options::augment_args,
    metrics: lifecycle::register_metrics,
    start: |context, settings| Ok(settings.options::<lifecycle::Options>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const TAINT_EVICTION: Descriptor = Descriptor {
    name: "taint-eviction-controller",
    probe: "taint-eviction",
    title: "Taint eviction",
    component: ("taint-eviction", "Taint eviction. Hand it over together with node lifecycle."),
    lease_group: Some("nodes"),
    service_account: Some("node-controller"),
    permissions: &[NODES, PODS, P::write("", "pods/status", "patch"), P::write("", "pods", "delete"), EVENTS],
    metrics: eviction::register_metrics,
    start: |context, _| Ok(eviction::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const DEVICE_TAINT_EVICTION: Descriptor = Descriptor {
    name: "device-taint-eviction-controller",
    probe: "device-taint-eviction",
    title: "Device taint eviction",
    component: ("device-taint-eviction", "Evicts pods whose devices have a NoExecute taint."),
    stock_default: StockDefault::Gated(Feature::DRADeviceTaints),
    lease_group: Some("nodes"),
    service_account: Some("device-taint-eviction-controller"),
    permissions: &[
        PODS,
        P::read("resource.k8s.io", "resourceclaims resourceslices devicetaintrules", "get list watch"),
        P::write("", "pods/status", "patch"),
        P::write("", "pods", "delete"),
        P::write("resource.k8s.io", "devicetaintrules/status", "patch"),
        EVENTS,
    ],
    flags: device_eviction::Options::augment_args,
    metrics: device_eviction::register_metrics,
    start: |context, settings| {
        Ok(settings.options::<device_eviction::Options>()?.start(context, settings.features).boxed())
    },
    ..Descriptor::DEFAULTS
};

pub(super) const IPAM: Descriptor = Descriptor {
    name: "node-ipam-controller",
    alias: Some("nodeipam"),
    probe: "node-ipam",
    title: "Pod ranges of nodes",
    component: (
        "node-ipam",
        "Pod ranges. Add --allocate-node-cidrs and --cluster-cidr, and turn off the stock allocator first.",
    ),
    lease_group: Some("nodes"),
    service_account: Some("node-controller"),
    permissions: &[
        NODES,
        PODS.because("Shows whether the stock controller is running too"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("", "nodes", "patch"),
        EVENTS,
        P::write("coordination.k8s.io", "leases", "patch")
            .only_beside()
            .named(ipam::LEASE)
            .because("Records that the stock controller was seen"),
    ],
    flags: ipam::Options::augment_args,
    is_enabled: |settings| settings.options::<ipam::Options>().is_ok_and(|options| options.allocate_node_cidrs),
    check: |settings| settings.options::<ipam::Options>()?.check(),
    metrics: ipam::register_metrics,
    start: |context, settings| {
        Ok(settings.options::<ipam::Options>()?.start(context, &settings.lease_namespace)?.boxed())
    },
    ..Descriptor::DEFAULTS
};

pub(super) const POD_COLLECTOR: Descriptor = Descriptor {
    name: "pod-garbage-collector-controller",
    alias: Some("podgc"),
    probe: "pod-garbage-collector",
    title: "Pod garbage collector",
    component: ("pod-garbage-collector", "The pod garbage collector. It deletes pods that no kubelet will."),
    lease_group: Some("nodes"),
    service_account: Some("pod-garbage-collector"),
    permissions: &[NODES, PODS, P::write("", "pods/status", "patch"), P::write("", "pods", "delete")],
    flags: pod_collector::Options::augment_args,
    metrics: pod_collector::register_metrics,
    start: |context, settings| Ok(settings.options::<pod_collector::Options>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};
