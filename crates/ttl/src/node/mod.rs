//! Keeps each Node's `node.alpha.kubernetes.io/ttl` annotation at the value that the cluster's size calls for.

mod tiers;

use std::pin::pin;

use client::{Client, Patch, Path};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use informer::{Context, Event, Subscription, WorkQueue};
use model::{Node, Text};
use serde_json::json;

use self::tiers::Tiers;

const WORKERS: usize = 5;

/// This controller has no flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "ttl")]
pub struct Options {}

pub fn start(
    context: &Context,
    _: &Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    Ok(run(context.clone(), context.subscribe()))
}

async fn run(context: Context, mut nodes: Subscription<Node>) -> anyhow::Result<()> {
    let (mut tiers, mut queue, mut writes) = (Tiers::default(), WorkQueue::new(), FuturesUnordered::new());
    let (mut leading, mut synced, mut resumed) = (pin!(context.leading()), false, false);
    loop {
        let mut due = Vec::new();
        tokio::select! {
            event = nodes.recv() => match event {
                Event::Added(node) => due = tiers.node_added(&node.name, node.ttl),
                Event::Updated { new, .. } => due = tiers.node_updated(&new.name, new.ttl),
                Event::Deleted(node) => due = tiers.node_deleted(&node.name),
                Event::Synced => synced = true,
                Event::CaughtUp(_) | Event::Failed(_) => {}
            },
            () = &mut leading, if synced && !resumed => (resumed, due) = (true, tiers.resume()),
            name = queue.next(), if queue.held() < WORKERS => match tiers.wanted(&name) {
                Some(seconds) => writes.push(annotate(context.client(), name, seconds)),
                None => queue.succeeded(&name),
            },
            Some((name, result)) = writes.next() => match result {
                // The patch may be undone while the watch is broken, which would leave no event to show for it.
                Ok(()) => crate::recheck(&mut queue, name),
                Err(error) => crate::retry(&mut queue, &name, &error),
            },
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
