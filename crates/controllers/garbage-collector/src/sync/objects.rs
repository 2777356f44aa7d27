//! The work on one object. Each of its owners is read live, and a write requires the version of the object that named
//! them. That is the watch's version at first, which saves a request, and one that is read live after a conflict.
//!
//! Mirrors `attemptToDeleteItem` in `pkg/controller/garbagecollector/garbagecollector.go`.

use std::pin::pin;
use std::time::Duration;

use controller::{Error, ErrorKind, Requeue, Result, Target, Write};
use model::{Decoded, Meta, Name, OwnerRef};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Cx, collector};
use crate::action::{Action, MetadataEdit, OwnerState};
use crate::catalog::Address;
use crate::collector::OwnerCheck;
use crate::graph::{ObjectId, Vertex};
use crate::shadow;

/// How often conflicts start the work again before the key backs off.
const ATTEMPTS: usize = 4;
/// A read of an owner of another kind that takes longer than this gives its worker back.
const STALLED_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn sync_object(cx: &Cx, id: &ObjectId) -> Requeue {
    for number in 0..ATTEMPTS {
        match attempt(cx, id, number == 0).await {
            Ok(requeue) => return requeue,
            Err(error) if error.is_conflict() => {}
            Err(error) if error.is_not_found() => return Requeue::OnChange,
            Err(_) => break,
        }
    }
    Requeue::WithBackoff
}

async fn attempt(cx: &Cx, id: &ObjectId, is_first: bool) -> Result<Requeue> {
    let Some(address) = collector(cx, |it| it.address_if_due(id)) else {
        tell_shadow(cx, id, None);
        return Ok(Requeue::OnChange);
    };
    let watched =
        (is_first && !cx.is_shadow()).then(|| cx.state(|state| state.builder.watched_object(&address))).flatten();
    let is_watched = watched.is_some();
    let found = match watched {
        Some(watched) => Some(watched),
        None => read(cx, id, &address).await?,
    };
    let Some(Decoded { record: object, resource_version }) = found.filter(|found| found.record.uid == id.uid) else {
        return Ok(Requeue::OnChange);
    };

    let (mut owners, mut is_unsure) = (Vec::new(), false);
    for reference in object.owners.iter() {
        let state = owner_state(cx, &address, &object, reference).await;
        is_unsure |= state.is_none();
        owners.push(state.unwrap_or(OwnerState::Unknown));
    }

    let action = collector(cx, |it| it.decide(id, &object, owners));
    tell_shadow(cx, id, action.as_ref());
    match action {
        // No event says that the reason for a write has gone.
        Some(_) if cx.is_shadow() => Ok(Requeue::SOON),
        Some(action) => {
            let written = cx.write(write(&address, &object, &action).at_version(&resource_version)).await;
            // The server applies a patch before it compares versions, so one for an old version may just not fit.
            if is_watched && written.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
                return Box::pin(attempt(cx, id, false)).await;
            }
            written.inspect_err(|error| report(cx, &address, action.verb(), error))?;
            cx.state(|state| state.reporter.wrote(&action));
            Ok(Requeue::OnChange)
        }
        None if is_unsure || collector(cx, |it| it.is_behind(id, &object)) => Ok(Requeue::WithBackoff),
        None => Ok(Requeue::OnChange),
    }
}

/// Looks for an owner that no watch shows, wherever its dependents say that it is.
pub(super) async fn sync_virtual_owner(cx: &Cx, id: &ObjectId) -> Requeue {
    let mut is_absent = true;
    for (address, places) in collector(cx, |it| it.virtual_owner_reads(id)) {
        is_absent &= match read(cx, id, &address).await {
            Ok(found) => collector(cx, |it| it.virtual_owner_was_read(id, places, found.map(|it| it.record).as_ref())),
            Err(_) => false,
        };
    }
    collector(cx, |it| it.wake_dependents_if_absent(id));
    // Until a watch shows an owner that exists, nothing else would tell of its deletion.
    if is_absent { Requeue::OnChange } else { Requeue::WithBackoff }
}

/// `None` if another attempt may learn more.
async fn owner_state(cx: &Cx, address: &Address, dependent: &Meta, reference: &OwnerRef) -> Option<OwnerState> {
    let owner = match collector(cx, |it| it.check_owner(address, dependent, reference)) {
        OwnerCheck::Known(state) => return Some(state),
        OwnerCheck::Read(owner) => owner,
    };
    let id = ObjectId::of_owner(reference);
    let reading = read(cx, &id, &owner);
    let found = if owner.resource == address.resource { reading.await } else { isolated(cx, &owner, reading).await? };
    let found = found.ok()?.map(|it| it.record);
    Some(collector(cx, |it| it.owner_was_read(dependent, reference, found.as_ref())))
        .filter(|state| *state != OwnerState::Unknown)
}

/// Keeps a hung API from using up the workers of its dependents' kinds. `None` if too many reads wait for it already.
async fn isolated<T>(cx: &Cx, owner: &Address, read: impl Future<Output = T>) -> Option<T> {
    if cx.state(|state| state.stalled_reads.get(&owner.resource).is_some_and(|reads| *reads >= state.workers)) {
        return None;
    }
    let mut read = pin!(read);
    if let Ok(answer) = timeout(STALLED_AFTER, &mut read).await {
        return Some(answer);
    }
    cx.release_worker();
    cx.state(|state| *state.stalled_reads.entry(owner.resource.clone()).or_default() += 1);
    let answer = read.await;
    cx.state(|state| {
        state.stalled_reads.entry(owner.resource.clone()).and_modify(|reads| *reads -= 1);
        state.stalled_reads.retain(|_, reads| *reads > 0);
    });
    Some(answer)
}

/// What is at the address where `id` should be. `None` only if the server says that nothing is.
async fn read(cx: &Cx, id: &ObjectId, address: &Address) -> Result<Option<Decoded<Meta>>> {
    let answer = if !cx.is_shadow() {
        cx.get(&address.path()).record().await.map(Some)
    } else if let Some(watched) = watched(cx, id, address) {
        // The server would show what the real collector has just done.
        Ok(watched.map(|record| Decoded { record, resource_version: Name::default() }))
    } else {
        // A right to get every resource would include pods/exec and nodes/proxy, which a shadow must not have.
        cx.get(&address.collection()).find(&address.name).await
    };
    match answer {
        Err(error) if error.is_not_found() => Ok(None),
        answer => answer.inspect_err(|error| report(cx, address, "read", error)),
    }
}

/// Whether the object is at the address, if the watches say.
fn watched(cx: &Cx, id: &ObjectId, address: &Address) -> Option<Option<Meta>> {
    collector(cx, |it| match it.graph.get(id).filter(|vertex| vertex.resource().is_some()).map(Vertex::meta) {
        Some(meta) => Some((meta.namespace == address.namespace && meta.name == address.name).then(|| meta.clone())),
        None => it.graph.was_seen_deleted(id).then_some(None),
    })
}

fn tell_shadow(cx: &Cx, id: &ObjectId, action: Option<&Action>) {
    cx.update(|state, queue| queue.comparison().map(|it| shadow::intend(it, &state.collector.graph, id, action)));
}

fn report(cx: &Cx, address: &Address, verb: &'static str, error: &Error) {
    cx.state(|state| {
        state.reporter.request_failed(address, verb, error);
        if error.kind() == ErrorKind::UnknownPath {
            state.builder.doubt_discovery();
        }
    });
}

fn write(address: &Address, object: &Meta, action: &Action) -> Write {
    let target = Target::any(address.resource.path(), object);
    match action {
        Action::Delete(propagation) => Write::delete(target, action.verb()).propagation(*propagation),
        // A JSON patch suits built-in and custom resources alike, and leaves the other references exactly as they were.
        Action::Patch(edits) => Write::json_patch(target, edits.iter().map(operation).collect(), action.verb()),
    }
}

fn operation(edit: &MetadataEdit) -> Value {
    match edit {
        MetadataEdit::RemoveOwner(at) => json!({"op": "remove", "path": format!("/metadata/ownerReferences/{at}")}),
        MetadataEdit::RemoveFinalizer(at) => json!({"op": "remove", "path": format!("/metadata/finalizers/{at}")}),
        MetadataEdit::UnblockOwner(at) => {
            json!({"op": "add", "path": format!("/metadata/ownerReferences/{at}/blockOwnerDeletion"), "value": false})
        }
    }
}
