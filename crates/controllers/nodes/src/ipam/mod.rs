//! Gives each node a range of pod addresses in each family, as `pkg/controller/nodeipam/ipam/range_allocator.go` does.
//!
//! Nodes are the only record, and their ranges cannot be changed. So a range stays reserved from before its write until
//! the watch shows the node with ranges, or gone, whatever the reply said.

mod cidr_set;
mod options;
mod pod_cidrs;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use controller::{
    Context, Controller, Event, ObjectKey, ObjectRef, Path, Queue, Requeue, Result, StockController, Store,
    SyncContext, TwinWrites, Watch, Write,
};
use ipnet::IpNet;
use model::{Node, Parts};
use serde_json::json;

pub use self::options::Options;
use self::{
    cidr_set::CidrSet,
    pod_cidrs::{PodCidrs, listed, needs_ranges, ranges},
};

const WORKERS: usize = 30;
/// Where a write by the stock twin is recorded.
pub const LEASE: &str = "sternpost-nodes";

static STOPPED: LazyLock<metrics::Gauge> = LazyLock::new(|| {
    metrics::gauge("sternpost_node_ipam_stopped", "1 while the allocator stands aside for kube-controller-manager's")
});

struct NodeIpam {
    nodes: Store<Node>,
    sets: Vec<CidrSet>,
    /// How many nodes have each range.
    holders: HashMap<IpNet, usize>,
    /// The nodes for which no range was left.
    waiting: HashSet<ObjectKey>,
    /// The nodes that someone else gave ranges to while we were at work.
    assigned_by_others: HashSet<ObjectKey>,
    twin: TwinWrites,
}

type Cx = SyncContext<NodeIpam>;

pub fn register_metrics() {
    LazyLock::force(&STOPPED);
}

impl Options {
    pub fn start(
        &self,
        context: &Context,
        lease_namespace: &str,
    ) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
        let (sets, lease_namespace) = (self.cidr_sets()?, lease_namespace.to_owned());
        Ok(controller::start(context, WORKERS, move |watches| NodeIpam {
            nodes: watches.add(Watch::new(Parts::of::<PodCidrs>()).on_change(NodeIpam::node_changed)),
            twin: watches.twin_writes(&lease_namespace, LEASE, STOPPED.clone()),
            holders: HashMap::new(),
            waiting: HashSet::new(),
            assigned_by_others: HashSet::new(),
            sets,
        }))
    }
}

impl Controller for NodeIpam {
    type Key = ObjectKey;

    const NAME: &'static str = "node-ipam";
    const QUEUE: &'static str = "cidrallocator_node";
    const COMPONENT: &'static str = "cidrAllocator";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["node-ipam-controller", "nodeipam"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(30)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        let mut nodes = self.nodes.all();
        nodes.retain(|node| needs_ranges(node) || self.fault(node).is_some());
        nodes.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        nodes.iter().for_each(|node| queue.add(&node.meta));
    }

    async fn sync(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
        let Some(node) = cx.state(|this| this.nodes.get("", &key.name)) else { return Ok(Requeue::OnChange) };
        if needs_ranges(&node) {
            return allocate(cx, &node).await;
        }
        if cx.state(|this| this.assigned_by_others.contains(key)) {
            if controller::manages_field(cx.get(&Path::of::<Node>().name(&key.name)), "podCIDRs").await? {
                cx.state(|this| this.twin.saw(format_args!("gave node {key} its podCIDRs")));
            }
            cx.state(|this| this.assigned_by_others.remove(key));
        }
        if let Some(fault) = cx.state(|this| this.fault(&node)) {
            tracing::warn!("{fault}");
            cx.event(Event::warning(ObjectRef::new("v1", "Node", &node.meta), "InvalidPodCIDR", fault));
        }
        Ok(Requeue::OnChange)
    }
}

async fn allocate(cx: &Cx, node: &Node) -> Result<Requeue> {
    let report = |reason| {
        let message = format!("Node {} status is now: {reason}", node.name);
        cx.event(Event::normal(ObjectRef::new("v1", "Node", &node.meta), reason, message));
    };
    let reserve = |set: &mut CidrSet| set.reserve(&node.meta.uid).map(|range| range.to_string());
    let Some(ranges) = cx.state(|this| this.sets.iter_mut().map(reserve).collect::<Option<Vec<_>>>()) else {
        if cx.state(|this| this.waiting.insert((&node.meta).into())) {
            tracing::warn!("no range of --cluster-cidr is left for the node");
        }
        report("CIDRNotAvailable");
        return Ok(Requeue::OnChange);
    };
    // The server refuses to change a node's ranges, which is the precondition.
    let patch = json!({"spec": {"podCIDR": ranges.first(), "podCIDRs": ranges}});
    let written = cx.write(Write::merge_patch(node, patch, "give the node its pod ranges")).await;
    written.inspect_err(|_| report("CIDRAssignmentFailed"))?;
    tracing::info!(?ranges, "gave the node its pod ranges");
    Ok(Requeue::OnChange)
}

impl NodeIpam {
    fn node_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let Some(node) = new.or(old) else { return };
        if old.map(|old| listed(old)) == new.map(|new| listed(new)) {
            return;
        }
        let (key, uid) = (ObjectKey::from(&node.meta), &node.meta.uid);
        if new.is_some_and(|new| needs_ranges(new)) {
            return queue.add(key);
        }
        let is_ours = ranges(node).any(|range| self.sets.iter().any(|set| set.is_reserved(uid, &range)));
        let mut has_freed = new.is_none();
        for set in &mut self.sets {
            old.iter().flat_map(|old| ranges(old)).for_each(|range| set.release(&range));
            new.iter().flat_map(|new| ranges(new)).for_each(|range| set.occupy(&range));
            has_freed |= set.cancel(uid);
        }
        self.count_holders(old, new);
        self.waiting.remove(&key);
        if has_freed {
            self.waiting.iter().for_each(|key| queue.add(key.clone()));
        }
        if new.is_none() {
            self.assigned_by_others.remove(&key);
            queue.forget(key);
        } else if old.is_some() && !is_ours && queue.is_active() {
            self.assigned_by_others.insert(key.clone());
            queue.add(key);
        } else if old.is_some() || self.fault(node).is_some() {
            queue.add(key);
        }
    }

    fn count_holders(&mut self, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        for range in old.iter().flat_map(|old| ranges(old)) {
            let others = self.holders.remove(&range).filter(|count| *count > 1);
            self.holders.extend(others.map(|count| (range, count - 1)));
        }
        new.iter().flat_map(|new| ranges(new)).for_each(|range| *self.holders.entry(range).or_default() += 1);
    }

    /// What is wrong with the node's ranges. Only deleting the node can mend it.
    fn fault(&self, node: &Node) -> Option<String> {
        listed(node).iter().find_map(|text| match text.parse::<IpNet>() {
            Err(_) => Some(format!("podCIDR {text:?} is not a CIDR")),
            Ok(range) if !self.sets.iter().any(|set| set.contains(&range)) => {
                Some(format!("podCIDR {range} is outside --cluster-cidr"))
            }
            Ok(range) if self.holders.get(&range).is_some_and(|count| *count > 1) => {
                Some(format!("podCIDR {range} also belongs to another node"))
            }
            Ok(_) => None,
        })
    }
}
