//! The controller on the simulated cluster, with taint eviction beside it.

mod blindness;
mod conditions;
mod zones;

use controller::Context;
use serde_json::Value;
use tokio::task::JoinSet;

use super::Options;
use crate::fixtures::*;

/// Both controllers run until the set is dropped.
fn start(context: &Context, flags: &str) -> JoinSet<anyhow::Result<()>> {
    let mut tasks = JoinSet::new();
    tasks.spawn(options::<Options>(flags).start(context));
    tasks.spawn(crate::eviction::start(context));
    tasks
}

fn is_unknown(node: &Value) -> bool {
    condition(node, "Ready")["status"] == "Unknown"
}

fn is_tainted(node: &Value) -> bool {
    node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["effect"] == "NoExecute")
}

/// The nodes that have ever matched, each with the second at which it came to.
fn became(rig: &Rig, matches: fn(&Value) -> bool) -> Vec<(String, u64)> {
    let history = rig.cluster.history();
    let changes = history.iter().filter(|it| it.resource == "nodes" && !it.old.as_deref().is_some_and(matches));
    let entry = |change: &simulator::Change| {
        let node = change.new.as_deref().filter(|node| matches(node))?;
        Some((node["metadata"]["name"].as_str()?.to_owned(), (change.at - history[0].at).as_secs()))
    };
    changes.filter_map(entry).collect()
}
