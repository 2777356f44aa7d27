//! The sync of a pod: it is deleted when the first of its devices' taints falls due.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use controller::{AnyVersion, Event, ObjectKey, ObjectRef, Path, Requeue, Result, Write};
use metrics::{Counter, Histogram, counter, histogram};
use model::{Parts, Pod, Record, ResourceClaim};
use serde_json::json;

use super::{
    Cx, DeviceEviction, Key, Origin, can_be_evicted,
    records::{AllocatedDevices, Rule, Slice},
    status,
};
use crate::live::LivePod;

static DELETIONS: LazyLock<Counter> = LazyLock::new(|| {
    counter("device_taint_eviction_controller_pod_deletions_total", "Pods that were deleted for a device's taint")
});
static DELAYS: LazyLock<Histogram> = LazyLock::new(|| {
    histogram(
        "device_taint_eviction_controller_pod_deletion_duration_seconds",
        "Time from a device's taint falling due to its pod's deletion",
        [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 180.0, 240.0],
    )
});

pub fn register_metrics() {
    let _ = (&*DELETIONS, &*DELAYS);
}

pub(super) async fn sync(cx: &Cx, key: &ObjectKey) -> Result<Requeue> {
    let pod = cx.state(|this| this.pods.get(&key.namespace, &key.name)).filter(|pod| can_be_evicted(pod));
    let claims = pod.as_ref().map(|pod| cx.state(|this| this.claims_of(pod))).unwrap_or_default();
    let deadlines = cx.state(|this| Vec::from_iter(claims.iter().flat_map(|claim| this.deadlines(claim))));
    let mut rules = Vec::from_iter(deadlines.iter().filter_map(|(_, origin)| match origin {
        Origin::Rule(rule) => Some(&rule.meta),
        Origin::Slice(_) => None,
    }));
    rules.sort_by_key(|rule| &rule.uid);
    rules.dedup();
    let uid = pod.as_ref().map(|pod| &pod.meta.uid);
    let was_pending = cx.update(|this, queue| {
        let before = this.pending.remove(key);
        let names = Vec::from_iter(rules.iter().map(|rule| rule.name.clone()));
        for rule in before.iter().flat_map(|(_, rules)| rules).chain(&names) {
            queue.add_after(Key::Rule(rule.clone()), status::PERIOD);
        }
        this.pending.extend(uid.filter(|_| !deadlines.is_empty()).map(|uid| (key.clone(), (uid.clone(), names))));
        before.is_some_and(|(earlier, _)| Some(&earlier) == uid)
    });
    let Some(pod) = pod else { return Ok(Requeue::OnChange) };
    let Some((deadline, origin)) = deadlines.iter().min_by_key(|(deadline, _)| *deadline) else {
        if was_pending {
            report(cx, &pod, "Cancelling deletion");
        }
        return Ok(Requeue::OnChange);
    };
    let overdue = || cx.now().as_millisecond().saturating_sub(deadline.saturating_mul(1000));
    if let early @ ..0 = overdue() {
        return Ok(Requeue::After(Duration::from_millis(early.unsigned_abs())));
    }
    let live = LivePod::read(cx, &pod).await?.filter(|it| !it.is_deleting && !it.is_finished);
    let Some(live) = live else { return Ok(Requeue::SOON) };
    if !still_taints(cx, origin).await? || !still_hold(cx, &claims).await? {
        return Ok(Requeue::SOON);
    }
    let message = "Device Taint manager: deleting due to NoExecute taint";
    let condition = live.disruption_target("DeletionByDeviceTaintManager", message, cx.now());
    let write =
        Write::patch(&*pod, json!({"status": {"conditions": [condition]}}), "evict the pod for its device's taint");
    cx.write(write.subresource("status").at_version(live.version())).await?;
    report(cx, &pod, "Marking for deletion");
    cx.write(Write::delete(&*pod, "delete the pod")).await?;
    tracing::info!("evicted the pod for a device's NoExecute taint");
    DELETIONS.inc();
    DELAYS.observe(overdue() as f64 / 1000.0);
    cx.state(|this| rules.iter().for_each(|rule| *this.evicted.entry(rule.uid.clone()).or_default() += 1));
    Ok(Requeue::OnChange)
}

/// A watch that is behind may show a taint that has been lifted, and a pod that got the device since.
async fn still_taints(cx: &Cx, origin: &Origin) -> Result<bool> {
    match origin {
        _ if cx.is_shadow() => Ok(true),
        Origin::Slice(slice) => Ok(read(cx, Path::of::<Slice>(), &**slice).await?.is_some_and(|live| live == **slice)),
        Origin::Rule(rule) => {
            let Some(served) = cx.state(|this| this.rules.as_ref().and_then(AnyVersion::served)) else {
                return Ok(false);
            };
            Ok(read::<Rule>(cx, served.collection(), rule).await?.is_some_and(|live| live.spec == rule.spec))
        }
    }
}

/// A watch that is behind may show a device that the scheduler gave up for another before it bound the pod.
async fn still_hold(cx: &Cx, claims: &[Arc<ResourceClaim>]) -> Result<bool> {
    if cx.is_shadow() {
        return Ok(true);
    }
    for claim in claims {
        let (meta, parts) = (&claim.meta, Parts::of::<AllocatedDevices>());
        let live = cx.get_named::<ResourceClaim>(&meta.namespace, &meta.name, parts).await?;
        if live.is_none_or(|live| AllocatedDevices::of(&live.record) != AllocatedDevices::of(claim)) {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn read<R: Record>(cx: &Cx, collection: Path, cached: &R) -> Result<Option<R>> {
    match cx.get(&collection.object(cached.meta())).record().await {
        Err(error) if error.is_not_found() => Ok(None),
        live => Ok(Some(live?.record)),
    }
}

fn report(cx: &Cx, pod: &Pod, message: &str) {
    cx.event(Event::normal(ObjectRef::new("v1", "Pod", &pod.meta), "DeviceTaintManagerEviction", message));
}

impl DeviceEviction {
    fn claims_of(&self, pod: &Pod) -> Vec<Arc<ResourceClaim>> {
        let mut claims = self.claims_by_consumer.get(&pod.meta.uid);
        claims.retain(|claim| claim.meta.namespace == pod.meta.namespace);
        claims
    }
}
