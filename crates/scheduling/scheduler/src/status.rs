//! The status of pods that were not placed: what to write, in which order, and how.

mod queue;

use std::sync::Arc;

use client::{Client, ErrorKind, Patch};
use model::{Pod, ScheduledCondition, Text};
use serde_json::{Value, json};

pub(crate) use self::queue::StatusQueue;
use crate::pods::{self, LivePod};

const SCHEDULED: &str = "PodScheduled";

/// What a pending pod's status should say.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Update {
    pub(crate) pod: Arc<Pod>,
    /// `None` leaves the condition as it is.
    pub(crate) condition: Option<ScheduledCondition>,
    pub(crate) nominated_node: Option<Text>,
}

impl Update {
    /// Does nothing to a pod that is bound or gone. The server checks that as it applies the patch, so however late a
    /// patch arrives, it cannot call a bound pod unschedulable.
    pub(crate) async fn write(&self, client: &Client) -> client::Result<()> {
        let path = pods::path(&self.pod).subresource("status");
        let mut result = client.patch(&path, Patch::Json, &self.guessing_patch()).discard().await;
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
            let live = LivePod::read(client, &self.pod).await?;
            let Some(live) = live.filter(|live| live.spec.node_name.is_none()) else { return Ok(()) };
            result = client.patch(&path, Patch::Strategic, &self.exact_patch(&live)).discard().await;
        }
        result.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
    }

    /// Only a JSON patch can test that a pod has no node. It addresses conditions by position, so this one bets on the
    /// usual: a pending pod has no condition but ours.
    fn guessing_patch(&self) -> Vec<Value> {
        let test = |path: &str, value: Value| json!({"op": "test", "path": path, "value": value});
        let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut patch = vec![
            test("/metadata/uid", self.pod.meta.uid.to_string().into()),
            test("/spec/nodeName", Value::Null),
            set("/status/nominatedNodeName", self.nominated_node.as_deref().unwrap_or_default().into()),
        ];
        let was_refused = self.pod.pending.as_ref().is_some_and(|pending| pending.condition.is_some());
        match &self.condition {
            None => {}
            Some(condition) if was_refused => patch.extend([
                test("/status/conditions/0/type", SCHEDULED.into()),
                test("/status/conditions/0/status", "False".into()),
                set("/status/conditions/0/reason", condition.reason.as_str().into()),
                set("/status/conditions/0/message", condition.message.as_str().into()),
                set("/status/conditions/0/observedGeneration", condition.observed_generation.into()),
            ]),
            Some(condition) => patch.extend([
                test("/status/conditions", Value::Null),
                set("/status/conditions", json!([spell(condition, true)])),
            ]),
        }
        patch
    }

    fn exact_patch(&self, live: &LivePod) -> Value {
        let mut status = json!({"nominatedNodeName": self.nominated_node.as_deref()});
        if let Some(condition) = &self.condition {
            let was_refused = live.status.conditions.iter().any(|old| old.r#type == SCHEDULED && old.status == "False");
            status["conditions"] = json!([spell(condition, !was_refused)]);
        }
        json!({"metadata": {"resourceVersion": live.metadata.resource_version}, "status": status})
    }
}

fn spell(condition: &ScheduledCondition, is_transition: bool) -> Value {
    let mut spelt = json!({
        "type": SCHEDULED,
        "status": "False",
        "reason": condition.reason.as_str(),
        "message": condition.message.as_str(),
        "observedGeneration": condition.observed_generation,
    });
    if is_transition {
        spelt["lastTransitionTime"] = pods::now().into();
    }
    spelt
}
