//! The sync of a claim.

use std::sync::Arc;

use controller::{Event, ObjectKey, Requeue, Result};
use model::{
    Parts, Text,
    storage::{Claim, ClaimPhase, PersistentVolume},
};

use super::{
    Binder, Cx, Key, LONGEST_BACKOFF,
    bind::{self, bind},
    class, metrics, migration,
};
use crate::{
    details::{self, BETA_PROVISIONER, ClaimDetails, MIGRATED_TO, PROVISIONER},
    object::{Object, annotate, remove, update, update_status},
};

pub(super) async fn sync(cx: &Cx, claim: &Claim) -> Result<Requeue> {
    let Some(details) = details::of_claim(claim) else { return Ok(Requeue::OnChange) };
    let provisioner = details.provisioner.as_ref().or(details.beta_provisioner.as_ref());
    if let Some(driver) = migration::corrected_driver(provisioner, details.migrated_to.as_ref()) {
        update(cx, claim, format!("correct {MIGRATED_TO}"), |it| annotate(it, MIGRATED_TO, driver)).await?;
        return Ok(Requeue::OnChange);
    }
    match (&claim.volume_name, claim.bind_completed) {
        (None, false) => find_volume(cx, claim, details).await,
        (Some(volume), false) => bind_named(cx, claim, details, volume).await,
        (Some(volume), true) => check_binding(cx, claim, volume).await,
        (None, true) => {
            let message = "Bound claim has lost reference to PersistentVolume. Data on the volume is lost!";
            mark_lost(cx, claim, "ClaimLost", message).await
        }
    }
}

async fn find_volume(cx: &Cx, claim: &Claim, details: &ClaimDetails) -> Result<Requeue> {
    let (reserved, waits) = cx.state(|state| (state.reserved_for(claim), state.waits_for_consumer(&claim.class)));
    if let Some(volume) = reserved {
        return bind(cx, &volume, claim).await;
    }
    if !waits && let Some(volume) = cx.state(|state| state.available.best_for(claim)) {
        return bind_available(cx, &volume, claim).await;
    }
    if !details.has_class
        && let Some(class) = cx.state(|state| class::default(&state.classes))
    {
        let action = format!("give the claim the default class {class}");
        let outcome = update(cx, claim, action, |it| it["spec"]["storageClassName"] = class.as_str().into()).await;
        metrics::DEFAULTINGS.inc();
        metrics::FAILED_DEFAULTINGS.inc_by(outcome.is_err().into());
        return outcome.map(|_| Requeue::OnChange);
    }
    if waits && claim.selected_node.is_none() {
        report(cx, claim, cx.state(|state| state.awaited_consumer(claim)));
    } else if claim.class.is_empty() {
        let message = "no persistent volumes available for this claim and no storage class is set";
        report(cx, claim, Event::normal(claim.reference(), "FailedBinding", message));
    } else {
        return provision(cx, claim, details).await;
    }
    mark_pending(cx, claim, details).await
}

/// The volume is withheld from other claims at once, or each would choose it until the watch showed it taken.
async fn bind_available(cx: &Cx, volume: &Arc<PersistentVolume>, claim: &Claim) -> Result<Requeue> {
    if !cx.is_shadow() {
        cx.state(|state| state.available.remove(volume));
    }
    let locked = bind::lock(cx, volume, claim).await.inspect_err(|_| {
        cx.update(|state, queue| {
            if state.volumes.get("", &volume.name).is_some_and(|it| it == *volume) {
                state.available.insert(volume);
                // Other claims may have missed it. Waking them at once would undo this one's backoff.
                queue.add_after(Key::Class(volume.class.clone()), LONGEST_BACKOFF);
            }
        });
    })?;
    bind::complete(cx, locked.as_ref().unwrap_or(volume), claim).await
}

async fn bind_named(cx: &Cx, claim: &Claim, details: &ClaimDetails, name: &Text) -> Result<Requeue> {
    if let Some(volume) = cx.state(|state| state.volumes.get("", name)) {
        let (reason, message) = match (&volume.claim, mismatch(&volume, claim, true)) {
            (Some(owner), _) if owner.refers_to(&claim.meta) => return bind(cx, &volume, claim).await,
            (None, None) => return bind(cx, &volume, claim).await,
            (Some(_), _) => ("FailedBinding", format!("volume \"{name}\" already bound to a different claim.")),
            (None, Some(why)) => ("VolumeMismatch", format!("Cannot bind to requested volume \"{name}\": {why}")),
        };
        report(cx, claim, Event::warning(claim.reference(), reason, message));
    }
    mark_pending(cx, claim, details).await
}

async fn check_binding(cx: &Cx, claim: &Claim, name: &Text) -> Result<Requeue> {
    let is_ours = |volume: &PersistentVolume| volume.claim.as_ref().is_none_or(|it| it.uid == claim.meta.uid);
    if let Some(volume) = cx.state(|state| state.volumes.get("", name)).filter(|it| is_ours(it)) {
        return bind(cx, &volume, claim).await;
    }
    if claim.phase == ClaimPhase::Lost {
        return Ok(Requeue::OnChange);
    }
    // The watch of volumes may be behind that of claims.
    let (reason, message) = match cx.get_named::<PersistentVolume>("", name, Parts::NONE).await? {
        Some(live) if is_ours(&live.record) => return Ok(Requeue::SOON),
        Some(_) => ("ClaimMisbound", "Two claims are bound to the same volume, this one is bound incorrectly"),
        None => ("ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!"),
    };
    mark_lost(cx, claim, reason, message).await
}

/// Asks the class's driver for a volume.
async fn provision(cx: &Cx, claim: &Claim, details: &ClaimDetails) -> Result<Requeue> {
    let Some(class) = cx.state(|state| state.provisions.then(|| state.classes.get("", &claim.class))) else {
        return Ok(Requeue::OnChange);
    };
    let fail = |message: String| {
        report(cx, claim, Event::warning(claim.reference(), "ProvisioningFailed", message));
        Ok(Requeue::OnChange)
    };
    let Some(class) = class else { return fail(format!("storageclass.storage.k8s.io \"{}\" not found", claim.class)) };
    let provisioner = migration::driver(&class.provisioner).unwrap_or(&class.provisioner);
    if provisioner == "kubernetes.io/host-path" {
        return fail("sternpost does not provision hostPath volumes".into());
    } else if migration::is_in_tree(provisioner) {
        return fail(format!("no volume plugin matched name: {provisioner}"));
    }
    if details.provisioner.as_deref() != Some(provisioner) {
        let asked = update(cx, claim, format!("ask {provisioner} for a volume"), |object| {
            annotate(object, PROVISIONER, Some(provisioner));
            annotate(object, BETA_PROVISIONER, Some(provisioner));
            annotate(object, MIGRATED_TO, None);
        });
        match asked.await {
            Err(error) if !error.is_conflict() => {
                return fail(format!("Error saving claim: {}", error.message())).and(Err(error));
            }
            outcome => outcome?,
        };
    }
    let message = format!(
        "Waiting for a volume to be created either by the external provisioner '{provisioner}' or manually by the \
         system administrator. If volume creation is delayed, please verify that the provisioner is running and \
         correctly registered."
    );
    report(cx, claim, Event::normal(claim.reference(), "ExternalProvisioning", message));
    Ok(Requeue::OnChange)
}

impl Binder {
    /// A volume whose `claimRef` names the claim. One that has its UID too is a binding that someone has begun.
    fn reserved_for(&self, claim: &Claim) -> Option<Arc<PersistentVolume>> {
        let fitting = self.volumes_by_claim.get(&ObjectKey::from(&claim.meta)).into_iter().filter_map(|volume| {
            let is_by_name = volume.claim.as_ref().filter(|it| it.refers_to(&claim.meta))?.uid.is_empty();
            mismatch(&volume, claim, false).is_none().then_some((is_by_name, volume))
        });
        fitting.min_by_key(|(is_by_name, it)| (*is_by_name, it.capacity_bytes, it.name.clone())).map(|(_, it)| it)
    }

    fn awaited_consumer(&self, claim: &Claim) -> Event {
        let pods = self.unscheduled_pods_by_claim.get(&ObjectKey::from(&claim.meta));
        let mut names: Vec<_> = pods.iter().map(|pod| pod.meta.name.as_str()).collect();
        names.sort_unstable();
        let (reason, message) = match &names[..] {
            [] => ("WaitForFirstConsumer", "waiting for first consumer to be created before binding".into()),
            [name] => ("WaitForPodScheduled", format!("waiting for pod {name} to be scheduled")),
            _ => ("WaitForPodScheduled", format!("waiting for pods {} to be scheduled", names.join(","))),
        };
        Event::normal(claim.reference(), reason, message)
    }
}

/// Why the volume will not do. One that is reserved for the claim may have any class.
fn mismatch(volume: &PersistentVolume, claim: &Claim, compares_class: bool) -> Option<String> {
    if volume.meta.deleting {
        return Some(format!("the volume is marked for deletion \"{}\"", volume.name));
    }
    [
        (volume.capacity_bytes < claim.requested_bytes, "requested PV is too small"),
        (compares_class && volume.class != claim.class, "storageClassName does not match"),
        (volume.attributes_class != claim.attributes_class, "volumeAttributesClassName does not match"),
        (volume.block != claim.block, "incompatible volumeMode"),
        (!volume.access_modes.contains(claim.access_modes), "incompatible accessMode"),
    ]
    .into_iter()
    .find_map(|(fails, why)| fails.then(|| why.into()))
}

fn report(cx: &Cx, claim: &Claim, event: Event) {
    if cx.state(|state| state.is_news(Key::Claim((&claim.meta).into()), &event)) {
        cx.event(event);
    }
}

async fn mark_pending(cx: &Cx, claim: &Claim, details: &ClaimDetails) -> Result<Requeue> {
    let describes_volume = !details.access_modes.is_empty()
        || details.capacity_bytes.is_some()
        || details.current_attributes_class.is_some();
    if claim.phase != ClaimPhase::Pending || describes_volume {
        mark_without_volume(cx, claim, "Pending").await?;
    }
    Ok(Requeue::OnChange)
}

async fn mark_lost(cx: &Cx, claim: &Claim, reason: &'static str, message: &str) -> Result<Requeue> {
    if claim.phase != ClaimPhase::Lost {
        mark_without_volume(cx, claim, "Lost").await?;
        cx.event(Event::warning(claim.reference(), reason, message));
    }
    Ok(Requeue::OnChange)
}

async fn mark_without_volume(cx: &Cx, claim: &Claim, phase: &str) -> Result<Claim> {
    let marked = update_status(cx, claim, format!("mark the claim {phase}"), |status| {
        status["phase"] = phase.into();
        ["accessModes", "capacity", "currentVolumeAttributesClassName"].into_iter().for_each(|it| remove(status, it));
    });
    marked.await
}
