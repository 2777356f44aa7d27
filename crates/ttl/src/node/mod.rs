//! Keeps each Node's `node.alpha.kubernetes.io/ttl` annotation at the value that the cluster's size calls for.

mod shadowing;
mod tiers;

use std::pin::pin;

use client::{Client, Patch, Path};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use informer::{Context, Event, Subscription, WorkQueue};
use metrics::{Heartbeat, Readiness};
use model::{Node, Text};
use serde_json::json;
use shadow::ForeignWrites;

use self::tiers::Tiers;

const CONTROLLER: &str = "ttl";
const FOREIGN_TTL: &str = "node_ttl";
/// A node has one patch in flight at most, so this many nodes must hang before another waits.
const WORKERS: usize = 32;

/// This controller has no flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "ttl")]
pub struct Options {}

pub fn start(
    context: &Context,
    _: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let (own, nodes, readiness) = (context.clone(), context.subscribe(), Readiness::new(CONTROLLER));
    Ok(async move {
        if own.is_shadow() { shadowing::run(nodes, readiness).await } else { run(own, nodes, readiness).await }
    })
}

async fn run(context: Context, mut nodes: Subscription<Node>, readiness: Readiness) -> anyhow::Result<()> {
    let (mut tiers, mut queue) = (Tiers::default(), WorkQueue::named("ttlcontroller"));
    let (mut leading, mut leads, mut writes) = (pin!(context.leading()), false, FuturesUnordered::new());
    let heartbeat = Heartbeat::new(CONTROLLER);
    let foreign = ForeignWrites::new(CONTROLLER, &[FOREIGN_TTL], context.client().gate());
    loop {
        let mut due = Vec::new();
        tokio::select! {
            event = nodes.recv() => match event {
                Event::Added(node) => due = tiers.node_added(&node.name, node.ttl),
                Event::Updated { old, new } => {
                    due = tiers.node_updated(&new.name, new.ttl);
                    if let Some(seconds) = tiers.wanted(&new.name).filter(|&ttl| old.ttl == Some(ttl)) {
                        foreign.report(FOREIGN_TTL, &new.name, format_args!("setting the TTL back to {seconds}"));
                    }
                }
                Event::Deleted(node) => due = tiers.node_deleted(&node.name),
                Event::Synced => readiness.set(true),
                Event::CaughtUp(_) => due = tiers.resume(),
                Event::Failed(_) => {}
            },
            () = &mut leading, if !leads => {
                leads = true;
                nodes.catch_up(0);
            }
            name = queue.next(), if queue.held() < WORKERS => match tiers.wanted(&name) {
                Some(seconds) => writes.push(annotate(context.client(), name, seconds)),
                None => queue.succeeded(&name),
            },
            Some((name, result)) = writes.next() => match result {
                // The patch may be undone while the watch is broken, which would leave no event to show for it.
                Ok(()) => crate::recheck(&mut queue, name),
                Err(error) => crate::retry(&mut queue, &name, &error),
            },
            () = heartbeat.probed() => {}
        }
        due.into_iter().for_each(|name| queue.add(name));
    }
}

async fn annotate(client: &Client, name: Text, seconds: i64) -> (Text, client::Result<()>) {
    let patch = json!({"metadata": {"annotations": {Node::TTL_ANNOTATION: seconds.to_string()}}});
    let result = client.patch(&Path::of::<Node>().name(&name), Patch::Strategic, &patch).discard().await;
    if result.is_ok() {
        tracing::debug!(node = %name, seconds, "set the TTL");
    }
    (name, result)
}
