//! Many selectors in one namespace, where trying each on each pod would take quadratic time.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::objects::Edit;
use testbed::{Api, paths};

use super::subject::Running;
use super::{apps, cluster};

const PODS: usize = 2;

/// Returns how many pods were made, as does the next.
pub(super) async fn services(api: &Api, running: &Running, nodes: usize) -> Result<usize> {
    let count = create(api, nodes, &apps::services("default"), apps::service).await;
    apps::until_listed(api, running, "default", count, PODS).await?;
    Ok(count * PODS)
}

pub(super) async fn budgets(api: &Api, running: &Running, nodes: usize) -> Result<usize> {
    let budgets = apps::budgets("default");
    let count = create(api, nodes, &budgets, apps::budget).await;
    cluster::until_each(api, running, &budgets, count, |budget| apps::covers(budget, PODS)).await?;
    Ok(count * PODS)
}

/// Each selector finds one pod, and is found by another. Returns how many there are.
async fn create(api: &Api, nodes: usize, collection: &str, build: fn(&str, Value) -> Value) -> usize {
    let (count, name) = (nodes / PODS, |index| format!("web-{index}"));
    // Only one label tells them apart, and it is neither the first nor the last.
    let labels = |index| json!({"app": "shop", "component": name(index), "tier": "web"});
    let add_pods = async |slot: usize| {
        let pod = |index| {
            (cluster::pod(&format!("{}-{slot}", name(index)), 10, 16).on_node(&cluster::node_name(index * PODS + slot)))
                .with(json!({"metadata": {"labels": labels(index)}}))
        };
        api.create_all(&paths::pods("default"), (0..count).map(pod)).await;
    };
    add_pods(0).await;
    api.create_all(collection, (0..count).map(|index| build(&name(index), labels(index)))).await;
    add_pods(1).await;
    count
}
