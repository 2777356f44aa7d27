//! A pod's sync: it takes back a `DisruptionTarget` condition that no deletion followed, and reports overlapping budgets.

use controller::{Event, ObjectKey, ObjectRef, Requeue, Result, SyncContext, Write};
use model::Time;
use serde_json::json;

use crate::{Budgets, DisruptionTarget, time_left};

pub(crate) async fn sync(cx: &SyncContext<Budgets>, key: &ObjectKey) -> Result<Requeue> {
    let Some(pod) = cx.state(|state| state.pods.get(&key.namespace, &key.name)) else { return Ok(Requeue::OnChange) };
    let budgets = cx.state(|state| state.by_selector.selecting(&key.namespace, &pod.labels)).len();
    if budgets > 1 {
        let message = format!("Pod {key} matches {budgets} PodDisruptionBudgets, so it cannot be evicted");
        cx.event(Event::warning(ObjectRef::new("v1", "Pod", &pod.meta), "MultiplePodDisruptionBudgets", message));
    }

    let Some(target) = DisruptionTarget::of(&pod) else { return Ok(Requeue::OnChange) };
    if let Some(left) = time_left(target.since, cx.now()) {
        return Ok(Requeue::After(left));
    }
    let condition = json!({
        "type": "DisruptionTarget", "status": "False", "reason": null, "message": null,
        "lastTransitionTime": Time { seconds: cx.now().as_second() }, "observedGeneration": target.generation,
    });
    let write = Write::patch(&*pod, json!({"status": {"conditions": [condition]}}), "set DisruptionTarget to False");
    // The version keeps the condition of a pod that is being evicted just now.
    cx.write(write.subresource("status").at_version(&target.resource_version)).await?;
    Ok(Requeue::OnChange)
}
