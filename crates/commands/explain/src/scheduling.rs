//! Sets up the scheduler's engine on a snapshot.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use placement::{Config, Engine, ObjectChange, Profile};
use volumes::{StorageChange, Update};

use crate::cluster::Snapshot;
use crate::output::Warnings;

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The scheduler's KubeSchedulerConfiguration [default: kube-scheduler's defaults]
    #[arg(id = "scheduler-config", long = "config", global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Options {
    pub(crate) fn load(&self, warnings: &mut Warnings) -> Result<Config> {
        let options = scheduler::Options {
            config: self.config.clone(),
            write_config_to: None,
            pod_max_in_unschedulable_pods_duration: Config::default().max_parked,
        };
        let mut config = options.load()?.engine;
        if !std::mem::take(&mut config.extenders).is_empty() {
            warnings.add("extenders are not consulted");
        }
        Ok(config)
    }
}

/// A scheduler that has placed pods exists, even if the configuration does not know it.
pub(crate) fn adopt_other_schedulers(config: &mut Config, snapshot: &Snapshot, warnings: &mut Warnings) {
    let placed = snapshot.pods.iter().filter(|pod| pod.node_name.is_some());
    for name in placed.map(|pod| pod.scheduler_name()).collect::<BTreeSet<_>>() {
        if config.profiles.iter().all(|profile| profile.name != *name) {
            warnings.add(format!("the scheduler {name:?} is assumed to follow the default rules"));
            config.profiles.push(Profile { name: name.clone(), ..Profile::default() });
        }
    }
}

/// Times searches for devices.
pub(crate) fn clock() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub(crate) fn added<T>(record: &Arc<T>) -> ObjectChange<T> {
    ObjectChange { old: None, new: Some(record.clone()) }
}

pub(crate) fn filled_engine(config: &Config, snapshot: &Snapshot) -> Engine {
    let mut engine = engine(config, snapshot);
    snapshot.nodes.iter().for_each(|node| engine.node_changed(added(node)));
    snapshot.pods.iter().for_each(|pod| engine.pod_changed(added(pod)));
    engine
}

/// An engine that has been shown everything but the nodes and pods. Its seed is fixed, so that answers repeat.
pub(crate) fn engine(config: &Config, snapshot: &Snapshot) -> Engine {
    fn feed<T>(engine: &mut Engine, records: &[Arc<T>], apply: fn(&mut Engine, ObjectChange<T>)) {
        records.iter().for_each(|record| apply(engine, added(record)));
    }
    fn store<T>(engine: &mut Engine, records: &[Arc<T>], kind: fn(Update<T>) -> StorageChange) {
        records.iter().for_each(|record| engine.storage_changed(kind(Update::Applied(record.clone()))));
    }
    fn equip<T>(engine: &mut Engine, records: &[Arc<T>], kind: fn(Arc<T>) -> devices::DeviceChange) {
        records.iter().for_each(|record| engine.devices_changed(kind(record.clone())));
    }
    let mut built = Engine::new(Config { features: snapshot.features, ..config.clone() }, 0);
    let engine = &mut built;
    feed(engine, &snapshot.namespaces, Engine::namespace_changed);
    feed(engine, &snapshot.services, Engine::service_changed);
    feed(engine, &snapshot.replication_controllers, Engine::replication_controller_changed);
    feed(engine, &snapshot.replica_sets, Engine::replica_set_changed);
    feed(engine, &snapshot.stateful_sets, Engine::stateful_set_changed);
    feed(engine, &snapshot.budgets, Engine::budget_changed);
    store(engine, &snapshot.classes, StorageChange::Class);
    store(engine, &snapshot.drivers, StorageChange::Driver);
    store(engine, &snapshot.csi_nodes, StorageChange::CsiNode);
    store(engine, &snapshot.capacities, StorageChange::Capacity);
    store(engine, &snapshot.volumes, StorageChange::Volume);
    store(engine, &snapshot.claims, StorageChange::Claim);
    store(engine, &snapshot.attachments, StorageChange::Attachment);
    equip(engine, &snapshot.device_classes, devices::DeviceChange::Class);
    equip(engine, &snapshot.device_slices, devices::DeviceChange::Slice);
    equip(engine, &snapshot.device_taint_rules, devices::DeviceChange::Rule);
    equip(engine, &snapshot.device_claims, devices::DeviceChange::Claim);
    built
}
