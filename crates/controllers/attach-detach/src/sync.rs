//! The syncs of a volume on a node, and of a node's status. They make the requests that the planner decides on.

use crate::controller::AttachDetach;
use crate::identity::{VolumeOnNode, csi_parts};
use crate::key::VolumeKey;
use crate::planner::{AttachmentWrite, Clock, StatusPatch};
use crate::volume::Volume;
use controller::{Path, Requeue, Result, Write};
use k8s_openapi::api::storage::v1 as api;
use model::storage::VolumeAttachment;
use model::{Encoded, Encoding, Meta, Node, Parts, Text};
use serde_json::{Value, json};
use tokio::time::Instant;

type Cx = controller::SyncContext<AttachDetach>;

pub(crate) async fn volume(cx: &Cx, key: &VolumeKey) -> Result<Requeue> {
    if cx.is_shadow() {
        return Ok(compare(cx, key));
    }
    let (id, begun) = (&key.id, Instant::now());
    if cx.state(|this| this.state.planner.lost_write_has_expired(key, begun)) {
        let name = id.attachment_name().to_string();
        let live = cx.get_named::<VolumeAttachment>("", &name, Parts::DEFAULT).await?;
        AttachDetach::plan(cx, |planner| planner.attachment_read(id, live.map(|live| live.record), begun));
    }

    let mut clock = Clock::new(Instant::now());
    match AttachDetach::plan(cx, |planner| planner.plan_volume(key, &mut clock)) {
        Some(AttachmentWrite::Create(volume)) => {
            if let Some(head_start) = cx.state(|this| this.twin.head_start()) {
                return Ok(Requeue::After(head_start));
            }
            let Err(error) = cx.write(create(id, &volume)).await else { return Ok(Requeue::OnChange) };
            AttachDetach::plan(cx, |planner| planner.create_failed(key, &error, Instant::now()));
            Ok(Requeue::WithBackoff)
        }
        Some(AttachmentWrite::Delete(attachment)) => {
            let result = match cx.write(Write::delete(&*attachment, "delete the attachment")).await {
                Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
                _ => Ok(()),
            };
            AttachDetach::plan(cx, |planner| planner.delete_ended(key, &attachment.meta.uid, &result, Instant::now()));
            result.map(|()| Requeue::OnChange)
        }
        // The node's sync enqueues the volume if it withdraws it. If it does not, the volume asks again.
        None if cx.state(|this| this.state.planner.awaits_withdrawal(key)) => Ok(Requeue::WithBackoff),
        None => Ok(clock.wait().map_or(Requeue::OnChange, Requeue::After)),
    }
}

fn compare(cx: &Cx, key: &VolumeKey) -> Requeue {
    let mut clock = Clock::new(Instant::now());
    cx.update(|this, queue| {
        if let Some(comparison) = queue.comparison() {
            this.state.planner.compare_volume(key, comparison, &mut clock);
        }
        this.apply_effects(queue);
    });
    clock.wait().map_or(Requeue::OnChange, Requeue::After)
}

pub(crate) async fn node(cx: &Cx, name: &Text) -> Result<Requeue> {
    // The volumes that are queued come first, so that those which are ready together share a patch.
    tokio::task::yield_now().await;
    // A write of ours would erase who made the last one.
    if cx.state(|this| this.state.planner.take_overwritten(name)) {
        match controller::manages_field(cx.get(&Path::of::<Node>().name(name)), "volumesAttached").await {
            Ok(true) => cx.state(|this| this.saw_twin(format_args!("wrote the status of node {name}"))),
            Ok(false) => {}
            Err(error) => tracing::warn!(node = &**name, %error, "Cannot read who changed the node's attached volumes"),
        }
    }
    match withdraw(cx, name).await {
        Ok(true) => return Ok(Requeue::OnChange),
        Ok(false) => {}
        // The volumes ask again by themselves, and those that are to be listed need not wait for them.
        Err(error) if error.is_conflict() => {}
        Err(error) => tracing::warn!(node = &**name, %error, "Cannot withdraw volumes from the node"),
    }
    let Some(patch) = cx.state(|this| this.state.planner.plan_status(name)) else { return Ok(Requeue::OnChange) };
    if patch.added().next().is_some()
        && let Some(head_start) = cx.state(|this| this.twin.head_start())
    {
        return Ok(Requeue::After(head_start));
    }
    patch_status(cx, &patch, None).await?;
    Ok(Requeue::OnChange)
}

/// Takes the volumes that are due out of the status, if the live node lets them go. Says whether that took a patch.
async fn withdraw(cx: &Cx, name: &Text) -> Result<bool> {
    let due = cx.state(|this| this.state.planner.begin_withdrawal(name));
    if due.is_empty() {
        return Ok(false);
    }
    let live = cx.get_named::<Node>("", name, Parts::DEFAULT).await?;
    let (node, version) = live.map(|live| (live.record, live.resource_version)).unzip();
    let (leaving, patch) = cx.state(|this| this.state.planner.plan_withdrawal(name, due, node, Instant::now()));
    if let Some(patch) = &patch {
        patch_status(cx, patch, version.as_deref()).await?;
    }
    AttachDetach::plan(cx, |planner| planner.withdrawn(&leaving));
    Ok(patch.is_some())
}

async fn patch_status(cx: &Cx, patch: &StatusPatch, version: Option<&str>) -> Result<()> {
    let listed = patch.attached.iter().map(|it| json!({"name": it.name, "devicePath": it.device_path}));
    let status = Value::from_iter([("volumesAttached", Value::from_iter(listed))]);
    let write = Write::patch_status(&*patch.node, status, "update the node's attached volumes");
    cx.state(|this| this.state.planner.status_sent(patch));
    let result = cx.write(version.into_iter().fold(write, Write::at_version)).await;
    if result.as_ref().is_err_and(controller::Error::may_have_happened) {
        AttachDetach::plan(cx, |planner| planner.status_lost(patch, version.is_some(), Instant::now()));
    }
    result.map(drop)
}

fn create(id: &VolumeOnNode, volume: &Volume) -> Write {
    let mut attachment = api::VolumeAttachment::default();
    let name = attachment.metadata.name.insert(id.attachment_name().to_string());
    let meta = Meta { name: name.as_str().into(), ..Meta::default() };
    attachment.spec.attacher = csi_parts(&volume.name).unwrap_or_default().0.to_owned();
    attachment.spec.node_name = id.node.to_string();
    match &volume.inline_spec {
        Some(spec) => attachment.spec.source.inline_volume_spec = Some((**spec).clone()),
        None => attachment.spec.source.persistent_volume_name = Some(volume.label.to_string()),
    }
    // The API's own types always have a JSON form.
    let bytes = serde_json::to_vec(&attachment).unwrap_or_default();
    let object =
        Encoded { api_version: "storage.k8s.io/v1", kind: "VolumeAttachment", encoding: Encoding::Json, bytes };
    Write::create::<VolumeAttachment>(&meta, object, "create the attachment")
}
