//! The controllers of storage versions.

use clap::Args;
use features::Feature;
use futures::FutureExt;
use storage_migration::{migrator, version_gc};

use crate::descriptor::{Descriptor, Permission as P, SelectedBy, StockDefault};

pub(super) const MIGRATOR: Descriptor = Descriptor {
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
    named_with: Some(Feature::StockMigratorRuns),
    stock_default: StockDefault::Gated(Feature::StorageVersionMigrator),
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
    metrics: migrator::register_metrics,
    start: |context, settings| Ok(migrator::start(context, &settings.options()?, settings.features).boxed()),
    ..Descriptor::DEFAULTS
};

pub(super) const VERSION_COLLECTOR: Descriptor = Descriptor {
    name: "storageversion-garbage-collector-controller",
    alias: Some("storage-version-gc"),
    probe: "storage-version-gc",
    title: "StorageVersion collector",
    component: ("storage-version-gc", "Removes departed API servers from StorageVersions."),
    selected_by: SelectedBy::Wildcard,
    lease_group: Some("storage-migration"),
    stock_default: StockDefault::Gated(Feature::StorageVersionAPI),
    service_account: Some("storage-version-garbage-collector"),
    permissions: &[
        P::read("internal.apiserver.k8s.io", "storageversions", "get list watch"),
        P::read("coordination.k8s.io", "leases", "list watch").in_kube_system().because("Each API server holds one"),
        P::write("internal.apiserver.k8s.io", "storageversions", "delete"),
        P::write("internal.apiserver.k8s.io", "storageversions/status", "patch"),
    ],
    start: |context, _| Ok(version_gc::start(context).boxed()),
    ..Descriptor::DEFAULTS
};
