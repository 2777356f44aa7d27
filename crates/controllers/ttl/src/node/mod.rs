//! Keeps each Node's `node.alpha.kubernetes.io/ttl` annotation at the value that the cluster's size calls for.
//!
//! The tiers are those of `pkg/controller/ttl/ttl_controller.go`. Where two overlap, the choice depends on history, so
//! another controller may rightly make the other one. A node that it changes is left to it, or neither would ever stop.

#[cfg(test)]
mod tests;

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc};

use controller::{
    Context, Controller, ForeignWrites, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write,
};
use model::{Name, Node, Parts};
use serde_json::json;

/// Seconds, and the node counts that they suit. The overlaps keep a count at a boundary from rewriting every node.
static TIERS: [(i64, RangeInclusive<usize>); 5] =
    [(0, 0..=100), (15, 90..=500), (30, 450..=1000), (60, 900..=2000), (300, 1800..=usize::MAX)];
/// This many nodes must hang before another waits.
const WORKERS: usize = 32;
const FOREIGN_TTL: &str = "node_ttl";

struct NodeTtl {
    nodes: Store<Node>,
    count: usize,
    seconds: i64,
    /// The nodes that someone changed from our tier to the other one that the count allows.
    conceded: HashSet<Name>,
    foreign: ForeignWrites,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let nodes = Watch::new(Parts::NONE).on_add(NodeTtl::node_added).on_update(NodeTtl::node_updated);
        let (nodes, foreign) = (watches.add(nodes.on_delete(NodeTtl::node_deleted)), watches.foreign(&[FOREIGN_TTL]));
        NodeTtl { nodes, count: 0, seconds: 0, conceded: HashSet::new(), foreign }
    })
}

impl Controller for NodeTtl {
    type Key = ObjectKey;

    const NAME: &'static str = "ttl";
    const QUEUE: &'static str = "ttlcontroller";

    /// Takes the tier that most nodes carry, among those that their count allows. A tie goes to the lower.
    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        let nodes = self.nodes.all();
        let carriers = |seconds: &i64| nodes.iter().filter(|node| node.ttl == Some(*seconds)).count();
        self.seconds = self.allowed().rev().max_by_key(carriers).unwrap_or_default();
        nodes.iter().filter(|node| node.ttl != Some(self.seconds)).for_each(|node| queue.add(&node.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let (node, seconds) = cx.state(|state| (state.nodes.get("", &key.name), state.seconds));
        if let Some(node) = node.filter(|node| cx.state(|state| state.is_outdated(node))) {
            let patch = json!({"metadata": {"annotations": {Node::TTL_ANNOTATION: seconds.to_string()}}});
            cx.write(Write::patch(&*node, patch, format!("set the node's TTL to {seconds}"))).await?;
        }
        Ok(Requeue::OnChange)
    }
}

impl NodeTtl {
    fn node_added(&mut self, queue: &mut Queue<ObjectKey>, node: &Arc<Node>) {
        self.set_count(queue, self.count + 1);
        queue.add(&node.meta);
    }

    fn node_updated(&mut self, queue: &mut Queue<ObjectKey>, old: &Arc<Node>, new: &Arc<Node>) {
        // Status updates must not hurry the backoff of a patch that keeps failing.
        if old.ttl == new.ttl || !queue.is_active() {
            return;
        }
        self.conceded.remove(&new.meta.name);
        if old.ttl == Some(self.seconds) && self.allowed().any(|seconds| Some(seconds) == new.ttl) {
            self.conceded.insert(new.meta.name.clone());
        } else if old.ttl == Some(self.seconds) {
            self.foreign.report(FOREIGN_TTL, &new.name, format_args!("setting the TTL back to {}", self.seconds));
        }
        queue.add(&new.meta);
    }

    fn node_deleted(&mut self, queue: &mut Queue<ObjectKey>, node: &Arc<Node>) {
        self.conceded.remove(&node.meta.name);
        self.set_count(queue, self.count.saturating_sub(1));
        queue.forget(&node.meta);
    }

    fn set_count(&mut self, queue: &mut Queue<ObjectKey>, count: usize) {
        let had_choice = self.allowed().count() > 1;
        self.count = count;
        if had_choice && self.allowed().count() == 1 && queue.is_active() {
            self.conceded.clear();
            self.enqueue_all(queue);
        }
    }

    fn is_outdated(&self, node: &Node) -> bool {
        node.ttl != Some(self.seconds) && !self.conceded.contains(&node.meta.name)
    }

    fn allowed(&self) -> impl DoubleEndedIterator<Item = i64> {
        TIERS.iter().filter(|(_, counts)| counts.contains(&self.count)).map(|(seconds, _)| *seconds)
    }
}
