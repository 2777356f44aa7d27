//! Marks silent nodes and their pods, and taints nodes by their conditions, as
//! `pkg/controller/nodelifecycle/node_lifecycle_controller.go` does.
//!
//! | Key | Work |
//! |---|---|
//! | `Silence` | When a grace period runs out, proves that the Lease watch has missed nothing |
//! | `Zones` | Judges the zones, and gives unready nodes their turns for a `NoExecute` taint |
//! | `Node` | Writes a node's conditions, taints and labels |
//! | `Pod` | Marks a silent node's pod as not ready |

mod clocks;
mod health;
mod lease;
mod metrics;
mod options;
mod silence;
mod taints;
#[cfg(test)]
mod tests;
mod zones;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use controller::{
    Context, Controller, Event, Flow, Index, ObjectKey, ObjectRef, Queue, Requeue, Result, StockController, Store,
    SyncContext, Watch,
};
use model::{Node, Parts, Pod, Text};
use tokio::time::Instant;

use self::{
    clocks::Clocks,
    health::{Health, is_unknown},
    lease::NodeLease,
    zones::Zones,
};
pub use self::{metrics::register_metrics, options::Options};

/// For nodes, and as many again for pods.
const WORKERS: usize = 8;
/// A kubelet that is back may report its pods before its node, which it does every 10 s.
const NODE_STATUS_WAIT: Duration = Duration::from_secs(15);

struct NodeLifecycle {
    options: Options,
    nodes: Store<Node>,
    leases: Store<NodeLease>,
    pods: Store<Pod>,
    pods_by_node: Index<Text, Pod>,
    clocks: Clocks,
    zones: Zones,
    last_check: Option<Instant>,
    /// The last check could not read the Leases.
    is_blind: bool,
    /// The nodes whose `Ready` is `Unknown`, and when the server last confirmed that.
    unknown: HashMap<Text, Option<Instant>>,
    /// Those that handlers have left for a sync to record.
    events: Vec<Event>,
}

type Cx = SyncContext<NodeLifecycle>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Silence,
    Zones,
    Node(Text),
    Pod(ObjectKey),
}

impl controller::Key for Key {
    fn flow(&self) -> Flow {
        match self {
            Self::Pod(pod) => pod.flow(),
            _ => Flow::of(()),
        }
    }

    fn pool(&self) -> Flow {
        Flow::of(std::mem::discriminant(self))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence => f.write_str("silence"),
            Self::Zones => f.write_str("zones"),
            Self::Node(name) => write!(f, "node {name}"),
            Self::Pod(pod) => write!(f, "pod {pod}"),
        }
    }
}

impl Options {
    pub fn start(self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, WORKERS, move |watches| {
            let nodes = watches.add(Watch::new(Parts::of::<Health>()).on_change(NodeLifecycle::node_changed));
            let leases =
                watches.add(Watch::of(NodeLease::query(), Parts::NONE).on_change(NodeLifecycle::lease_changed));
            let pods = watches.add(Watch::new(Parts::WORKLOAD).only(is_ready).on_change(NodeLifecycle::pod_changed));
            NodeLifecycle {
                clocks: Clocks::new(&self),
                zones: Zones::new(&nodes),
                pods_by_node: pods.index(Pod::node),
                last_check: None,
                is_blind: false,
                unknown: HashMap::new(),
                events: Vec::new(),
                options: self,
                nodes,
                leases,
                pods,
            }
        })
    }
}

impl Controller for NodeLifecycle {
    type Key = Key;

    const NAME: &'static str = "node-lifecycle";
    const QUEUE: &'static str = "node_lifecycle_controller";
    const COMPONENT: &'static str = "node-controller";
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["node-lifecycle-controller", "nodelifecycle"],
        on_by_default: true,
        event_source: Self::COMPONENT,
    });
    const BACKOFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(10)];

    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        self.restart_clocks(queue);
        self.enqueue_outdated_nodes(queue);
        self.unknown.keys().for_each(|node| self.enqueue_ready_pods(queue, node));
    }

    async fn sync(cx: &Cx, key: &Key) -> Result<Requeue> {
        match key {
            Key::Silence => silence::check(cx).await,
            Key::Zones => zones::sync(cx).await,
            Key::Pod(pod) => silence::mark_pod(cx, pod).await,
            Key::Node(name) => match cx.state(|this| (this.nodes.get("", name), this.clocks.is_silent(name))) {
                (Some(node), true) => silence::mark_node(cx, &node).await,
                (Some(node), false) => taints::sync(cx, &node).await,
                (None, _) => Ok(Requeue::OnChange),
            },
        }
    }
}

fn is_ready(pod: &Pod) -> bool {
    pod.lifecycle().ready_since.is_some()
}

impl NodeLifecycle {
    fn lease_changed(&mut self, _: &mut Queue<Key>, _: Option<&Arc<NodeLease>>, new: Option<&Arc<NodeLease>>) {
        if let Some(lease) = new {
            self.clocks.saw_lease(&lease.meta.name, lease.renewed, Instant::now());
        }
    }

    fn node_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let Some(node) = new.or(old) else { return };
        let [before, after] = [old, new].map(|node| Some(Health::of(node?)?.heartbeat()));
        if before.map(|(ready, _)| ready) != after.map(|(ready, _)| ready) {
            self.readiness_changed(queue, &node.name, new);
        } else if let Some(heartbeat) = after.filter(|_| before != after) {
            self.clocks.saw_heartbeat(&node.name, heartbeat, Instant::now());
        }
        let [before, after] = [old, new].map(|node| node.map(|node| zones::groups(node)).unwrap_or_default());
        if before != after {
            self.zones.regrouped(&node.name, after);
            queue.add(Key::Zones);
        }
        if new.is_none() {
            queue.forget(Key::Node(node.name.clone()));
            self.announce(queue, node, "RemovingNode", format_args!("Removing Node {} from Controller", node.name));
        } else if old.is_some() || self.changes(node).is_some() {
            queue.add(Key::Node(node.name.clone()));
        }
        if old.is_none() {
            self.announce(queue, node, "RegisteredNode", format_args!("Registered Node {} in Controller", node.name));
        }
    }

    fn readiness_changed(&mut self, queue: &mut Queue<Key>, name: &Text, node: Option<&Arc<Node>>) {
        self.clocks.stop(name);
        if self.unknown.remove(name).is_some() {
            // What was due for them no longer is.
            self.enqueue_ready_pods(queue, name);
        }
        let Some(node) = node else { return };
        if is_unknown(node) {
            self.unknown.insert(name.clone(), None);
            self.enqueue_ready_pods(queue, name);
        } else if let Some(health) = Health::of(node) {
            let renewed = self.leases.get(lease::NAMESPACE, name).and_then(|lease| lease.renewed);
            self.clocks.start(name, health.heartbeat(), renewed, Instant::now());
            self.schedule_check(queue);
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<Key>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let is_due =
            |pod: &&Arc<Pod>| is_ready(pod) && pod.node_name.as_ref().is_some_and(|it| self.unknown.contains_key(it));
        if let Some(pod) = new.filter(is_due) {
            queue.add_after(Key::Pod((&pod.meta).into()), NODE_STATUS_WAIT);
        } else if let Some(pod) = old.filter(is_due) {
            queue.forget(Key::Pod((&pod.meta).into()));
        }
    }

    fn announce(&mut self, queue: &Queue<Key>, node: &Node, reason: &'static str, what: fmt::Arguments<'_>) {
        if queue.is_active() {
            let message = format!("Node {} event: {what}", node.name);
            self.events.push(Event::normal(ObjectRef::new("v1", "Node", &node.meta), reason, message));
        }
    }

    /// Gives every node a whole grace period, after a time in which none may have been able to reach us.
    fn restart_clocks(&mut self, queue: &mut Queue<Key>) {
        let now = Instant::now();
        self.is_blind = false;
        self.clocks.restart_all(now);
        self.zones.hold_until(now + self.options.node_monitor_grace_period);
        self.schedule_check(queue);
        queue.add(Key::Zones);
    }

    fn enqueue_outdated_nodes(&self, queue: &mut Queue<Key>) {
        for node in self.nodes.all().iter().filter(|node| self.changes(node).is_some()) {
            queue.add(Key::Node(node.name.clone()));
        }
    }

    fn enqueue_ready_pods(&self, queue: &mut Queue<Key>, node: &Text) {
        for pod in self.pods_by_node.get(node).iter().filter(|pod| is_ready(pod)) {
            queue.add(Key::Pod((&pod.meta).into()));
        }
    }
}
