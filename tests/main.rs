//! The binary against a real etcd and kube-apiserver. [`harness`] says how to write a scenario.

#[macro_use]
mod harness;
mod support;

mod apps;
mod attach_detach;
mod batch;
mod cli;
mod deploy;
mod election;
mod explain;
mod garbage_collector;
mod gated;
mod identity;
mod network;
mod nodes;
mod scaling;
mod scheduler;
mod serving;
mod shadow;
mod status;
mod storage;
mod storage_migration;
mod tenancy;
mod ttl;

scenarios! { in
    apps,
    attach_detach,
    batch,
    cli,
    deploy,
    election,
    explain,
    garbage_collector,
    gated,
    network,
    identity,
    nodes,
    scaling,
    scheduler,
    serving,
    shadow,
    status,
    storage,
    storage_migration,
    tenancy,
    ttl,
}

fn main() -> std::process::ExitCode {
    harness::run(scenarios())
}
