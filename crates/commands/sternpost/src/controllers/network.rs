//! The controllers of Services.

use clap::Args;
use futures::FutureExt;
use network::{EndpointSliceOptions, EndpointsOptions, MirroringOptions};

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

const READ_SLICES: P = P::read("discovery.k8s.io", "endpointslices", "list watch");
const WRITE_SLICES: P = P::write("discovery.k8s.io", "endpointslices", "create update delete");

pub(super) const ENDPOINT_SLICE: Descriptor = Descriptor {
    name: "endpointslice-controller",
    alias: Some("endpointslice"),
    probe: "endpointslice",
    title: "EndpointSlices",
    component: (
        "endpointslice",
        "EndpointSlices. Turn off the stock controller in every kube-controller-manager first.",
    ),
    lease_group: Some("network"),
    service_account: Some("endpointslice-controller"),
    permissions: &[
        P::read("", "services pods nodes", "list watch"),
        READ_SLICES,
        STOCK_EVENTS,
        STOCK_LEASE,
        WRITE_SLICES,
        P::write("", "services/finalizers", "update").because("A slice blocks its owner's foreground deletion"),
        EVENTS,
    ],
    flags: EndpointSliceOptions::augment_args,
    metrics: network::register_metrics,
    start: |context, settings| Ok(settings.options::<EndpointSliceOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const ENDPOINTS: Descriptor = Descriptor {
    name: "endpoints-controller",
    alias: Some("endpoint"),
    probe: "endpoints",
    title: "Endpoints",
    component: ("endpoints", "Endpoints."),
    lease_group: Some("network"),
    service_account: Some("endpoint-controller"),
    permissions: &[
        P::read("", "services", "get list watch"),
        P::read("", "pods endpoints", "list watch"),
        P::write("", "endpoints", "create update delete"),
        EVENTS,
    ],
    flags: EndpointsOptions::augment_args,
    start: |context, settings| Ok(settings.options::<EndpointsOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const MIRRORING: Descriptor = Descriptor {
    name: "endpointslice-mirroring-controller",
    alias: Some("endpointslicemirroring"),
    probe: "endpointslice-mirroring",
    title: "EndpointSlice mirroring",
    component: (
        "endpointslice-mirroring",
        "EndpointSlice mirroring. Turn off the stock controller in every kube-controller-manager first.",
    ),
    lease_group: Some("network"),
    service_account: Some("endpointslicemirroring-controller"),
    permissions: &[
        P::read("", "services endpoints", "list watch"),
        READ_SLICES,
        P::read("", "pods", "list watch").because("Shows whether the stock controller is running too"),
        STOCK_EVENTS,
        STOCK_LEASE,
        WRITE_SLICES,
        P::write("", "endpoints/finalizers", "update").because("A slice blocks its owner's foreground deletion"),
        EVENTS,
    ],
    flags: MirroringOptions::augment_args,
    start: |context, settings| Ok(settings.options::<MirroringOptions>()?.start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const SERVICE_CIDR: Descriptor = Descriptor {
    name: "service-cidr-controller",
    probe: "service-cidr",
    title: "Service CIDRs",
    component: ("service-cidr", "The readiness and protection of ServiceCIDRs."),
    lease_group: Some("network"),
    service_account: Some("service-cidrs-controller"),
    permissions: &[
        P::read("networking.k8s.io", "servicecidrs ipaddresses", "list watch"),
        P::write("networking.k8s.io", "servicecidrs servicecidrs/status", "patch"),
        EVENTS,
    ],
    start: |context, _| Ok(network::service_cidr::start(context).boxed()),
    ..Descriptor::DEFAULTS
};
