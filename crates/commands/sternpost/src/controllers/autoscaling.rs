//! The horizontal pod autoscaler.

use clap::Args;
use futures::FutureExt;

use super::{EVENTS, STOCK_EVENTS, STOCK_LEASE};
use crate::descriptor::{Descriptor, Permission as P};

pub(super) const HORIZONTAL: Descriptor = Descriptor {
    name: "horizontal-pod-autoscaler-controller",
    alias: Some("horizontalpodautoscaling"),
    probe: "horizontal-pod-autoscaler",
    title: "Horizontal pod autoscaler",
    component: (
        "horizontal-pod-autoscaler",
        "HorizontalPodAutoscalers. Turn off the stock controller in every kube-controller-manager first.",
    ),
    lease_group: Some("autoscaling"),
    service_account: Some("horizontal-pod-autoscaler"),
    permissions: &[
        P::read("autoscaling", "horizontalpodautoscalers", "list watch"),
        P::read("", "pods", "list watch"),
        P::read("*", "*/scale", "get"),
        P::read("metrics.k8s.io", "pods", "list"),
        P::read("custom.metrics.k8s.io", "*", "get"),
        P::read("external.metrics.k8s.io", "*", "list"),
        STOCK_EVENTS,
        STOCK_LEASE,
        P::write("autoscaling", "horizontalpodautoscalers/status", "update"),
        P::write("*", "*/scale", "update"),
        EVENTS,
    ],
    flags: autoscaling::Options::augment_args,
    metrics: autoscaling::register_metrics,
    start: |context, settings| {
        Ok(settings.options::<autoscaling::Options>()?.start(context, settings.features).boxed())
    },
    ..Descriptor::DEFAULTS
};
