//! The sync of a claim: it loses the reservations of pods that are done, and with the last its devices.

use std::sync::Arc;

use controller::{Requeue, Result, Write};
use model::{Parts, Pod, ResourceClaim, Uid};
use serde_json::Value;

use super::{Cx, is_done};
use crate::object::{Object, items, remove, set_finalizer, update_status};

/// The scheduler adds it before it allocates. Without it, the allocation is someone else's to undo.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(PartialEq)]
enum PodState {
    MayRun,
    /// It may run, but only the server has it.
    Unseen,
    Done,
}

pub(super) async fn sync(cx: &Cx, mut claim: Arc<ResourceClaim>) -> Result<Requeue> {
    let (mut done, mut requeue) = (Vec::new(), Requeue::OnChange);
    for consumer in claim.consumers.iter().filter(|consumer| consumer.is_pod) {
        match pod_state(cx, &claim, &consumer.name, &consumer.uid).await? {
            PodState::MayRun => {}
            PodState::Unseen => requeue = Requeue::SOON,
            PodState::Done => done.push(consumer.uid.to_string()),
        }
    }
    let is_unused = done.len() == claim.consumers.len();
    let is_freed = is_unused && claim.meta.has_finalizer(FINALIZER) && (!done.is_empty() || claim.meta.deleting);
    if !done.is_empty() || (is_freed && claim.is_allocated) {
        let action = if is_freed { "deallocate the claim" } else { "drop the reservations of pods that are done" };
        let updated = update_status(cx, &*claim, action.into(), |status| {
            let kept = items(&status["reservedFor"]).filter(|it| !done.iter().any(|uid| it["uid"] == *uid));
            status["reservedFor"] = Value::from_iter(kept.cloned());
            // In the same write, or a scheduler could reserve the claim in between and lose its devices.
            if is_freed {
                remove(status, "allocation");
                remove(status, "devices");
            }
        });
        claim = Arc::new(updated.await?);
    }
    if is_freed {
        claim = Arc::new(set_finalizer(cx, &*claim, FINALIZER, false).await?);
    }
    // The claim of a pod that has been deleted is left to the garbage collector.
    if let Some(owner) = claim.owner().filter(|_| is_unused && !claim.meta.deleting)
        && cx.state(|state| state.pods.get(&claim.meta.namespace, &owner.name)).is_some()
        && pod_state(cx, &claim, &owner.name, &owner.uid).await? == PodState::Done
    {
        let delete = Write::delete(&*claim, "delete the claim of a pod that is done");
        cx.write(delete.at_version(claim.resource_version())).await?;
    }
    Ok(requeue)
}

async fn pod_state(cx: &Cx, claim: &ResourceClaim, name: &str, uid: &Uid) -> Result<PodState> {
    let namespace = &claim.meta.namespace;
    if let Some(pod) = cx.state(|state| state.pods.get(namespace, name)).filter(|pod| pod.meta.uid == *uid) {
        return Ok(if is_done(&pod) { PodState::Done } else { PodState::MayRun });
    }
    // The watch of pods may be behind that of claims, and may still have an earlier pod of this name.
    let live = cx.get_named::<Pod>(namespace, name, Parts::NONE).await?;
    let may_run = live.is_some_and(|live| live.record.meta.uid == *uid && !is_done(&live.record));
    Ok(if may_run { PodState::Unseen } else { PodState::Done })
}
