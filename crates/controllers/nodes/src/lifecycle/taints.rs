//! Keeps the taints that follow a node's conditions, and its two beta labels.

use std::{collections::BTreeMap, sync::Arc};

use controller::{Requeue, Result, Write};
use model::{Effect, Node, Parts, Text, Time};
use serde_json::{Value, json};

use super::{
    Cx, NodeLifecycle,
    health::{Health, Status},
    metrics::EVICTIONS,
};
use crate::{NOT_READY, UNREACHABLE, live};

const LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")];

/// What the zones allow for a node that is not ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NoExecute {
    Add,
    Keep,
    Remove,
}

/// A taint's key and effect.
type TaintId = (&'static str, &'static str);

#[derive(Default)]
pub(super) struct Changes {
    add: Vec<TaintId>,
    remove: Vec<TaintId>,
    labels: BTreeMap<&'static str, Text>,
}

fn has(node: &Node, key: &str, effect: Effect) -> bool {
    node.taints.iter().any(|taint| taint.key == key && taint.effect == effect)
}

pub(super) fn is_evicting(node: &Node) -> bool {
    has(node, NOT_READY, Effect::NoExecute) || has(node, UNREACHABLE, Effect::NoExecute)
}

impl Changes {
    pub(super) fn of(node: &Node, no_execute: NoExecute) -> Option<Self> {
        let (health, mut changes) = (Health::of(node)?, Self::default());
        let mut want = |taint: TaintId, effect, is_wanted| match (has(node, taint.0, effect), is_wanted) {
            (false, true) => changes.add.push(taint),
            (true, false) => changes.remove.push(taint),
            _ => {}
        };
        for (key, is_wanted) in [
            (NOT_READY, health.ready == Some(Status::False)),
            (UNREACHABLE, health.ready == Some(Status::Unknown)),
            ("node.kubernetes.io/memory-pressure", health.memory_pressure == Some(Status::True)),
            ("node.kubernetes.io/disk-pressure", health.disk_pressure == Some(Status::True)),
            ("node.kubernetes.io/pid-pressure", health.pid_pressure == Some(Status::True)),
            ("node.kubernetes.io/network-unavailable", health.network_unavailable == Some(Status::True)),
            ("node.kubernetes.io/unschedulable", node.unschedulable),
        ] {
            want((key, "NoSchedule"), Effect::NoSchedule, is_wanted);
        }
        if let Some(ready) = health.ready {
            // One of the two replaces the other without waiting for a turn.
            let evicts = no_execute == NoExecute::Add || (no_execute == NoExecute::Keep && is_evicting(node));
            want((NOT_READY, "NoExecute"), Effect::NoExecute, evicts && ready == Status::False);
            want((UNREACHABLE, "NoExecute"), Effect::NoExecute, evicts && ready == Status::Unknown);
        }
        for (stable, beta) in LABELS {
            let value = node.labels.get_str(stable).filter(|value| node.labels.get_str(beta) != Some(*value));
            changes.labels.extend(value.map(|value| (beta, value.clone())));
        }
        (!(changes.add.is_empty() && changes.remove.is_empty() && changes.labels.is_empty())).then_some(changes)
    }

    /// The list is replaced whole, so `taints` must be those of the version that the patch requires.
    fn patch(&self, mut taints: Vec<Value>, now: &Time) -> Value {
        taints.retain(|it| !self.remove.iter().any(|(key, effect)| it["key"] == *key && it["effect"] == *effect));
        taints.extend(self.add.iter().map(|(key, effect)| json!({"key": key, "effect": effect, "timeAdded": now})));
        json!({"metadata": {"labels": self.labels}, "spec": {"taints": taints}})
    }

    fn action(&self) -> String {
        let added = self.add.iter().map(|(key, effect)| format!("add taint {key}:{effect}"));
        let removed = self.remove.iter().map(|(key, effect)| format!("remove taint {key}:{effect}"));
        let labels = self.labels.keys().map(|key| format!("set label {key}"));
        Vec::from_iter(added.chain(removed).chain(labels)).join(", ")
    }
}

impl NodeLifecycle {
    pub(super) fn changes(&self, node: &Node) -> Option<Changes> {
        Changes::of(node, self.zones.allow(&node.name))
    }
}

pub(super) async fn sync(cx: &Cx, cached: &Arc<Node>) -> Result<Requeue> {
    if cx.state(|this| this.changes(cached)).is_none() {
        return Ok(Requeue::OnChange);
    }
    let live = live::node_with_taints(cx, cached, Parts::of::<Health>()).await?;
    let Some((node, version, taints)) = live else { return Ok(Requeue::SOON) };
    let Some(changes) = cx.state(|this| this.changes(&node)) else { return Ok(Requeue::SOON) };
    let patch = changes.patch(taints, &live::whole_seconds(cx.now()));
    cx.write(Write::merge_patch(&*node, patch, changes.action()).at_version(&version)).await?;
    let begins_eviction = !is_evicting(&node) && changes.add.iter().any(|(_, effect)| *effect == "NoExecute");
    if let Some(health) = Health::of(&node).filter(|_| begins_eviction) {
        tracing::info!("the node has a NoExecute taint, so its pods will be evicted");
        EVICTIONS.with([health.zone.as_str()]).inc();
    }
    Ok(Requeue::OnChange)
}
