//! Adopting, releasing, creating and deleting an owner's pods.
//!
//! The rules are those of `pkg/controller/controller_ref_manager.go` and `controller_utils.go`.

use std::sync::Arc;

use controller::{Controller, ErrorKind, Event, ObjectRef, Result, SyncContext, Write};
use futures::future::join_all;
use model::{Kind, Meta, OwnerRef, Pod, PodTemplate, Selector};
use serde_json::json;

/// The server refuses a longer `generateName`.
const MAX_NAME_LENGTH: usize = 253;

pub(crate) trait Owner: Kind {
    const API_VERSION: &'static str;
    const KIND: &'static str;

    fn selector(&self) -> &Selector;

    fn controller_reference(&self) -> OwnerRef {
        let Meta { name, uid, .. } = self.meta().clone();
        let (api_version, kind) = (Self::API_VERSION.into(), Self::KIND.into());
        OwnerRef { api_version, kind, name, uid, controller: true, block_owner_deletion: true }
    }

    fn event_subject(&self) -> ObjectRef {
        ObjectRef::new(Self::API_VERSION, Self::KIND, self.meta())
    }
}

pub(crate) fn is_active(pod: &Pod) -> bool {
    !pod.finished && !pod.meta.deleting
}

/// Releases the owned pods that the selector no longer matches, and adopts `orphans`, which it does. Returns the pods
/// that the owner then has, or `None` if the server's owner is gone or going and the watch has yet to say so.
pub(crate) async fn claim<C: Controller, O: Owner>(
    cx: &SyncContext<C>,
    owner: &Arc<O>,
    owned: Vec<Arc<Pod>>,
    orphans: Vec<Arc<Pod>>,
) -> Result<Option<Vec<Arc<Pod>>>> {
    let (mut pods, strays): (Vec<_>, Vec<_>) = owned.into_iter().partition(|pod| owner.selector().matches(&pod.labels));
    if owner.meta().deleting {
        return Ok(Some(pods));
    }
    let set_owner = async |pod: &Pod, reference, action| match cx
        .write(Write::patch(pod, json!({"metadata": {"ownerReferences": [reference]}}), action))
        .await
    {
        Err(error) if error.is_not_found() => Ok(false),
        outcome => outcome.map(|_| true),
    };
    let OwnerRef { api_version, kind, name, uid, .. } = owner.controller_reference();
    let release = json!({"$patch": "delete", "uid": uid.to_string()});
    let released = join_all(strays.iter().map(|pod| set_owner(pod, &release, "release the pod"))).await;
    released.into_iter().collect::<Result<Vec<_>>>()?;
    if orphans.is_empty() {
        return Ok(Some(pods));
    }

    // An owner that was deleted with the orphan policy must not take its pods back, only to have them collected.
    if cx.get_live(owner).await?.is_none_or(|live| live.record.meta().deleting) {
        return Ok(None);
    }
    let adoption = json!({
        "apiVersion": api_version, "kind": kind, "name": name, "uid": uid.to_string(),
        "controller": true, "blockOwnerDeletion": true,
    });
    let adopted = join_all(orphans.iter().map(|pod| set_owner(pod, &adoption, "adopt the pod"))).await;
    for (pod, adopted) in orphans.into_iter().zip(adopted) {
        pods.extend(adopted?.then_some(pod));
    }
    Ok(Some(pods))
}

/// Creates pods in batches of 1, 2, 4 and so on, so that a refusal of them all costs one request.
pub(crate) async fn create<C: Controller>(
    cx: &SyncContext<C>,
    owner: &impl Owner,
    template: &PodTemplate,
    count: usize,
) -> Result<()> {
    let name = &owner.meta().name;
    let prefix = if name.len() < MAX_NAME_LENGTH { format!("{name}-") } else { name.to_string() };
    let pod = template.new_pod(prefix, &owner.controller_reference());
    let create_one = async || {
        let outcome = cx.write(Write::create::<Pod>(owner.meta(), pod.clone(), "create a pod")).await;
        match &outcome {
            Ok(name) => {
                cx.event(Event::normal(owner.event_subject(), "SuccessfulCreate", format!("Created pod: {name}")))
            }
            Err(error) if error.is_namespace_terminating() || error.kind() == ErrorKind::NotLeading => {}
            Err(error) => {
                let message = format!("Error creating: {}", error.message());
                cx.event(Event::warning(owner.event_subject(), "FailedCreate", message));
            }
        }
        outcome
    };
    let (mut left, mut batch) = (count, 1);
    while left > 0 {
        match join_all((0..batch).map(|_| create_one())).await.into_iter().find_map(Result::err) {
            Some(error) if error.is_namespace_terminating() => break,
            Some(error) => return Err(error),
            None => (left, batch) = (left - batch, (2 * batch).min(left - batch)),
        }
    }
    Ok(())
}

pub(crate) async fn delete<C: Controller>(cx: &SyncContext<C>, owner: &impl Owner, pods: &[Arc<Pod>]) -> Result<()> {
    let delete_one = async |pod: &Pod| {
        match cx.write(Write::delete(pod, "delete the pod")).await {
            Ok(name) => {
                cx.event(Event::normal(owner.event_subject(), "SuccessfulDelete", format!("Deleted pod: {name}")))
            }
            // A conflict on the UID means that this pod is gone too.
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => {
                let message = format!("Error deleting: {}", error.message());
                cx.event(Event::warning(owner.event_subject(), "FailedDelete", message));
                return Err(error);
            }
        }
        Ok(())
    };
    join_all(pods.iter().map(|pod| delete_one(pod))).await.into_iter().collect()
}
