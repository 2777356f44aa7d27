//! The rules: what becomes of one object, given what is known of its owners and dependents.

use model::Meta;

use crate::graph::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Phase};
use crate::request::{Edit, Propagation};

/// The API server refuses a JSON patch of more than 10,000 operations. What is left goes in the next patch.
const MAX_EDITS: usize = 5_000;

/// What one owner reference is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerState {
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
    pub fn of(owner: &Meta) -> Self {
        match Phase::of(owner) {
            Phase::Live | Phase::Terminating => Self::Solid,
            Phase::Waiting => Self::Waiting,
            Phase::Orphaning => Self::Released,
        }
    }

    fn condemns(self) -> bool {
        matches!(self, Self::Dangling | Self::Waiting)
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Keep,
    Edit(Vec<Edit>),
    Delete(Propagation),
}

impl Verdict {
    /// `owner_states` has an entry for each of the object's references, in order.
    pub fn reach(object: &Meta, owner_states: &[OwnerState], may_have_dependents: impl FnOnce() -> bool) -> Self {
        if object.deleting || owner_states.is_empty() || !owner_states.iter().all(|owner_state| owner_state.condemns())
        {
            return Self::editing(strip(owner_states));
        }
        Self::Delete(if owner_states.contains(&OwnerState::Waiting) && may_have_dependents() {
            Propagation::Foreground
        } else if object.has_finalizer(ORPHAN_FINALIZER) {
            Propagation::Orphan
        } else if object.has_finalizer(FOREGROUND_FINALIZER) {
            Propagation::Foreground
        } else {
            Propagation::Background
        })
    }

    pub(crate) fn editing(mut edits: Vec<Edit>) -> Self {
        edits.truncate(MAX_EDITS);
        if edits.is_empty() { Self::Keep } else { Self::Edit(edits) }
    }
}

/// Removes the references that a surviving object no longer needs.
fn strip(owner_states: &[OwnerState]) -> Vec<Edit> {
    let kept = owner_states.iter().any(|owner_state| matches!(owner_state, OwnerState::Solid | OwnerState::Released));
    let positions =
        |wanted: fn(OwnerState) -> bool| (0..owner_states.len()).filter(move |&at| wanted(owner_states[at]));
    // Released references go last: one that went while a dangling one stayed would leave the orphan as garbage.
    let condemning = positions(OwnerState::condemns).filter(|_| kept);
    let mut going: Vec<_> = condemning.chain(positions(|s| s == OwnerState::Released)).take(MAX_EDITS).collect();
    going.sort_unstable();
    going.into_iter().rev().map(Edit::RemoveOwner).collect()
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;
    use crate::fixtures::{finalized, object};

    fn verdict(owner_states: &[OwnerState]) -> Verdict {
        Verdict::reach(&object("x", &[]), owner_states, || false)
    }

    fn removing(positions: &[usize]) -> Verdict {
        Verdict::Edit(positions.iter().copied().map(Edit::RemoveOwner).collect())
    }

    #[test]
    fn only_proof_against_every_owner_deletes() {
        assert_eq!(verdict(&[Dangling, Waiting]), Verdict::Delete(Propagation::Background));
        assert_eq!(verdict(&[]), Verdict::Keep);
        assert_eq!(verdict(&[Dangling, Unknown]), Verdict::Keep);
        assert_eq!(verdict(&[Dangling, Solid, Waiting, Unknown]), removing(&[2, 0]));
        assert_eq!(verdict(&[Released, Dangling]), removing(&[1, 0]));
    }

    #[test]
    fn a_patch_too_long_to_send_keeps_the_released_reference() {
        let mut owner_states = vec![Dangling; MAX_EDITS + 1];
        owner_states.push(Released);
        assert_eq!(verdict(&owner_states), removing(&(0..MAX_EDITS).rev().collect::<Vec<_>>()));
    }

    #[test]
    fn propagation_follows_finalizers_unless_an_owner_waits() {
        let with = |finalizer, owner_state, dependents| {
            Verdict::reach(&finalized(object("x", &[]), finalizer), &[owner_state], || dependents)
        };
        assert_eq!(with("other", Dangling, true), Verdict::Delete(Propagation::Background));
        assert_eq!(with("orphan", Dangling, true), Verdict::Delete(Propagation::Orphan));
        assert_eq!(with("foregroundDeletion", Dangling, false), Verdict::Delete(Propagation::Foreground));
        assert_eq!(with("other", Waiting, true), Verdict::Delete(Propagation::Foreground));
    }
}
