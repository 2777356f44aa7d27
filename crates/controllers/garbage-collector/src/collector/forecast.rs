//! The next write for an object, going by the graph alone. It lacks the proof of live reads, so nothing acts on it.

use model::{Meta, OwnerRef};

use super::Collector;
use crate::catalog::Coordinates;
use crate::graph::ObjectId;
use crate::request::{Edit, Verb};
use crate::verdict::{OwnerState, Verdict};

/// A write, by the effect that a watch would show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Delete,
    Disown,
    Unblock,
    Finish,
}

impl Intent {
    pub(crate) fn of(verb: &Verb) -> Option<Self> {
        match verb {
            Verb::Get => None,
            Verb::Delete(..) => Some(Self::Delete),
            Verb::Patch(_, edits) => Self::of_edits(edits),
        }
    }

    fn of_edits(edits: &[Edit]) -> Option<Self> {
        edits.first().map(|edit| match edit {
            Edit::RemoveOwner(_) => Self::Disown,
            Edit::UnblockOwner(_) => Self::Unblock,
            Edit::RemoveFinalizer(_) => Self::Finish,
        })
    }
}

impl Collector {
    pub(crate) fn forecast(&self, id: &ObjectId) -> Option<Intent> {
        let vertex = self.graph.get(id).filter(|vertex| vertex.resource().is_some())?;
        let object = vertex.meta();
        let owner_states: Vec<_> = object.owners.iter().map(|reference| self.presume(object, reference)).collect();
        match Verdict::reach(object, &owner_states, || self.has_dependents(&id.uid)) {
            // The real collector waits for no round.
            Verdict::Keep if self.awaits_no_dependent(vertex) => Some(Intent::Finish),
            Verdict::Keep => Intent::of_edits(&self.last_edits(id, object)),
            Verdict::Edit(edits) => Intent::of_edits(&edits),
            Verdict::Delete(_) => Some(Intent::Delete),
        }
    }

    fn presume(&self, dependent: &Meta, reference: &OwnerRef) -> OwnerState {
        let place = Coordinates::claimed(dependent, reference);
        match self.graph.owner(reference).filter(|owner| owner.confirms(dependent, reference)) {
            _ if self.is_released(reference) => OwnerState::Released,
            _ if dependent.deleting => OwnerState::Unknown,
            Some(owner) => OwnerState::of(owner.meta()),
            None if self.catalog.resolve(&place).is_ok() => OwnerState::Dangling,
            // It went with its CRD.
            None if self.graph.was_seen_gone(&ObjectId::of_owner(reference), place.clone()) => OwnerState::Dangling,
            None => OwnerState::Unknown,
        }
    }
}
