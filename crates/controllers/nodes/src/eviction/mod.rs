//! Deletes the pods that do not tolerate a `NoExecute` taint of their node, or no longer do, as
//! `pkg/controller/tainteviction/taint_eviction.go` does.

mod countdown;
mod records;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use controller::{
    Context, Controller, Event, Index, ObjectKey, ObjectRef, Query, Queue, Requeue, Result, Store, SyncContext, Watch,
    Write,
};
use model::{Node, Parts, Pod, Text};
use serde_json::json;
use tokio::time::Instant;

use self::{
    countdown::Countdown,
    records::{Taint, Taints, Tolerations},
};
use crate::live::{self, LivePod};

const WORKERS: usize = 8;

static DELETIONS: LazyLock<metrics::Counter> = LazyLock::new(|| {
    metrics::counter("taint_eviction_controller_pod_deletions_total", "Pods that were deleted for a NoExecute taint")
});

struct TaintEviction {
    nodes: Store<Node>,
    pods: Store<Pod>,
    pods_by_node: Index<Text, Pod>,
    countdowns: HashMap<ObjectKey, Countdown>,
    /// When the node watch was last shown to have caught up.
    confirmed: Option<Instant>,
}

type Cx = SyncContext<TaintEviction>;

pub fn register_metrics() {
    LazyLock::force(&DELETIONS);
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let nodes = watches.add(Watch::new(Parts::of::<Taints>()).on_change(TaintEviction::node_changed));
        let pods = watches.add(Watch::new(Parts::of::<Tolerations>()).on_change(TaintEviction::pod_changed));
        let pods_by_node = pods.index(Pod::node);
        TaintEviction { nodes, pods, pods_by_node, countdowns: HashMap::new(), confirmed: None }
    })
}

impl Controller for TaintEviction {
    type Key = ObjectKey;

    const NAME: &'static str = "taint-eviction";
    const QUEUE: &'static str = "noexec_taint_pod";
    const COMPONENT: &'static str = "taint-eviction-controller";
    const BACKOFF: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(30)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.countdowns.clear();
        for node in self.nodes.all().iter().filter(|node| !Taints::of(node).is_empty()) {
            self.enqueue_pods(queue, node);
        }
    }

    async fn sync(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
        let Some(pod) = cx.state(|this| this.pods.get(&key.namespace, &key.name)).filter(|pod| !pod.meta.deleting)
        else {
            cx.state(|this| this.countdowns.remove(key));
            return Ok(Requeue::OnChange);
        };
        let node = cx.state(|this| this.node_of(&pod));
        let left = count_down(cx, &pod, node.as_deref().map_or(&[], Taints::of), Tolerations::cached(&pod));
        match node.zip(left) {
            Some((node, Duration::ZERO)) => evict(cx, &pod, &node).await,
            Some((_, left)) => Ok(Requeue::After(left)),
            None => Ok(Requeue::OnChange),
        }
    }
}

/// The time that the pod has left. `None` if it may stay for ever.
fn count_down(cx: &Cx, pod: &Pod, taints: &[Taint], tolerations: &Tolerations) -> Option<Duration> {
    let key = ObjectKey::from(&pod.meta);
    let earlier = cx.state(|this| this.countdowns.remove(&key)).filter(|earlier| earlier.pod == pod.meta.uid);
    let was_running = earlier.is_some();
    let mut countdown = earlier.unwrap_or_else(|| Countdown::new(pod.meta.uid.clone()));
    let left = countdown.update(taints, tolerations, Instant::now());
    if left.is_some() {
        cx.state(|this| this.countdowns.insert(key, countdown));
    } else if was_running {
        report(cx, pod, "Cancelling deletion of");
    }
    left
}

async fn evict(cx: &Cx, pod: &Arc<Pod>, node: &Arc<Node>) -> Result<Requeue> {
    // While the node watch is behind, no one here would lift a taint that is no longer due.
    if !cx.state(|this| live::is_recent(this.confirmed)) {
        cx.catch_up::<Node>(Query::of::<Node>()).await?;
        cx.state(|this| this.confirmed = Some(Instant::now()));
    }
    let Some(live) = LivePod::read(cx, pod).await?.filter(|it| !it.is_deleting) else { return Ok(Requeue::SOON) };
    let Some((node, _)) = live::node(cx, node, Parts::of::<Taints>()).await? else { return Ok(Requeue::SOON) };
    let tolerations =
        if cx.is_shadow() { Some(Tolerations::cached(pod).clone()) } else { Tolerations::of_json(&live.object) };
    if tolerations.and_then(|it| count_down(cx, pod, Taints::of(&node), &it)) != Some(Duration::ZERO) {
        return Ok(Requeue::SOON);
    }
    let message = "Taint manager: deleting due to NoExecute taint";
    let patch =
        json!({"status": {"conditions": [live.disruption_target("DeletionByTaintManager", message, cx.now())]}});
    let write = Write::patch(&**pod, patch, "evict the pod for its node's NoExecute taint");
    cx.write(write.subresource("status").at_version(live.version())).await?;
    report(cx, pod, "Marking for deletion");
    cx.write(Write::delete(&**pod, "delete the pod")).await?;
    tracing::info!(node = %node.name, "evicted the pod for a NoExecute taint");
    DELETIONS.inc();
    Ok(Requeue::OnChange)
}

fn report(cx: &Cx, pod: &Pod, what: &str) {
    let message = format!("{what} Pod {}", pod.meta);
    cx.event(Event::normal(ObjectRef::new("v1", "Pod", &pod.meta), "TaintManagerEviction", message));
}

impl TaintEviction {
    fn node_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let [before, after] = [old, new].map(|node| node.map(|node| Taints::of(node)).unwrap_or_default());
        if let Some(node) = new.or(old).filter(|_| before != after) {
            self.enqueue_pods(queue, node);
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        match (old, new) {
            (_, Some(pod)) if self.node_of(pod).is_some_and(|node| !Taints::of(&node).is_empty()) => {
                queue.add(&pod.meta)
            }
            (Some(pod), None) if self.countdowns.contains_key(&ObjectKey::from(&pod.meta)) => queue.forget(&pod.meta),
            _ => {}
        }
    }

    fn node_of(&self, pod: &Pod) -> Option<Arc<Node>> {
        self.nodes.get("", pod.node_name.as_ref()?)
    }

    fn enqueue_pods(&self, queue: &mut Queue<ObjectKey>, node: &Node) {
        self.pods_by_node.get(&node.name).iter().for_each(|pod| queue.add(&pod.meta));
    }
}
