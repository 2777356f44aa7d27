//! Compares the writes that the collector would make with what becomes of the objects.
//!
//! A deletion does not name its author, so one that we would not have made proves nothing and is not counted.

use model::Meta;
use shadow::{Comparison, IntendedWrite, Outcome};

use crate::collector::Intent;
use crate::{CONTROLLER, Change, Collector, ObjectId, Phase, Vertex};

pub(super) struct Shadow(Comparison<ObjectId, Intent>);

impl Shadow {
    pub(super) fn new() -> Self {
        Self(Comparison::new(CONTROLLER))
    }

    /// Takes the place of a write. The cluster may have acted since the reads that led to it.
    pub(super) fn would(&mut self, collector: &Collector, id: &ObjectId, intent: Intent) {
        if let Some(vertex) = collector.graph().get(id).filter(|_| collector.forecast(id) == Some(intent)) {
            self.0.expect(id.clone(), intent, || write(intent, vertex));
        }
    }

    /// Must be called before the collector is given the change.
    pub(super) fn observe(&mut self, collector: &Collector, change: &Change) {
        let (id, new) = match change {
            Change::Observed(resource, object) => {
                (&ObjectId::new(resource, &object.metadata().uid), Some(object.metadata()))
            }
            Change::Removed(id) => (id, None),
            Change::Unwatched(resource) => {
                return collector.graph().ids_of(resource).iter().for_each(|id| self.0.withdraw(id));
            }
        };
        let Some(vertex) = collector.graph().get(id).filter(|vertex| vertex.resource().is_some()) else { return };
        match (effect(vertex.meta(), new), self.0.expected(id).copied()) {
            (None, _) if new.is_none() => self.0.withdraw(id),
            (None, _) => {}
            (Some(done), None) if collector.forecast(id) == Some(done) => self.0.concur(&write(done, vertex)),
            (Some(_), None) => {}
            (Some(done), Some(meant)) if done == meant => self.0.settle(id, Outcome::Agreed, "did so"),
            (Some(Intent::Disown), Some(Intent::Delete)) => self.0.settle(id, Outcome::Disagreed, "kept it"),
            (Some(Intent::Delete), Some(Intent::Disown)) => self.0.settle(id, Outcome::Disagreed, "deleted it"),
            (Some(_), Some(_)) => self.0.settle(id, Outcome::Compatible, "took the steps in another order"),
        }
    }

    /// Cancel-safe. Pass the result to [`Self::lapse`].
    pub(super) async fn due(shadow: Option<&Self>) -> ObjectId {
        match shadow {
            Some(shadow) => shadow.0.due().await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn lapse(&mut self, collector: &Collector, id: &ObjectId) {
        if collector.forecast(id).as_ref() == self.0.expected(id) { self.0.lapse(id) } else { self.0.withdraw(id) }
    }
}

/// The write that turns `old` into `new`, if it is one that a collector makes.
fn effect(old: &Meta, new: Option<&Meta>) -> Option<Intent> {
    match (Phase::of(old), new.map(Phase::of)) {
        (Phase::Live, None | Some(Phase::Terminating | Phase::Waiting | Phase::Orphaning)) => Some(Intent::Delete),
        (Phase::Waiting | Phase::Orphaning, None | Some(Phase::Terminating)) => Some(Intent::Finish),
        _ => {
            let blocking = |object: &Meta| object.owners.iter().filter(|owner| owner.block_owner_deletion).count();
            let new = new?;
            let unblocked = (blocking(new) < blocking(old)).then_some(Intent::Unblock);
            (new.owners.len() < old.owners.len()).then_some(Intent::Disown).or(unblocked)
        }
    }
}

fn write(intent: Intent, vertex: &Vertex) -> IntendedWrite {
    let verb = match intent {
        Intent::Delete => "delete",
        Intent::Disown => "remove owner references from",
        Intent::Unblock => "unblock the owners of",
        Intent::Finish => "finish deleting",
    };
    let kind = vertex.resource().map_or("object", |resource| &resource.kind);
    IntendedWrite::new(format_args!("{verb} the {kind}"), vertex.meta())
}
