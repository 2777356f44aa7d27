//! Sends the planner's requests to the API server. It makes no choices.

use crate::identity::{SlotId, csi_parts};
use crate::protocol::{Failure, Found, LiveNode, Reply, Request, StatusWrite};
use crate::view::Volume;
use client::{Client, DeleteOptions, ErrorKind, Flow, Patch, Path};
use k8s_openapi::api::core::v1::AttachedVolume;
use k8s_openapi::api::storage::v1 as api;
use model::storage::VolumeAttachment;
use model::{Meta, Node, Text, Uid};
use serde_json::json;

pub(crate) async fn execute(client: Client, request: Request, flow: Flow) -> Reply {
    match request {
        Request::CreateAttachment(id, volume) => {
            let result = create(&client, &id, &volume, flow).await;
            Reply::Created(id, result)
        }
        Request::ReadAttachment(id) => {
            let found = optional(client.get(&attachment_path(&id)).record::<VolumeAttachment>().await);
            Reply::Read(id, found.map(|found| found.map(|decoded| Found::from(decoded.record))))
        }
        Request::DeleteAttachment { id, uid, .. } => {
            let delete = client.delete(&attachment_path(&id), &DeleteOptions::default().uid(uid)).flow(flow);
            Reply::Deleted(id, optional(delete.discard().await).map(drop))
        }
        Request::ReadNode(name) => {
            let result = read_node(&client, &name).await;
            Reply::NodeRead(name, result)
        }
        Request::ReadStatusWriter(name) => {
            let is_stock =
                stock_manager::manages_field(&client, &Path::of::<Node>().name(&name), "volumesAttached").await;
            Reply::StatusWriterRead(name, is_stock.map_err(failure))
        }
        Request::WriteStatus(write) => {
            let path = Path::of::<Node>().name(&write.node).subresource("status");
            let patch = client.patch(&path, Patch::Merge, &status_patch(&write)).flow(flow);
            Reply::StatusWritten(write.node, patch.discard().await.map_err(failure))
        }
    }
}

async fn create(client: &Client, id: &SlotId, volume: &Volume, flow: Flow) -> Result<Uid, Failure> {
    let mut attachment = api::VolumeAttachment::default();
    attachment.metadata.name = Some(id.attachment_name().to_string());
    attachment.spec.attacher = csi_parts(&volume.name).unwrap_or_default().0.to_owned();
    attachment.spec.node_name = id.node.to_string();
    match &volume.inline_spec {
        Some(spec) => attachment.spec.source.inline_volume_spec = Some((**spec).clone()),
        None => attachment.spec.source.persistent_volume_name = Some(volume.label.to_string()),
    }
    let created = client.create(&Path::of::<VolumeAttachment>(), &attachment).flow(flow).record::<Meta>().await;
    created.map(|created| created.record.uid).map_err(failure)
}

async fn read_node(client: &Client, name: &Text) -> Result<Option<LiveNode>, Failure> {
    let found = optional(client.get(&Path::of::<Node>().name(name)).record::<Node>().await)?;
    Ok(found.map(|found| LiveNode { view: (&found.record).into(), resource_version: found.resource_version }))
}

fn status_patch(write: &StatusWrite) -> serde_json::Value {
    let listed = write.attached.iter();
    let attached: Vec<_> = listed
        .map(|it| AttachedVolume { name: it.name.to_string(), device_path: it.device_path.to_string() })
        .collect();
    let mut patch = json!({"metadata": {"uid": write.uid}, "status": {"volumesAttached": attached}});
    if let Some(version) = &write.resource_version {
        patch["metadata"]["resourceVersion"] = version.as_str().into();
    }
    patch
}

fn attachment_path(id: &SlotId) -> Path {
    Path::of::<VolumeAttachment>().name(&id.attachment_name().to_string())
}

fn optional<T>(result: client::Result<T>) -> Result<Option<T>, Failure> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some).map_err(failure),
    }
}

fn failure(error: client::Error) -> Failure {
    let cause = error.message().to_owned();
    match error.kind() {
        ErrorKind::Conflict | ErrorKind::AlreadyExists => Failure::Conflict(cause),
        _ if error.may_have_happened() => Failure::Lost(cause),
        _ => Failure::Refused(cause),
    }
}
