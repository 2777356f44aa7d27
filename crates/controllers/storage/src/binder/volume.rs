//! The sync of a volume. Only drivers erase or delete volumes, and `Released` is what tells them to.

use controller::{Event, Requeue, Result};
use model::{
    Encoding, Extension, Parts,
    storage::{Claim, PersistentVolume, VolumeSource},
};
use serde_json::json;

use super::{Cx, Key, migration};
use crate::{
    details::{self, BOUND_BY_CONTROLLER, MIGRATED_TO, Phase, VolumeDetails},
    object::{Object, annotate, remove, update, update_status},
};

pub(super) async fn sync(cx: &Cx, volume: &PersistentVolume) -> Result<Requeue> {
    let Some(details) = details::of_volume(volume) else { return Ok(Requeue::OnChange) };
    if correct_migration(cx, volume, details).await? {
        return Ok(Requeue::OnChange);
    }
    let Some(owner) = volume.claim.as_ref().filter(|claim| !claim.uid.is_empty()) else {
        return set_phase(cx, volume, Phase::Available, "").await.map(|()| Requeue::OnChange);
    };
    let claim = cx.state(|state| state.claims.get(&owner.namespace, &owner.name));
    let Some(claim) = claim.filter(|claim| claim.meta.uid == owner.uid) else {
        // The watch of claims may be behind that of volumes.
        if !is_released(details)
            && let Some(live) = cx.get_named::<Claim>(&owner.namespace, &owner.name, Parts::NONE).await?
            && live.record.meta.uid == owner.uid
        {
            return Ok(Requeue::SOON);
        }
        return release(cx, volume, details).await;
    };
    // A claim's `volumeName` never changes once it is set, so the cache cannot be wrong about it.
    match &claim.volume_name {
        None if claim.block != volume.block => report_mode_mismatch(cx, volume, &claim),
        None => {}
        Some(name) if *name == volume.name => set_phase(cx, volume, Phase::Bound, "").await?,
        Some(_) if details.provisioned_by.is_some() && details.reclaim_policy == "Delete" => {
            return release(cx, volume, details).await;
        }
        Some(_) => unbind(cx, volume, details).await?,
    }
    Ok(Requeue::OnChange)
}

pub(super) async fn set_phase(cx: &Cx, volume: &PersistentVolume, phase: Phase, message: &str) -> Result<()> {
    if details::phase(volume) != Some(phase) {
        let marked = update_status(cx, volume, format!("mark the volume {phase:?}"), |status| {
            status["phase"] = format!("{phase:?}").into();
            status["message"] = message.into();
        });
        marked.await?;
    }
    Ok(())
}

fn is_released(details: &VolumeDetails) -> bool {
    matches!(details.phase, Phase::Released | Phase::Failed)
}

/// Returns whether it wrote.
async fn correct_migration(cx: &Cx, volume: &PersistentVolume, details: &VolumeDetails) -> Result<bool> {
    let driver = migration::corrected_driver(details.provisioned_by.as_ref(), details.migrated_to.as_ref());
    let finalizers = migration::corrected_finalizers(details, &volume.meta.finalizers)
        // The server refuses a new finalizer on an object that is being deleted.
        .filter(|wanted| !volume.meta.deleting || wanted.iter().all(|it| volume.meta.has_finalizer(it)));
    if driver.is_none() && finalizers.is_none() {
        return Ok(false);
    }
    let corrected = update(cx, volume, format!("correct {MIGRATED_TO} and the deletion finalizers"), |object| {
        if let Some(driver) = driver {
            annotate(object, MIGRATED_TO, driver);
        }
        if let Some(finalizers) = finalizers {
            object["metadata"]["finalizers"] = json!(finalizers);
        }
    });
    corrected.await.map(|_| true)
}

async fn release(cx: &Cx, volume: &PersistentVolume, details: &VolumeDetails) -> Result<Requeue> {
    if !is_released(details) {
        set_phase(cx, volume, Phase::Released, "").await?;
    } else if let (Phase::Released, Some((reason, message))) = (details.phase, reclaim_failure(volume, details)) {
        set_phase(cx, volume, Phase::Failed, &message).await?;
        cx.event(Event::warning(volume.reference(), reason, message));
    }
    Ok(Requeue::OnChange)
}

/// The event's reason and message, if no one will carry out the reclaim policy.
fn reclaim_failure(volume: &PersistentVolume, details: &VolumeDetails) -> Option<(&'static str, String)> {
    if details.migrated_to.as_ref().is_some_and(|driver| !driver.is_empty()) {
        return None;
    }
    match details.reclaim_policy.as_str() {
        "Retain" => None,
        "Delete" => deletion_failure(volume, details).map(|message| ("VolumeFailedDelete", message)),
        "Recycle" => Some(("VolumeFailedRecycle", "sternpost does not support the Recycle reclaim policy".into())),
        _ => Some(("VolumeUnknownReclaimPolicy", "Volume has unrecognized PersistentVolumeReclaimPolicy".into())),
    }
}

/// Why the volume would fail on its release, where Kubernetes would reclaim it. `json` is the whole object.
pub fn unsupported_reclaim(volume: &PersistentVolume, json: &[u8]) -> Option<String> {
    let details = VolumeDetails::decode(volume, Encoding::Json, json)?;
    // The other messages are those of Kubernetes' own failures.
    reclaim_failure(volume, &details).map(|(_, message)| message).filter(|message| message.starts_with("sternpost "))
}

fn deletion_failure(volume: &PersistentVolume, details: &VolumeDetails) -> Option<String> {
    match details.provisioned_by.as_ref().filter(|it| !it.is_empty()) {
        Some(provisioner) if !migration::is_in_tree(provisioner) => None,
        _ if details.is_host_path => Some("sternpost does not delete hostPath volumes".into()),
        Some(provisioner) => Some(format!("no volume plugin matched name: {provisioner}")),
        None if details.migrated_to.is_some() || matches!(volume.source, VolumeSource::Csi(_)) => None,
        None => Some(format!(
            "error getting deleter volume plugin for volume \"{}\": no deletable volume plugin matched",
            volume.name
        )),
    }
}

/// The claim has another volume. A reservation that a user made stays, without the UID.
async fn unbind(cx: &Cx, volume: &PersistentVolume, details: &VolumeDetails) -> Result<()> {
    let unbound = update(cx, volume, "unbind the volume".into(), |object| {
        if details.is_bound_by_controller {
            remove(&mut object["spec"], "claimRef");
            annotate(object, BOUND_BY_CONTROLLER, None);
        } else {
            remove(&mut object["spec"]["claimRef"], "uid");
        }
    });
    unbound.await.map(drop)
}

fn report_mode_mismatch(cx: &Cx, volume: &PersistentVolume, claim: &Claim) {
    let warning = |about, volume: &str, claim: &str| {
        let message = format!(
            "Cannot bind PersistentVolume{volume} to requested PersistentVolumeClaim{claim} due to incompatible volumeMode."
        );
        Event::warning(about, "VolumeMismatch", message)
    };
    let event = warning(volume.reference(), "", &format!(" \"{}\"", claim.meta.name));
    if cx.state(|state| state.is_news(Key::Volume(volume.name.clone()), &event)) {
        cx.event(event);
        cx.event(warning(claim.reference(), &format!(" \"{}\"", volume.name), ""));
    }
}
