//! The rules: what becomes of one object, given what is known of its owners and dependents.
//!
//! Mirrors `pkg/controller/garbagecollector/garbagecollector.go`.

use controller::Propagation;
use model::Meta;

use crate::graph::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Phase};

/// The API server refuses a JSON patch of more than 10,000 operations. What is left goes in the next patch.
const MAX_EDITS: usize = 5_000;

/// What each kind of write does to an object, in words that follow "would".
pub(crate) const DELETE: &str = "delete";
pub(crate) const DISOWN: &str = "remove owner references from";
pub(crate) const UNBLOCK: &str = "unblock the owners of";
pub(crate) const FINISH: &str = "finish deleting";

/// What one owner reference is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OwnerState {
    /// The owner exists and keeps the dependent.
    Solid,
    /// The owner is provably gone.
    Dangling,
    /// The owner is being deleted in the foreground.
    Waiting,
    /// The owner was deleted with the orphan policy.
    Released,
    /// The owner could not be looked up, or was not.
    Unknown,
}

impl OwnerState {
    /// The state of a reference to an owner that exists.
    pub(crate) fn of(owner: &Meta) -> Self {
        match Phase::of(owner) {
            Phase::Live | Phase::Terminating => Self::Solid,
            Phase::Waiting => Self::Waiting,
            Phase::Orphaning => Self::Released,
        }
    }

    fn allows_deletion(self) -> bool {
        matches!(self, Self::Dangling | Self::Waiting)
    }
}

/// A write to one object.
#[derive(Debug, PartialEq)]
pub enum Action {
    Delete(Propagation),
    /// The edits apply in order. Their positions are those of the version that was read.
    Patch(Vec<MetadataEdit>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataEdit {
    RemoveOwner(usize),
    UnblockOwner(usize),
    RemoveFinalizer(usize),
}

impl Action {
    /// `owners` has an entry for each of the object's references, in order.
    pub(crate) fn choose(
        object: &Meta,
        owners: &[OwnerState],
        may_have_dependents: impl FnOnce() -> bool,
    ) -> Option<Self> {
        if object.deleting || owners.is_empty() || !owners.iter().all(|owner| owner.allows_deletion()) {
            return Self::patch(strip(owners));
        }
        Some(Self::Delete(if owners.contains(&OwnerState::Waiting) && may_have_dependents() {
            Propagation::Foreground
        } else if object.has_finalizer(ORPHAN_FINALIZER) {
            Propagation::Orphan
        } else if object.has_finalizer(FOREGROUND_FINALIZER) {
            Propagation::Foreground
        } else {
            Propagation::Background
        }))
    }

    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Delete(_) => DELETE,
            Self::Patch(edits) => match edits.first() {
                Some(MetadataEdit::UnblockOwner(_)) => UNBLOCK,
                Some(MetadataEdit::RemoveFinalizer(_)) => FINISH,
                _ => DISOWN,
            },
        }
    }

    pub(crate) fn patch(mut edits: Vec<MetadataEdit>) -> Option<Self> {
        edits.truncate(MAX_EDITS);
        (!edits.is_empty()).then_some(Self::Patch(edits))
    }
}

/// Removes the references that a surviving object no longer needs.
fn strip(owners: &[OwnerState]) -> Vec<MetadataEdit> {
    let kept = owners.iter().any(|owner| matches!(owner, OwnerState::Solid | OwnerState::Released));
    let positions = |wanted: fn(OwnerState) -> bool| (0..owners.len()).filter(move |&at| wanted(owners[at]));
    // Released references go last: one that went while a dangling one stayed would leave the orphan as garbage.
    let void = positions(OwnerState::allows_deletion).filter(|_| kept);
    let mut going: Vec<_> = void.chain(positions(|s| s == OwnerState::Released)).take(MAX_EDITS).collect();
    going.sort_unstable();
    going.into_iter().rev().map(MetadataEdit::RemoveOwner).collect()
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;
    use crate::fixtures::{finalized, object};

    fn action(owners: &[OwnerState]) -> Option<Action> {
        Action::choose(&object("x", &[]), owners, || false)
    }

    fn removing(positions: &[usize]) -> Option<Action> {
        Some(Action::Patch(positions.iter().copied().map(MetadataEdit::RemoveOwner).collect()))
    }

    #[test]
    fn only_proof_against_every_owner_deletes() {
        assert_eq!(action(&[Dangling, Waiting]), Some(Action::Delete(Propagation::Background)));
        assert_eq!(action(&[]), None);
        assert_eq!(action(&[Dangling, Unknown]), None);
        assert_eq!(action(&[Dangling, Solid, Waiting, Unknown]), removing(&[2, 0]));
        assert_eq!(action(&[Released, Dangling]), removing(&[1, 0]));
    }

    #[test]
    fn a_patch_too_long_to_send_keeps_the_released_reference() {
        let mut owners = vec![Dangling; MAX_EDITS + 1];
        owners.push(Released);
        assert_eq!(action(&owners), removing(&(0..MAX_EDITS).rev().collect::<Vec<_>>()));
    }

    #[test]
    fn propagation_follows_finalizers_unless_an_owner_waits() {
        let with = |finalizer, owner_state, dependents| {
            Action::choose(&finalized(object("x", &[]), finalizer), &[owner_state], || dependents)
        };
        assert_eq!(with("other", Dangling, true), Some(Action::Delete(Propagation::Background)));
        assert_eq!(with("orphan", Dangling, true), Some(Action::Delete(Propagation::Orphan)));
        assert_eq!(with("foregroundDeletion", Dangling, false), Some(Action::Delete(Propagation::Foreground)));
        assert_eq!(with("other", Waiting, true), Some(Action::Delete(Propagation::Foreground)));
    }
}
