//! The two TTL controllers.

use clap::Args;
use futures::FutureExt;

use crate::descriptor::{Descriptor, Permission as P, SelectedBy};

pub(super) const NODE: Descriptor = Descriptor {
    name: "ttl-controller",
    alias: Some("ttl"),
    probe: "ttl",
    title: "Node TTL",
    component: ("ttl", "The node TTL."),
    selected_by: SelectedBy::Wildcard,
    lease_group: Some("ttl"),
    service_account: Some("ttl-controller"),
    permissions: &[P::read("", "nodes", "list watch"), P::write("", "nodes", "patch")],
    start: |context, _| Ok(ttl::node::start(context).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const AFTER_FINISHED: Descriptor = Descriptor {
    name: "ttl-after-finished-controller",
    alias: Some("ttl-after-finished"),
    probe: "ttl-after-finished",
    title: "TTL after finished",
    component: ("ttl-after-finished", "Deletes finished Jobs when their TTL ends."),
    selected_by: SelectedBy::Wildcard,
    lease_group: Some("ttl"),
    service_account: Some("ttl-after-finished-controller"),
    permissions: &[P::read("batch", "jobs", "get list watch"), P::write("batch", "jobs", "delete")],
    flags: ttl::finished::Options::augment_args,
    metrics: ttl::finished::register_metrics,
    start: |context, settings| Ok(ttl::finished::start(context, &settings.options()?).boxed()),
    ..Descriptor::DEFAULTS
};
