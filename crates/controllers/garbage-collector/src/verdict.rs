//! The rules: what becomes of one object, given what is known of its owners and dependents.

use model::Meta;

use crate::graph::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER, Phase};
use crate::request::{Edit, Propagation};

/// The API server refuses a JSON patch of more than 10,000 operations. What is left goes in the next patch.
const MAX_EDITS: usize = 5_000;

/// What one owner reference is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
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

impl Standing {
    /// The standing of a reference to an owner that exists.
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
    /// `standings` has an entry for each of the object's references, in order.
    pub fn reach(object: &Meta, standings: &[Standing], may_have_dependents: impl FnOnce() -> bool) -> Self {
        if object.deleting || standings.is_empty() || !standings.iter().all(|standing| standing.condemns()) {
            return Self::editing(strip(standings));
        }
        Self::Delete(if standings.contains(&Standing::Waiting) && may_have_dependents() {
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
fn strip(standings: &[Standing]) -> Vec<Edit> {
    let kept = standings.iter().any(|standing| matches!(standing, Standing::Solid | Standing::Released));
    let positions = |wanted: fn(Standing) -> bool| (0..standings.len()).filter(move |&at| wanted(standings[at]));
    // Released references go last: one that went while a dangling one stayed would leave the orphan as garbage.
    let condemning = positions(Standing::condemns).filter(|_| kept);
    let mut going: Vec<_> = condemning.chain(positions(|s| s == Standing::Released)).take(MAX_EDITS).collect();
    going.sort_unstable();
    going.into_iter().rev().map(Edit::RemoveOwner).collect()
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;
    use crate::fixtures::{finalized, object};

    fn verdict(standings: &[Standing]) -> Verdict {
        Verdict::reach(&object("x", &[]), standings, || false)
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
        let mut standings = vec![Dangling; MAX_EDITS + 1];
        standings.push(Released);
        assert_eq!(verdict(&standings), removing(&(0..MAX_EDITS).rev().collect::<Vec<_>>()));
    }

    #[test]
    fn propagation_follows_finalizers_unless_an_owner_waits() {
        let with = |finalizer, standing, dependents| {
            Verdict::reach(&finalized(object("x", &[]), finalizer), &[standing], || dependents)
        };
        assert_eq!(with("other", Dangling, true), Verdict::Delete(Propagation::Background));
        assert_eq!(with("orphan", Dangling, true), Verdict::Delete(Propagation::Orphan));
        assert_eq!(with("foregroundDeletion", Dangling, false), Verdict::Delete(Propagation::Foreground));
        assert_eq!(with("other", Waiting, true), Verdict::Delete(Propagation::Foreground));
    }
}
