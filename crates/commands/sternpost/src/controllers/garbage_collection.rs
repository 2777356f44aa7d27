//! The garbage collector.

use clap::Args;
use futures::FutureExt;
use serving::Page;

use super::EVENTS;
use crate::descriptor::{Descriptor, Permission as P, SelectedBy};

pub(super) const GARBAGE_COLLECTOR: Descriptor = Descriptor {
    name: "garbage-collector-controller",
    alias: Some("garbagecollector"),
    probe: "garbage-collector",
    title: "Garbage collector",
    component: (
        "garbage-collector",
        "The garbage collector. Any object can have an owner, so it may read, patch and delete all, Secrets included.",
    ),
    selected_by: SelectedBy::Wildcard,
    lease_group: Some("garbage-collector"),
    service_account: Some("generic-garbage-collector"),
    rate_factors: (2, 1),
    permissions: &[
        P::read("*", "*", "list watch"),
        P::read("", "configmaps", "get").named("sternpost-orphaned"),
        P::write("*", "*", "get patch delete")
            .because("This get covers pods/exec and nodes/proxy, so a shadow lists by name instead"),
        EVENTS,
        P::write("", "configmaps", "create")
            .only_beside()
            .in_kube_system()
            .because("The record of orphaned owners is not a manifest, so that deleting an overlay keeps it"),
        P::write("", "configmaps", "update").named("sternpost-orphaned"),
    ],
    flags: garbage_collector::Options::augment_args,
    metrics: garbage_collector::register_metrics,
    is_enabled: |settings| settings.options().is_ok_and(|it: garbage_collector::Options| it.enable_garbage_collector),
    pages: |settings, routes| {
        let viewer = settings.graph_viewer.clone();
        routes.add("/debug/controllers/garbage-collector-controller/graph", move |query| {
            let viewer = viewer.clone();
            async move { Ok(Page::new("text/vnd.graphviz", viewer.dot(query.all("uid")).await?)) }
        });
    },
    start: |context, settings| {
        let options = garbage_collector::Options { viewer: settings.graph_viewer.clone(), ..settings.options()? };
        Ok(garbage_collector::start(context, &options).boxed())
    },
    ..Descriptor::DEFAULTS
};
