//! The four writes of a binding, in order. Each is skipped if it has been made.

use controller::{Requeue, Result};
use model::{
    Quantity,
    storage::{Claim, ClaimPhase, ClaimRef, PersistentVolume},
};
use serde_json::json;

use super::{Cx, Key, volume::set_phase};
use crate::{
    details::{self, BOUND_BY_CONTROLLER, Phase},
    object::{Object, annotate, update, update_status},
};

pub(super) async fn bind(cx: &Cx, volume: &PersistentVolume, claim: &Claim) -> Result<Requeue> {
    let locked = lock(cx, volume, claim).await?;
    complete(cx, locked.as_ref().unwrap_or(volume), claim).await
}

/// Writes the volume's `claimRef`. Returns the volume if it has changed.
pub(super) async fn lock(cx: &Cx, volume: &PersistentVolume, claim: &Claim) -> Result<Option<PersistentVolume>> {
    let meta = &claim.meta;
    if volume.claim == Some(ClaimRef::from(meta)) {
        return Ok(None);
    }
    let [api_version, kind] = Claim::TYPE;
    let locked = update(cx, volume, format!("bind the volume to claim {meta}"), |object| {
        object["spec"]["claimRef"] = json!({
            "apiVersion": api_version, "kind": kind, "namespace": meta.namespace, "name": meta.name.as_str(),
            "uid": meta.uid, "resourceVersion": claim.resource_version(),
        });
        if volume.claim.is_none() {
            annotate(object, BOUND_BY_CONTROLLER, Some("yes"));
        }
    });
    locked.await.map(Some)
}

/// The other three writes, for a volume whose `claimRef` has the claim's UID.
pub(super) async fn complete(cx: &Cx, volume: &PersistentVolume, claim: &Claim) -> Result<Requeue> {
    cx.state(|state| state.reported.remove(&Key::Claim((&claim.meta).into())));
    set_phase(cx, volume, Phase::Bound, "").await?;
    if claim.bound_volume().is_some() {
        return mark_bound(cx, volume, claim).await;
    }
    let bound = update(cx, claim, format!("bind the claim to volume {}", volume.name), |object| {
        if claim.volume_name.is_none() {
            object["spec"]["volumeName"] = json!(volume.name);
            annotate(object, BOUND_BY_CONTROLLER, Some("yes"));
        }
        annotate(object, "pv.kubernetes.io/bind-completed", Some("yes"));
    });
    mark_bound(cx, volume, &bound.await?).await
}

async fn mark_bound(cx: &Cx, volume: &PersistentVolume, claim: &Claim) -> Result<Requeue> {
    let Some((offered, shown)) = details::of_volume(volume).zip(details::of_claim(claim)) else {
        return Ok(Requeue::OnChange);
    };
    if claim.phase != ClaimPhase::Bound || shown.access_modes != offered.access_modes {
        let marked = update_status(cx, claim, "mark the claim Bound".into(), |status| {
            status["phase"] = "Bound".into();
            status["accessModes"] = json!(*offered.access_modes);
            // Once the claim is bound, these two belong to the resizer.
            if claim.phase != ClaimPhase::Bound {
                let before_resize = offered.pre_resize_capacity.as_ref().filter(|it| it.parse::<Quantity>().is_ok());
                status["capacity"]["storage"] = json!(before_resize.or(offered.capacity.as_ref()));
            }
            if claim.phase == ClaimPhase::Pending && !volume.attributes_class.is_empty() {
                status["currentVolumeAttributesClassName"] = json!(volume.attributes_class);
            }
        });
        marked.await?;
    }
    Ok(Requeue::OnChange)
}
