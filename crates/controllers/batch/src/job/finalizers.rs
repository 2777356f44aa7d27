//! Takes the tracking finalizer off pods: those that are counted, those that must not be, and those that nobody will.

use std::sync::Arc;

use controller::{ObjectKey, Result, SyncContext, Write};
use futures::future::join_all;
use model::{Job, Owner, Parts, Pod, Uid};
use ownership::pods;
use serde_json::json;

use super::{BURST, JobKey, Jobs};

const RELEASE: &str = "remove the Job's finalizer from the pod";

/// `None` unless the pod has the finalizer. One that another kind controls is that controller's concern.
pub(super) fn responsible_key(pod: &Pod) -> Option<JobKey> {
    if !pod.is_tracked_by_job() {
        return None;
    }
    let Some(owner) = pod.meta.controller() else { return Some(JobKey::Orphan((&pod.meta).into())) };
    let is_job = owner.kind == Job::KIND && owner.api_version == Job::API_VERSION;
    is_job.then(|| JobKey::Job(ObjectKey { namespace: pod.meta.namespace.clone(), name: owner.name.clone() }))
}

/// Releases the key's pods that have no Job, or one that has finished. A pod may first be seen only then.
pub(super) async fn release_abandoned(cx: &SyncContext<Jobs>, key: &JobKey, job: Option<&Job>) -> Result<()> {
    fn owner(pod: &Pod) -> Option<&Uid> {
        pod.meta.controller().map(|owner| &owner.uid)
    }
    let is_owned = |pod: &Pod, job: &Job| owner(pod) == Some(&job.meta.uid);
    let is_kept = |pod: &Pod, job: &Job| is_owned(pod, job) && (job.finish.is_none() || job.is_managed_elsewhere);
    let mut pods = cx.state(|state| state.tracked.get(key));
    pods.retain(|pod| job.is_none_or(|job| !is_kept(pod, job)));
    pods.truncate(BURST);
    // A Job that the watch has not shown may be a new one.
    if let JobKey::Job(name) = key
        && pods.iter().any(|pod| job.is_none_or(|job| !is_owned(pod, job)))
        && let Some(live) = cx.get_named::<Job>(&name.namespace, &name.name, Parts::NONE).await?
    {
        pods.retain(|pod| !is_kept(pod, &live.record));
    }
    release(cx, &pods).await
}

pub(super) async fn release(cx: &SyncContext<Jobs>, pods: &[Arc<Pod>]) -> Result<()> {
    let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [Job::TRACKING_FINALIZER]}});
    let writes = pods.iter().map(|pod| Write::patch(&**pod, patch.clone(), RELEASE));
    join_all(writes.map(|write| write_unless_gone(cx, write))).await.into_iter().collect()
}

/// The finalizer comes off first, or the pod would count as a failure. The server refuses that if the pod has ended
/// since the watch showed it, so its result is not lost.
pub(super) async fn release_and_delete(cx: &SyncContext<Jobs>, job: &Job, pod: &Arc<Pod>) -> Result<()> {
    if let Some(position) = pod.meta.finalizers.iter().position(|it| *it == Job::TRACKING_FINALIZER) {
        let (path, phase) = (format!("/metadata/finalizers/{position}"), pod.job().phase.as_str());
        let operations = vec![
            json!({"op": "test", "path": "/status/phase", "value": (!phase.is_empty()).then_some(phase)}),
            json!({"op": "test", "path": path, "value": Job::TRACKING_FINALIZER}),
            json!({"op": "remove", "path": path}),
        ];
        write_unless_gone(cx, Write::json_patch(&**pod, operations, RELEASE)).await?;
    }
    pods::delete(cx, job, std::slice::from_ref(pod)).await
}

async fn write_unless_gone(cx: &SyncContext<Jobs>, write: Write) -> Result<()> {
    match cx.write(write).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
