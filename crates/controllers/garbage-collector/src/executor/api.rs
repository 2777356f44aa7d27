//! Carries the core's requests to the API server.

use client::{Client, DeleteOptions, Patch, Path};
use model::{Decoded, Meta};
use serde_json::{Value, json};

use crate::{Edit, Live, Preconditions, Propagation, Reply, Request, ResourceType, Verb};

/// An error is any answer that proves nothing.
pub(super) async fn send(client: &Client, Request { target, verb }: &Request) -> client::Result<Reply> {
    let ResourceType { group, version, plural, .. } = &*target.resource;
    let collection = || Path::new(group, version, plural).namespace(&target.namespace);
    let path = collection().name(&target.name);
    let found = |Decoded::<Meta> { record, resource_version }| Reply::Found(Live { meta: record, resource_version });
    let answer = match verb {
        // A right to get every resource would include pods/exec and nodes/proxy, which a shadow must not have.
        Verb::Get if client.gate().is_shadow() => {
            client.get(&collection()).find(&target.name).await.map(|listed| listed.map_or(Reply::NotFound, found))
        }
        Verb::Get => client.get(&path).record().await.map(found),
        Verb::Patch(guard, edits) => client.patch(&path, Patch::Json, &patch(guard, edits)).record().await.map(found),
        Verb::Delete(guard, propagation) => {
            client.delete(&path, &delete_options(guard, *propagation)).discard().await.map(|()| Reply::Deleted)
        }
    };
    match answer {
        Err(error) if error.is_not_found() => Ok(Reply::NotFound),
        Err(error) if error.is_conflict() => Ok(Reply::Conflict),
        answer => answer,
    }
}

fn delete_options(guard: &Preconditions, propagation: Propagation) -> DeleteOptions {
    DeleteOptions::default().uid(&guard.uid).resource_version(&guard.resource_version).propagation(match propagation {
        Propagation::Background => client::Propagation::Background,
        Propagation::Foreground => client::Propagation::Foreground,
        Propagation::Orphan => client::Propagation::Orphan,
    })
}

/// A JSON patch suits built-in and custom resources alike, and leaves the other references exactly as they were.
fn patch(guard: &Preconditions, edits: &[Edit]) -> Value {
    // The server treats a version and UID in the patched object as preconditions. A failed `test` would be a mere 422.
    let preconditions = [
        json!({"op": "add", "path": "/metadata/resourceVersion", "value": guard.resource_version}),
        json!({"op": "add", "path": "/metadata/uid", "value": guard.uid}),
    ];
    let edits = edits.iter().map(|edit| match edit {
        Edit::RemoveOwner(at) => json!({"op": "remove", "path": format!("/metadata/ownerReferences/{at}")}),
        Edit::RemoveFinalizer(at) => json!({"op": "remove", "path": format!("/metadata/finalizers/{at}")}),
        Edit::UnblockOwner(at) => {
            json!({"op": "add", "path": format!("/metadata/ownerReferences/{at}/blockOwnerDeletion"), "value": false})
        }
    });
    preconditions.into_iter().chain(edits).collect()
}
