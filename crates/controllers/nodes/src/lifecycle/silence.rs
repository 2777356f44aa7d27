//! Finds the nodes that are silent, and says so in their conditions and those of their pods.

use std::{sync::Arc, time::Duration};

use controller::{Event, ObjectKey, ObjectRef, Queue, Requeue, Result, Write};
use jiff::Timestamp;
use model::{Node, Parts, Time};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    Cx, Key, NodeLifecycle,
    health::{Health, Status, is_unknown},
    is_ready,
    lease::{self, NodeLease},
};
use crate::live::{self, whole_seconds};

/// A check that ends this late shows that we, or the server, stood still. The kubelets may have been shut out too.
const LONGEST_DELAY: Duration = Duration::from_secs(20);

/// One timer serves all nodes. It reads nothing unless a grace period has run out.
pub(super) async fn check(cx: &Cx) -> Result<Requeue> {
    let Some(due) = cx.state(|this| this.next_check()) else { return Ok(Requeue::OnChange) };
    let read_at = Instant::now();
    if read_at < due && !cx.state(|this| this.is_blind) {
        return Ok(Requeue::After(due - read_at));
    }
    let outcome = timeout(LONGEST_DELAY, cx.catch_up::<NodeLease>(NodeLease::query())).await;
    if !matches!(outcome, Ok(Ok(()))) {
        if !cx.state(|this| std::mem::replace(&mut this.is_blind, true)) {
            tracing::warn!("cannot read the Leases of nodes, so none is taken for silent");
        }
        return Ok(Requeue::WithBackoff);
    }
    cx.update(|this, queue| {
        if this.is_blind || due.elapsed() > LONGEST_DELAY {
            this.restart_clocks(queue);
        } else {
            this.confirm_silence(queue, read_at);
        }
        this.last_check = Some(Instant::now());
        this.schedule_check(queue);
    });
    Ok(Requeue::OnChange)
}

impl NodeLifecycle {
    fn next_check(&self) -> Option<Instant> {
        let deadline = self.clocks.first_deadline().or_else(|| self.is_blind.then(Instant::now))?;
        Some(self.last_check.map_or(deadline, |last| deadline.max(last + self.options.node_monitor_period)))
    }

    pub(super) fn schedule_check(&self, queue: &mut Queue<Key>) {
        if let Some(due) = self.next_check() {
            queue.add_after(Key::Silence, due.saturating_duration_since(Instant::now()));
        }
    }

    /// The store has every renewal from before `read_at`, though the handlers may not.
    fn confirm_silence(&mut self, queue: &mut Queue<Key>, read_at: Instant) {
        let now = Instant::now();
        for node in Vec::from_iter(self.clocks.due_by(read_at).cloned()) {
            if let Some(lease) = self.leases.get(lease::NAMESPACE, &node) {
                self.clocks.saw_lease(&node, lease.renewed, now);
            }
            if self.clocks.confirm(&node, read_at, now) {
                queue.add(Key::Node(node));
            }
        }
    }
}

/// For a node whose Lease is known to be silent. Its status is a heartbeat too.
pub(super) async fn mark_node(cx: &Cx, cached: &Arc<Node>) -> Result<Requeue> {
    let Some((node, version)) = live::node(cx, cached, Parts::of::<Health>()).await? else { return Ok(Requeue::SOON) };
    let Some(health) = Health::of(&node) else { return Ok(Requeue::SOON) };
    let is_silent = cx.state(|this| {
        this.clocks.saw_heartbeat(&node.name, health.heartbeat(), Instant::now());
        this.clocks.is_silent(&node.name)
    });
    if !is_silent || is_unknown(&node) {
        return Ok(Requeue::SOON);
    }
    let patch = json!({"status": {"conditions": unknown_conditions(&node, health, cx.now())}});
    let write = Write::patch(&*node, patch, "set the silent node's conditions to Unknown");
    cx.write(write.subresource("status").at_version(&version)).await?;
    tracing::info!("the node is silent");
    if node.ready {
        let message = format!("Node {} status is now: NodeNotReady", node.name);
        cx.event(Event::normal(ObjectRef::new("v1", "Node", &node.meta), "NodeNotReady", message));
    }
    Ok(Requeue::OnChange)
}

/// `NetworkUnavailable` is not the kubelet's, so it stays.
fn unknown_conditions(node: &Node, health: &Health, now: Timestamp) -> Vec<Value> {
    let now = whole_seconds(now);
    let condition = |(kind, status): (&str, Option<Status>)| match status {
        Some(Status::Unknown) => None,
        Some(_) => Some(json!({
            "type": kind, "status": "Unknown", "lastTransitionTime": now,
            "reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status.",
        })),
        None => Some(json!({
            "type": kind, "status": "Unknown", "lastTransitionTime": now,
            "lastHeartbeatTime": Time { seconds: node.created },
            "reason": "NodeStatusNeverUpdated", "message": "Kubelet never posted node status.",
        })),
    };
    let conditions = [
        ("Ready", health.ready),
        ("MemoryPressure", health.memory_pressure),
        ("DiskPressure", health.disk_pressure),
        ("PIDPressure", health.pid_pressure),
    ];
    conditions.into_iter().filter_map(condition).collect()
}

/// Takes a silent node's pod out of its Services.
pub(super) async fn mark_pod(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
    let found = cx.state(|this| {
        let pod = this.pods.get(&key.namespace, &key.name).filter(|pod| is_ready(pod))?;
        let node = this.nodes.get("", pod.node_name.as_ref()?).filter(|node| is_unknown(node))?;
        Some((pod, this.unknown.get(&node.name).copied().flatten(), node))
    });
    let Some((pod, confirmed, node)) = found else { return Ok(Requeue::OnChange) };
    if !live::is_recent(confirmed) {
        let read_at = Instant::now();
        if !live::node(cx, &node, Parts::of::<Health>()).await?.is_some_and(|(node, _)| is_unknown(&node)) {
            return Ok(Requeue::SOON);
        }
        cx.state(|this| this.unknown.get_mut(&node.name).map(|confirmed| *confirmed = Some(read_at)));
    }
    let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": whole_seconds(cx.now())});
    let write = Write::patch(&*pod, json!({"status": {"conditions": [condition]}}), "mark the pod as not ready");
    cx.write(write.subresource("status")).await?;
    cx.event(Event::warning(ObjectRef::new("v1", "Pod", &pod.meta), "NodeNotReady", "Node is not ready"));
    Ok(Requeue::OnChange)
}
