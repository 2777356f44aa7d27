//! Who should own a claim, so that the garbage collector deletes it when the set's retention policy says.
//!
//! The rules are those of `pkg/controller/statefulset/stateful_set_utils.go`.

use model::{Meta, Owner, OwnerRef, StatefulSet, StatefulWorkload};

/// Either takes the set and the pod off the claim's owners first.
pub(super) enum Change {
    Disown,
    GiveTo(OwnerRef),
}

/// `None` if the claim's owners are right, or not ours to touch.
pub(super) fn change(
    set: &StatefulSet,
    spec: &StatefulWorkload,
    pod: &Meta,
    is_surplus: bool,
    claim: &Meta,
) -> Option<Change> {
    let is_ours = |owner: &&OwnerRef| owner.uid == set.meta.uid || owner.uid == pod.uid;
    // It goes with an earlier set or pod of the same name.
    if claim.owners.iter().any(|owner| is_named_as_ours(set, claim, owner) && !is_ours(&owner)) {
        return None;
    }
    let wanted = if has_other_controller(set, spec, claim) {
        None
    } else if is_surplus && spec.deletes_claims_when_scaled {
        Some(pod)
    } else {
        spec.deletes_claims_when_deleted.then_some(&set.meta)
    };
    let present = claim.owners.iter().filter(is_ours).map(|owner| (&owner.uid, owner.controller));
    (!present.eq(wanted.map(|owner| (&owner.uid, true)))).then(|| match wanted {
        None => Change::Disown,
        Some(owner) if owner.uid == set.meta.uid => Change::GiveTo(set.controller_reference()),
        Some(Meta { name, uid, .. }) => {
            let (api_version, kind, name, uid) = ("v1".into(), "Pod".into(), name.clone(), uid.clone());
            Change::GiveTo(OwnerRef { api_version, kind, name, uid, ..set.controller_reference() })
        }
    })
}

/// Whether the policy would delete a claim that something else controls.
pub(super) fn has_other_controller(set: &StatefulSet, spec: &StatefulWorkload, claim: &Meta) -> bool {
    (spec.deletes_claims_when_scaled || spec.deletes_claims_when_deleted)
        && claim.controller().is_some_and(|owner| !is_named_as_ours(set, claim, owner))
}

/// Whether the reference names the set or the claim's pod, whatever its UID.
fn is_named_as_ours(set: &StatefulSet, claim: &Meta, owner: &OwnerRef) -> bool {
    match (&*owner.api_version, &*owner.kind) {
        (StatefulSet::API_VERSION, StatefulSet::KIND) => owner.name == set.meta.name,
        ("v1", "Pod") => {
            let ordinal = super::split_ordinal(&claim.name).map(|(_, ordinal)| ordinal);
            super::split_ordinal(&owner.name) == ordinal.map(|ordinal| (set.meta.name.as_str(), ordinal))
        }
        _ => false,
    }
}
