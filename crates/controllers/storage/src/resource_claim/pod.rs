//! The sync of a pod: a claim for each template, and reservations for a pod that got its node without a scheduler.

use std::sync::Arc;

use controller::{Event, Requeue, Result, Write};
use model::{Name, Parts, Pod, ResourceClaim};
use serde_json::{Value, json};

use super::{
    CREATES, Cx, ResourceClaims, label,
    records::{ClaimDetails, POD_CLAIM_NAME, PodClaim, entries, has_admin_access},
};
use crate::object::{Object, annotate, encoded, from_template, items, reference, remove, update_status};

const FIELD_MANAGER: &str = "ResourceClaimController";
const MAX_CONSUMERS: usize = 256;
/// Leaves room in 63 characters for the random suffix.
const MAX_PREFIX: usize = 57;

pub(super) async fn sync(cx: &Cx, pod: &Pod) -> Result<Requeue> {
    let (mut statuses, mut is_recorded) = (Vec::new(), true);
    for entry in entries(pod) {
        let Some(template) = &entry.template else { continue };
        let name = match cx.state(|state| state.generated_claim(pod, entry)) {
            Some(name) => name,
            None if is_only_unseen(cx, pod, entry).await? => return Ok(Requeue::SOON),
            None => match generate(cx, pod, entry, template).await? {
                Some(name) => name,
                None => return Ok(Requeue::OnChange),
            },
        };
        is_recorded &= entry.claim.as_ref() == Some(&name);
        statuses.push(json!({"name": entry.name.as_str(), "resourceClaimName": name.as_str()}));
    }
    if !is_recorded {
        // An apply removes the entries that it leaves out, so it has the old ones too.
        let fields = json!({"apiVersion": "v1", "kind": "Pod", "status": {"resourceClaimStatuses": statuses}});
        cx.write(Write::apply(pod, FIELD_MANAGER, fields, "record the pod's resource claims").subresource("status"))
            .await?;
    } else if pod.node_name.is_some() {
        reserve(cx, pod).await?;
    }
    Ok(Requeue::OnChange)
}

impl ResourceClaims {
    /// The claim that the status records, or else one that was created but never recorded.
    fn generated_claim(&self, pod: &Pod, entry: &PodClaim) -> Option<Name> {
        let owned = self.claims_by_pod.get(&pod.meta.uid).into_iter().filter(|claim| claim.is_owned_by(&pod.meta));
        let candidates = owned.filter_map(|claim| {
            let is_recorded = entry.claim.as_ref() == Some(&claim.meta.name);
            let pod_claim_name = ClaimDetails::of(&claim).and_then(|it| it.pod_claim_name.as_ref());
            let is_for_entry = is_recorded || pod_claim_name == Some(&entry.name);
            is_for_entry.then(|| (!is_recorded, claim.meta.name.clone()))
        });
        candidates.min().map(|(_, name)| name)
    }

    fn unreserved_claim(&self, pod: &Pod, entry: &PodClaim) -> Option<Arc<ResourceClaim>> {
        self.claims.get(&pod.meta.namespace, entry.claim.as_ref()?).filter(|claim| {
            let has_room = claim.is_allocated && !claim.meta.deleting && claim.consumers.len() < MAX_CONSUMERS;
            has_room
                && (entry.template.is_none() || claim.is_owned_by(&pod.meta))
                && !claim.consumers.iter().any(|consumer| consumer.uid == pod.meta.uid)
        })
    }
}

/// Whether the server has the claim that the status records, though the watch has not shown it.
async fn is_only_unseen(cx: &Cx, pod: &Pod, entry: &PodClaim) -> Result<bool> {
    let Some(name) = &entry.claim else { return Ok(false) };
    let live = cx.get_named::<ResourceClaim>(&pod.meta.namespace, name, Parts::NONE).await?;
    Ok(live.is_some_and(|live| live.record.is_owned_by(&pod.meta)))
}

/// Returns the new claim's name, or `None` if there is no such template yet.
async fn generate(cx: &Cx, pod: &Pod, entry: &PodClaim, template: &str) -> Result<Option<Name>> {
    let warn = |cause: String| {
        let message = format!("PodResourceClaim {}: {cause}", entry.name);
        cx.event(Event::warning(reference(["v1", "Pod"], &pod.meta), "FailedResourceClaimCreation", message));
    };
    let Some(found) = cx.state(|state| state.templates.get(&pod.meta.namespace, template)) else {
        warn(format!(
            "resource claim template {template:?}: resourceclaimtemplate.resource.k8s.io {template:?} not found"
        ));
        return Ok(None);
    };
    let mut claim = from_template(&serde_json::from_str(&found.spec).unwrap_or_default(), &pod.meta);
    if !cx.state(|state| state.claims_block) {
        remove(&mut claim["metadata"]["ownerReferences"][0], "blockOwnerDeletion");
    }
    claim["metadata"]["generateName"] = name_prefix(&pod.meta.name, &entry.name).into();
    annotate(&mut claim, POD_CLAIM_NAME, Some(&entry.name));
    let (admin_access, action) =
        (label(has_admin_access(&claim)), format!("create a ResourceClaim for {}", entry.name));
    let outcome =
        cx.write(Write::create::<ResourceClaim>(&pod.meta, encoded(ResourceClaim::TYPE, claim), action)).await;
    CREATES.with([if outcome.is_ok() { "success" } else { "failure" }, admin_access]).inc();
    outcome.map(Some).inspect_err(|error| warn(format!("create ResourceClaim : {}", error.message())))
}

/// Long names are both shortened in proportion, so that each can still be recognised.
pub(super) fn name_prefix(pod: &str, entry: &str) -> String {
    let whole = format!("{pod}-{entry}-");
    if whole.len() <= MAX_PREFIX {
        return whole;
    }
    let cut = |name: &str| String::from_iter(name.chars().take(name.len() * MAX_PREFIX / whole.len()));
    // No part of a name may be empty or start with a hyphen.
    let start = Some(cut(pod)).filter(|it| !it.is_empty()).unwrap_or_else(|| pod.chars().take(1).collect());
    format!("{}-{}", start.trim_end_matches('.'), cut(entry))
}

async fn reserve(cx: &Cx, pod: &Pod) -> Result<()> {
    for entry in entries(pod) {
        let Some(claim) = cx.state(|state| state.unreserved_claim(pod, entry)) else { continue };
        let consumer = json!({"resource": "pods", "name": pod.meta.name.as_str(), "uid": pod.meta.uid});
        let reserved = update_status(cx, &*claim, format!("reserve the claim for pod {}", pod.meta.name), |status| {
            status["reservedFor"] = Value::from_iter(items(&status["reservedFor"]).cloned().chain([consumer]));
        });
        reserved.await?;
    }
    Ok(())
}
