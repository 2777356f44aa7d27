//! Creating and deleting an owner's pods, with the events of `pkg/controller/controller_utils.go`.

use std::sync::Arc;

use controller::{Controller, ErrorKind, Event, Result, SyncContext, Write};
use futures::future::join_all;
use model::{Encoded, Name, Owner, Pod};

use crate::subject;

/// Runs `each` on batches of 1, 2, 4 and so on until one fails, so that a refusal of them all costs one request.
pub async fn in_batches<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    each: impl Fn(T) -> F,
) -> Result<()> {
    let (mut items, mut size) = (items.into_iter(), 1_usize);
    loop {
        let batch: Vec<_> = items.by_ref().take(size).map(&each).collect();
        if batch.is_empty() {
            return Ok(());
        }
        join_all(batch).await.into_iter().collect::<Result<()>>()?;
        size = size.saturating_mul(2);
    }
}

/// Creates the pods [`in_batches`]. A namespace that is being deleted refuses them, which is no failure.
pub async fn create<C: Controller>(
    cx: &SyncContext<C>,
    owner: &impl Owner,
    pods: impl IntoIterator<Item = Encoded>,
) -> Result<()> {
    match in_batches(pods, |pod| async { create_one(cx, owner, pod).await.map(drop) }).await {
        Err(error) if error.is_namespace_terminating() => Ok(()),
        outcome => outcome,
    }
}

pub async fn create_one<C: Controller>(cx: &SyncContext<C>, owner: &impl Owner, pod: Encoded) -> Result<Name> {
    let outcome = cx.write(Write::create::<Pod>(owner.meta(), pod, "create a pod")).await;
    match &outcome {
        Ok(name) => cx.event(Event::normal(subject(owner), "SuccessfulCreate", format!("Created pod: {name}"))),
        Err(error) if error.is_namespace_terminating() || error.kind() == ErrorKind::NotLeading => {}
        Err(error) => {
            cx.event(Event::warning(subject(owner), "FailedCreate", format!("Error creating: {}", error.message())));
        }
    }
    outcome
}

pub async fn delete<C: Controller>(cx: &SyncContext<C>, owner: &impl Owner, pods: &[Arc<Pod>]) -> Result<()> {
    let delete_one = async |pod: &Pod| {
        match cx.write(Write::delete(pod, "delete the pod")).await {
            Ok(name) => cx.event(Event::normal(subject(owner), "SuccessfulDelete", format!("Deleted pod: {name}"))),
            // A conflict on the UID means that this pod is gone too.
            Err(error) if error.is_not_found() || error.is_conflict() => {}
            Err(error) => {
                let message = format!("Error deleting: {}", error.message());
                cx.event(Event::warning(subject(owner), "FailedDelete", message));
                return Err(error);
            }
        }
        Ok(())
    };
    join_all(pods.iter().map(|pod| delete_one(pod))).await.into_iter().collect()
}
