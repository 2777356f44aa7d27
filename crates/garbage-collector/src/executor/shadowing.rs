//! Compares the writes that the collector would make with what becomes of the objects.
//!
//! A deletion does not name its author, so one that we would not have made proves nothing and is not counted.

use model::{Meta, Uid};
use shadow::{Comparison, Deed, Outcome};

use crate::collector::Intent;
use crate::{CONTROLLER, Change, Collector, Phase, Vertex};

pub(super) struct Shadow(Comparison<Uid, Intent>);

impl Shadow {
    pub(super) fn new() -> Self {
        Self(Comparison::new(CONTROLLER))
    }

    /// Takes the place of a write. The cluster may have acted since the reads that led to it.
    pub(super) fn would(&mut self, collector: &Collector, uid: &Uid, intent: Intent) {
        if let Some(vertex) = collector.graph().get(uid).filter(|_| collector.forecast(uid) == Some(intent)) {
            self.0.expect(uid.clone(), intent, || deed(intent, vertex));
        }
    }

    /// Must be called before the collector is given the change.
    pub(super) fn observe(&mut self, collector: &Collector, change: &Change) {
        let (uid, new) = match change {
            Change::Observed(_, object) => (&object.metadata().uid, Some(object.metadata())),
            Change::Removed(uid) => (uid, None),
            Change::Unwatched(resource) => {
                return collector.graph().uids_of(resource).iter().for_each(|uid| self.0.withdraw(uid));
            }
        };
        let Some(vertex) = collector.graph().get(uid).filter(|vertex| vertex.resource().is_some()) else { return };
        match (effect(vertex.meta(), new), self.0.expected(uid).copied()) {
            (None, _) if new.is_none() => self.0.withdraw(uid),
            (None, _) => {}
            (Some(done), None) if collector.forecast(uid) == Some(done) => self.0.concur(&deed(done, vertex)),
            (Some(_), None) => {}
            (Some(done), Some(meant)) if done == meant => self.0.settle(uid, Outcome::Agreed, "did so"),
            (Some(Intent::Disown), Some(Intent::Delete)) => self.0.settle(uid, Outcome::Disagreed, "kept it"),
            (Some(Intent::Delete), Some(Intent::Disown)) => self.0.settle(uid, Outcome::Disagreed, "deleted it"),
            (Some(_), Some(_)) => self.0.settle(uid, Outcome::Compatible, "took the steps in another order"),
        }
    }

    /// Cancel-safe. Pass the result to [`Self::lapse`].
    pub(super) async fn due(shadow: Option<&Self>) -> Uid {
        match shadow {
            Some(shadow) => shadow.0.due().await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn lapse(&mut self, collector: &Collector, uid: &Uid) {
        if collector.forecast(uid).as_ref() == self.0.expected(uid) { self.0.lapse(uid) } else { self.0.withdraw(uid) }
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

fn deed(intent: Intent, vertex: &Vertex) -> Deed {
    let verb = match intent {
        Intent::Delete => "delete",
        Intent::Disown => "remove owner references from",
        Intent::Unblock => "unblock the owners of",
        Intent::Finish => "finish deleting",
    };
    let kind = vertex.resource().map_or("object", |resource| &resource.kind);
    Deed::new(format_args!("{verb} the {kind}"), vertex.meta())
}
