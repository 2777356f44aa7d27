//! Deletes the pods that no kubelet will, as `pkg/controller/podgc/gc_controller.go` does.
//!
//! It does not wait for their containers to stop, so a StatefulSet may start a second copy at once.

mod finished;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use controller::{Context, Controller, Index, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::{Node, Parts, Pod, Text, Uid};
use serde_json::json;
use tokio::time::Instant;

use self::finished::{Finished, FinishedPods, Place, is_collected};
use crate::live::{self, LivePod};

const WORKERS: usize = 16;
/// How long a pod's node has to register, or to register again.
const QUARANTINE: Duration = Duration::from_secs(40);
/// Most pods that are being deleted end just before they go. They must not push older ones over the threshold.
const EXCESS_WAIT: Duration = Duration::from_secs(5);

static DELETIONS: LazyLock<metrics::Counters<1>> = LazyLock::new(|| {
    metrics::counters("pod_gc_collector_force_delete_pods_total", "Pods that were deleted without grace", ["reason"])
});

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How many pods that have ended are kept. Zero or less keeps them all
    #[arg(long, value_name = "N", default_value = "12500", allow_negative_numbers = true)]
    pub terminated_pod_gc_threshold: i32,
}

struct PodCollector {
    nodes: Store<Node>,
    pods: Store<Pod>,
    pods_by_node: Index<Text, Pod>,
    finished: FinishedPods,
    orphaned_since: HashMap<Uid, Instant>,
}

type Cx = SyncContext<PodCollector>;

enum Reason {
    Terminated,
    /// It is terminating, and was never bound.
    Unscheduled,
    /// It is terminating, and an operator has said that its node is shut down.
    OutOfService(Arc<Node>),
    Orphaned(Text),
}

impl Reason {
    fn label(&self) -> &'static str {
        match self {
            Self::Terminated => "terminated",
            Self::Unscheduled => "unscheduled",
            Self::OutOfService(_) => "out-of-service",
            Self::Orphaned(_) => "orphaned",
        }
    }
}

pub fn register_metrics() {
    LazyLock::force(&DELETIONS);
}

impl Options {
    pub fn start(self, context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
        controller::start(context, WORKERS, move |watches| {
            let nodes = watches.add(Watch::new(Parts::NONE).on_change(PodCollector::node_changed));
            let pods = watches.add(Watch::new(Parts::of::<Finished>()).on_change(PodCollector::pod_changed));
            let pods_by_node = pods.index(Pod::node);
            let finished = FinishedPods::new(self.terminated_pod_gc_threshold);
            PodCollector { nodes, pods, pods_by_node, finished, orphaned_since: HashMap::new() }
        })
    }
}

impl Controller for PodCollector {
    type Key = ObjectKey;

    const NAME: &'static str = "pod-garbage-collector";
    const QUEUE: &'static str = "orphaned_pods_nodes";
    const BACKOFF: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(20)];

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.orphaned_since.clear();
        self.pods.all().iter().filter(|pod| self.reason(pod).is_some()).for_each(|pod| queue.add(&pod.meta));
    }

    async fn sync(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
        let Some(pod) = cx.state(|this| this.pods.get(&key.namespace, &key.name)) else { return Ok(Requeue::OnChange) };
        let Some(reason) = cx.state(|this| this.reason(&pod)) else { return Ok(Requeue::OnChange) };
        let wait = match &reason {
            Reason::Terminated | Reason::Unscheduled => None,
            Reason::Orphaned(node) => quarantine(cx, &pod, node).await?,
            Reason::OutOfService(node) => {
                let live = live::node(cx, node, Parts::NONE).await?;
                live.is_none_or(|(node, _)| !is_out_of_service(&node)).then_some(Requeue::SOON)
            }
        };
        match wait {
            Some(wait) => Ok(wait),
            None => collect(cx, &pod, &reason).await,
        }
    }
}

fn is_out_of_service(node: &Node) -> bool {
    !node.ready && node.has_taint("node.kubernetes.io/out-of-service")
}

/// `None` once the node has been missing for long enough, and the server agrees.
async fn quarantine(cx: &Cx, pod: &Pod, node: &str) -> Result<Option<Requeue>> {
    let since = cx.state(|this| *this.orphaned_since.entry(pod.meta.uid.clone()).or_insert_with(Instant::now));
    if since.elapsed() < QUARANTINE {
        return Ok(Some(Requeue::After(QUARANTINE.saturating_sub(since.elapsed()))));
    }
    if cx.get_named::<Node>("", node, Parts::NONE).await?.is_none() {
        return Ok(None);
    }
    cx.state(|this| this.orphaned_since.remove(&pod.meta.uid));
    Ok(Some(Requeue::SOON))
}

async fn collect(cx: &Cx, pod: &Pod, reason: &Reason) -> Result<Requeue> {
    let action = format!("delete the {} pod without grace", reason.label());
    // A Job waits for its pod to end. One that has just succeeded must not be counted as failed.
    if !pod.finished {
        let Some(live) = LivePod::read(cx, pod).await? else { return Ok(Requeue::OnChange) };
        let mut status = json!({"phase": "Failed", "observedGeneration": live.generation()});
        if let Reason::Orphaned(_) = reason {
            let condition = live.disruption_target("DeletionByPodGC", "PodGC: node no longer exists", cx.now());
            status["conditions"] = json!([condition]);
        }
        if !live.is_finished {
            let write = Write::patch(pod, json!({"status": status}), format!("fail and {action}"));
            cx.write(write.subresource("status").at_version(live.version())).await?;
        }
    }
    cx.write(Write::delete(pod, action).grace_period(0)).await?;
    tracing::info!(reason = reason.label(), "deleted the pod without grace");
    DELETIONS.with([reason.label()]).inc();
    Ok(Requeue::OnChange)
}

impl PodCollector {
    fn reason(&self, pod: &Pod) -> Option<Reason> {
        if is_collected(pod) {
            return None;
        } else if self.finished.is_excess(pod) {
            return Some(Reason::Terminated);
        }
        let Some(name) = &pod.node_name else { return pod.meta.deleting.then_some(Reason::Unscheduled) };
        match self.nodes.get("", name) {
            Some(node) => (pod.meta.deleting && is_out_of_service(&node)).then_some(Reason::OutOfService(node)),
            None => Some(Reason::Orphaned(name.clone())),
        }
    }

    fn node_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Node>>, new: Option<&Arc<Node>>) {
        let [before, after] = [old, new].map(|node| node.map(|node| is_out_of_service(node)));
        let Some(node) = new.or(old).filter(|_| before != after) else { return };
        for pod in self.pods_by_node.get(&node.name) {
            let was_orphaned = self.orphaned_since.remove(&pod.meta.uid).is_some();
            if was_orphaned || pod.meta.deleting || new.is_none() {
                queue.add(&pod.meta);
            }
        }
    }

    fn pod_changed(&mut self, queue: &mut Queue<ObjectKey>, old: Option<&Arc<Pod>>, new: Option<&Arc<Pod>>) {
        let was_due = old.is_some_and(|pod| self.reason(pod).is_some());
        let [before, after] = [old, new].map(|pod| Place::of(pod?));
        if before != after {
            if let Some(spared) = before.and_then(|place| self.finished.remove(&place)) {
                queue.add(spared);
            }
            if let Some(excess) = after.and_then(|place| self.finished.insert(place)) {
                queue.add_after(excess, EXCESS_WAIT);
            }
        }
        let Some(pod) = new.or(old) else { return };
        if new.is_none() {
            self.orphaned_since.remove(&pod.meta.uid);
        }
        if was_due || (new.is_some() && self.reason(pod).is_some()) {
            queue.add(&pod.meta);
        }
    }
}
