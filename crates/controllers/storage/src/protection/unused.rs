//! Keeps a claim's `Unused` condition, whose time says since when no pod has wanted the claim.
//!
//! The rules are those of `pkg/controller/volume/pvcprotection`.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use controller::{ObjectKey, Queue, Requeue, Result, SyncContext};
use model::{Encoding, Extension, Name, Pod, Text, Time, storage::Claim};
use serde_json::{Value, json};

use super::claim::{ClaimProtection, Key, retain_unused, volumes_with};
use crate::object::{items, update_status};

const CONDITION: &str = "Unused";
/// A new claim is usually bound, and joined by its pod, within this time.
const DELAY: Duration = Duration::from_secs(1);

/// What the claim's condition says.
#[derive(Debug, PartialEq)]
pub(super) struct Unused(bool);

/// The claims whose condition is wrong or missing, by namespace.
#[derive(Default)]
pub(super) struct Reports(HashMap<Text, BTreeSet<Name>>);

impl Extension for Unused {
    type Of = Claim;

    fn decode(_: &Claim, _: Encoding, bytes: &[u8]) -> Option<Self> {
        let claim: Value = serde_json::from_slice(bytes).ok()?;
        items(&claim["status"]["conditions"]).find(|it| it["type"] == CONDITION).map(|it| Self(it["status"] == "True"))
    }
}

pub(super) fn may_run(pod: &Pod) -> bool {
    !pod.finished && !pod.stopped
}

/// Unlike protection, this counts a pod that waits for a node, and not one that has ended.
fn wants(pod: &Pod, claim: &Claim) -> bool {
    may_run(pod) && volumes_with(pod, claim).next().is_some()
}

impl ClaimProtection {
    /// The claim and whether it is unused, if its condition does not say so.
    fn correction(&self, key: &ObjectKey) -> Option<(Arc<Claim>, bool)> {
        let claim = self.claims.get(&key.namespace, &key.name).filter(|claim| !claim.meta.deleting)?;
        let is_unused = !self.pods_by_claim.get(key).iter().any(|pod| wants(pod, &claim));
        (claim.extensions.get() != Some(&Unused(is_unused))).then_some((claim, is_unused))
    }

    pub(super) fn review_report(&mut self, queue: &mut Queue<Key>, claim: &ObjectKey) {
        let is_due = self.reports.is_some() && queue.is_active() && self.correction(claim).is_some();
        let Some(Reports(due)) = &mut self.reports else { return };
        if is_due {
            due.entry(claim.namespace.clone()).or_default().insert(claim.name.clone());
        }
        if due.get(&claim.namespace).is_some_and(|names| names.contains(&claim.name)) {
            queue.add_after(Key::Reports(claim.namespace.clone()), DELAY);
        }
    }

    /// Forgets the namespace's claims that have become right.
    fn corrections(&mut self, namespace: &Text) -> Vec<(Arc<Claim>, bool)> {
        let names = self.reports.as_mut().and_then(|Reports(due)| due.remove(namespace)).unwrap_or_default();
        let keys = names.into_iter().map(|name| ObjectKey { namespace: namespace.clone(), name });
        let corrections = Vec::from_iter(keys.filter_map(|key| self.correction(&key)));
        if let Some(Reports(due)) = self.reports.as_mut().filter(|_| !corrections.is_empty()) {
            due.insert(namespace.clone(), corrections.iter().map(|(claim, _)| claim.meta.name.clone()).collect());
        }
        corrections
    }
}

pub(super) async fn sync(cx: &SyncContext<ClaimProtection>, namespace: &Text) -> Result<Requeue> {
    let corrections = cx.state(|state| state.corrections(namespace));
    let unused = corrections.iter().filter(|(_, is_unused)| *is_unused);
    let mut unused = unused.map(|(claim, _)| (claim.meta.name.clone(), claim.clone())).collect();
    retain_unused(cx, namespace, &mut unused, wants).await?;
    // A claim that cannot be written holds up no other.
    let mut outcome = Ok(Requeue::OnChange);
    for (claim, is_unused) in corrections {
        let latest = cx.state(|state| state.correction(&ObjectKey::from(&claim.meta)));
        outcome = match latest.filter(|(_, still_unused)| *still_unused == is_unused) {
            Some((claim, _)) if !is_unused || unused.contains_key(&claim.meta.name) => {
                report(cx, &claim, is_unused).await.and(outcome)
            }
            _ => outcome.and(Ok(Requeue::SOON)),
        };
    }
    outcome
}

async fn report(cx: &SyncContext<ClaimProtection>, claim: &Claim, is_unused: bool) -> Result<Claim> {
    let (status, reason, message, action) = if is_unused {
        ("True", "NoPodsUsingPVC", "No pods are currently referencing this PVC", "report the claim as unused")
    } else {
        ("False", "PodUsingPVC", "A pod is currently referencing this PVC", "report the claim as used")
    };
    let condition = json!({
        "type": CONDITION, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": Time { seconds: cx.now().as_second() },
    });
    let updated = update_status(cx, claim, action.into(), |status| {
        let others = items(&status["conditions"]).filter(|it| it["type"] != CONDITION);
        status["conditions"] = others.cloned().chain([condition]).collect();
    });
    updated.await
}
