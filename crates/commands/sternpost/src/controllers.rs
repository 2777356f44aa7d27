//! The table of controllers. After a change here, run `cargo xtask generate`.

use anyhow::Context as _;
use apps::replica_set::{ReplicaSetOptions, ReplicationControllerOptions};
use clap::Args;
use futures::FutureExt;
use serving::Page;
use storage_migration::{migrator, version_gc};

use crate::descriptor::{Descriptor, Permission as P, SelectedBy};

const EVENTS: P = P::write("", "events", "create patch");
const STOCK_EVENTS: P =
    P::read("", "events", "list watch").because("Shows whether the stock controller is running too");
const STOCK_LEASE: P = P::read("coordination.k8s.io", "leases", "get")
    .named("kube-controller-manager")
    .because("Shows whether the stock controller is running too");

pub static CONTROLLERS: &[Descriptor] = &[
    Descriptor {
        name: "scheduler",
        probe: "scheduler",
        title: "Scheduler",
        component: ("scheduler", "The scheduler. Its Lease depends on its profiles, so the overlay grants that."),
        selected_by: SelectedBy::Wildcard,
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
            P::read("resource.k8s.io", "deviceclasses resourceslices", "list watch"),
            P::write("", "pods/binding", "create"),
            P::write("", "pods/status persistentvolumes persistentvolumeclaims", "patch"),
            P::write("", "pods", "delete").because("Preemption"),
            P::write("resource.k8s.io", "resourceclaims resourceclaims/status", "patch"),
            P::write("events.k8s.io", "events", "create patch"),
        ],
        flags: scheduler::Options::augment_args,
        start: |context, settings| {
            Ok(scheduler::start(context, settings.scheduling.as_ref().context("it has no configuration")?)?.boxed())
        },
        ..Descriptor::DEFAULTS
    },
    Descriptor {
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
                .in_kube_system()
                .because("The record of orphaned owners is not a manifest, so that deleting an overlay keeps it"),
            P::write("", "configmaps", "update").named("sternpost-orphaned"),
        ],
        flags: garbage_collector::Options::augment_args,
        is_enabled: |settings| {
            settings.options().is_ok_and(|it: garbage_collector::Options| it.enable_garbage_collector)
        },
        pages: |settings, routes| {
            let viewer = settings.graph_viewer.clone();
            routes.add("/debug/controllers/garbage-collector-controller/graph", move |query| {
                let viewer = viewer.clone();
                async move { Ok(Page::new("text/vnd.graphviz", viewer.dot(query.all("uid")).await?)) }
            });
        },
        start: |context, settings| {
            let options = garbage_collector::Options { viewer: settings.graph_viewer.clone(), ..settings.options()? };
            Ok(garbage_collector::start(context, &options)?.boxed())
        },
    },
    Descriptor {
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
                .named("sternpost-attach-detach")
                .because("Records that the stock controller was seen"),
        ],
        flags: attach_detach::Options::augment_args,
        start: |context, settings| {
            let mut options: attach_detach::Options = settings.options()?;
            options.portworx_unregistered = settings.portworx_unregistered;
            Ok(attach_detach::start(context, &options, &settings.lease_namespace)?.boxed())
        },
        ..Descriptor::DEFAULTS
    },
    Descriptor {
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
    },
    Descriptor {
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
        start: |context, settings| Ok(ttl::finished::start(context, &settings.options()?).boxed()),
        ..Descriptor::DEFAULTS
    },
    Descriptor {
        name: "storage-version-migrator-controller",
        alias: Some("svm"),
        probe: "storage-version-migrator",
        title: "Storage version migrator",
        component: (
            "migrator",
            "The storage version migrator. A migration can name any resource, so it may list and patch all, Secrets included.",
        ),
        selected_by: SelectedBy::Wildcard,
        lease_group: Some("storage-migration"),
        service_account: Some("storage-version-migrator-controller"),
        rate_factors: (20, 100),
        permissions: &[
            P::read("*", "*", "list"),
            P::read("storagemigration.k8s.io", "storageversionmigrations", "watch"),
            P::read("apiextensions.k8s.io", "customresourcedefinitions", "watch"),
            P::get_path("/metrics").because("They name the key that an API server encrypts with"),
            P::write("*", "*", "patch"),
        ],
        flags: migrator::Options::augment_args,
        start: |context, settings| Ok(migrator::start(context, &settings.options()?)?.boxed()),
        ..Descriptor::DEFAULTS
    },
    Descriptor {
        name: "storageversion-garbage-collector-controller",
        alias: Some("storage-version-gc"),
        probe: "storage-version-gc",
        title: "StorageVersion collector",
        component: ("storage-version-gc", "Removes departed API servers from StorageVersions."),
        selected_by: SelectedBy::Wildcard,
        lease_group: Some("storage-migration"),
        service_account: Some("storage-version-garbage-collector"),
        permissions: &[
            P::read("internal.apiserver.k8s.io", "storageversions", "get list watch"),
            P::read("coordination.k8s.io", "leases", "list watch")
                .in_kube_system()
                .because("Each API server holds one"),
            P::write("internal.apiserver.k8s.io", "storageversions", "delete"),
            P::write("internal.apiserver.k8s.io", "storageversions/status", "patch"),
        ],
        start: |context, _| Ok(version_gc::start(context).boxed()),
        ..Descriptor::DEFAULTS
    },
    Descriptor {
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
            P::write("apps", "replicasets/finalizers", "update")
                .because("A pod blocks its owner's foreground deletion"),
            P::write("", "pods", "create patch delete"),
            EVENTS,
        ],
        flags: ReplicaSetOptions::augment_args,
        start: |context, settings| Ok(settings.options::<ReplicaSetOptions>()?.start(context).boxed()),
        ..Descriptor::DEFAULTS
    },
    Descriptor {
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
    },
];

/// By its name or its alias.
pub(crate) fn named(name: &str) -> Option<&'static Descriptor> {
    CONTROLLERS.iter().find(|controller| controller.name == name || controller.alias == Some(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_is_complete_and_has_names_of_its_own() {
        for controller in CONTROLLERS {
            let Descriptor { name, alias, probe, title, component: (folder, comment), .. } = *controller;
            assert!(![name, probe, title, folder, comment].contains(&""), "{name}");
            assert_eq!(controller.is_scheduler(), name == "scheduler", "{name} lacks a Lease group");
            assert_eq!(controller.is_scheduler(), controller.service_account.is_none(), "{name}");
            assert!(alias.into_iter().chain([name]).all(|it| std::ptr::eq(named(it).unwrap(), controller)), "{name}");
            assert_eq!(CONTROLLERS.iter().filter(|it| it.probe == probe || it.component.0 == folder).count(), 1);
        }
    }
}
