//! The controller on the simulated cluster.

mod newer;
mod timing;
mod usage;

use serde_json::{Value, json};
use simulator::{Cluster, Faults};
use tokio::task::JoinHandle;

use super::*;
use crate::fixtures::{self, Network, seconds};

const QUOTAS: &str = "/api/v1/namespaces/team/resourcequotas";
const PODS: &str = "/api/v1/namespaces/team/pods";

fn run(context: &Context) -> JoinHandle<anyhow::Result<()>> {
    run_as(context, Features::default())
}

fn run_as(context: &Context, features: Features) -> JoinHandle<anyhow::Result<()>> {
    let (concurrent_resource_quota_syncs, resource_quota_sync_period) = (NonZeroUsize::MIN, Duration::from_secs(300));
    tokio::spawn(QuotaOptions { concurrent_resource_quota_syncs, resource_quota_sync_period }.start(context, features))
}

fn running() -> (Cluster, Network) {
    let (cluster, network) = (fixtures::cluster(), Network::default());
    cluster.add_to_discovery("v1", "secrets", "Secret", true);
    run(&network.context(&cluster, Faults::default(), 0));
    (cluster, network)
}

fn add(cluster: &Cluster, collection: &str, name: &str, mut object: Value) {
    object["metadata"]["name"] = name.into();
    cluster.create(collection, object).unwrap();
}

fn add_quota(cluster: &Cluster, name: &str, names: &[&str], mut spec: Value) {
    spec["hard"] = names.iter().map(|name| (*name, "1P")).collect();
    add(cluster, QUOTAS, name, json!({"spec": spec}));
}

fn used(cluster: &Cluster, name: &str) -> Value {
    cluster.get(&format!("{QUOTAS}/{name}")).unwrap()["status"]["used"].take()
}

fn requesting(cpu: &str) -> Value {
    json!({"name": cpu, "resources": {"requests": {"cpu": cpu}}})
}
