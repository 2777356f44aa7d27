//! The table of controllers. After a change here, run `cargo xtask generate`.

mod autoscaling;
mod batch;
mod disruption;
mod garbage_collection;
mod identity;
mod network;
mod nodes;
mod replicas;
mod scheduler;
mod sets;
mod storage;
mod storage_migration;
mod tenancy;
mod ttl;
mod volumes;

use crate::descriptor::{Descriptor, Permission as P};

const EVENTS: P = P::write("", "events", "create patch");
const STOCK_EVENTS: P =
    P::read("", "events", "list watch").because("Shows whether the stock controller is running too");
const STOCK_LEASE: P = P::read("coordination.k8s.io", "leases", "get")
    .named("kube-controller-manager")
    .only_beside()
    .because("Shows whether the stock controller is running too");

pub static CONTROLLERS: &[Descriptor] = &[
    scheduler::SCHEDULER,
    garbage_collection::GARBAGE_COLLECTOR,
    storage::ATTACH_DETACH,
    volumes::BINDER,
    volumes::EXPANDER,
    volumes::CLAIM_PROTECTION,
    volumes::VOLUME_PROTECTION,
    volumes::ATTRIBUTES_CLASS_PROTECTION,
    volumes::EPHEMERAL,
    volumes::RESOURCE_CLAIM,
    ttl::NODE,
    ttl::AFTER_FINISHED,
    storage_migration::MIGRATOR,
    storage_migration::VERSION_COLLECTOR,
    replicas::REPLICA_SET,
    replicas::REPLICATION_CONTROLLER,
    replicas::DEPLOYMENT,
    sets::STATEFUL_SET,
    sets::DAEMON_SET,
    batch::JOB,
    batch::CRON_JOB,
    network::ENDPOINT_SLICE,
    network::ENDPOINTS,
    network::MIRRORING,
    network::SERVICE_CIDR,
    identity::SERVICE_ACCOUNT,
    identity::ROOT_CA,
    identity::TOKENS,
    identity::LEGACY_TOKEN_CLEANER,
    identity::CSR_APPROVER,
    identity::CSR_SIGNER,
    identity::CSR_CLEANER,
    identity::TRUST_BUNDLE_PUBLISHER,
    identity::POD_CERTIFICATE_CLEANER,
    identity::BOOTSTRAP_SIGNER,
    identity::TOKEN_CLEANER,
    nodes::LIFECYCLE,
    nodes::TAINT_EVICTION,
    nodes::DEVICE_TAINT_EVICTION,
    nodes::IPAM,
    nodes::POD_COLLECTOR,
    tenancy::NAMESPACE,
    tenancy::RESOURCE_QUOTA,
    tenancy::ROLE_AGGREGATION,
    tenancy::POLICY_STATUS,
    disruption::DISRUPTION,
    autoscaling::HORIZONTAL,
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
            let acts_as_the_process = ["scheduler", "serviceaccount-token-controller"].contains(&name);
            assert_eq!(acts_as_the_process, controller.service_account.is_none(), "{name}");
            assert!(alias.into_iter().chain([name]).all(|it| std::ptr::eq(named(it).unwrap(), controller)), "{name}");
            assert_eq!(CONTROLLERS.iter().filter(|it| it.probe == probe || it.component.0 == folder).count(), 1);
        }
    }
}
