//! Tells a shadow's comparison what a sync would write, and what a change to an object says of that.
//!
//! A deletion does not name its author, so one that we would not have made proves nothing and is not counted.

use controller::{Comparison, IntendedWrite, Outcome, Subject};
use model::Meta;

use crate::action::{Action, DELETE, DISOWN, FINISH, UNBLOCK};
use crate::graph::{Graph, GraphChange, ObjectId, Phase, Vertex};

/// Takes the place of a sync's write, if it has one.
pub(crate) fn intend(comparison: &mut Comparison, graph: &Graph, id: &ObjectId, action: Option<&Action>) {
    match action.map(Action::verb).zip(graph.get(id).filter(|vertex| vertex.resource().is_some())) {
        Some((verb, object)) => {
            let write = || IntendedWrite::new(format_args!("{verb} the {}", id.kind), object.meta());
            comparison.expect(subject(id), verb.into(), write);
        }
        None => comparison.withdraw(&subject(id)),
    }
}

/// The graph must not have the change yet.
pub(crate) fn observe(comparison: &mut Comparison, graph: &Graph, change: &GraphChange) {
    let (id, new) = match change {
        GraphChange::Observed(resource, new) => (&ObjectId::new(resource, &new.metadata().uid), Some(new.metadata())),
        GraphChange::Removed(id) => (id, None),
        GraphChange::Unwatched(_) => return,
    };
    let done = graph.get(id).map(Vertex::meta).and_then(|old| verb_between(old, new));
    let (outcome, cluster) = match done.zip(comparison.expected(&subject(id)).map(|meant| &**meant)) {
        None => return,
        Some((done, meant)) if done == meant => (Outcome::Agreed, "did so"),
        Some((DISOWN, DELETE)) => (Outcome::Disagreed, "kept it"),
        Some((DELETE, DISOWN)) => (Outcome::Disagreed, "deleted it"),
        Some(_) => (Outcome::Compatible, "took the steps in another order"),
    };
    comparison.settle(&subject(id), outcome, cluster);
}

fn subject(id: &ObjectId) -> Subject {
    Subject::of((&id.uid, &id.group, &id.kind))
}

/// The write that turns `old` into `new`, if it is one that a collector makes.
fn verb_between(old: &Meta, new: Option<&Meta>) -> Option<&'static str> {
    match (Phase::of(old), new.map(Phase::of)) {
        (Phase::Live, None | Some(Phase::Terminating | Phase::Waiting | Phase::Orphaning)) => Some(DELETE),
        (Phase::Waiting | Phase::Orphaning, None | Some(Phase::Terminating)) => Some(FINISH),
        _ => {
            let blocking = |object: &Meta| object.owners.iter().filter(|owner| owner.block_owner_deletion).count();
            let new = new?;
            let unblocked = (blocking(new) < blocking(old)).then_some(UNBLOCK);
            (new.owners.len() < old.owners.len()).then_some(DISOWN).or(unblocked)
        }
    }
}
