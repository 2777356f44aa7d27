//! Makes sure that the graph has an owner's dependents before its foreground or orphan deletion ends.
//!
//! The owner's finalizer stays until a *round*, begun after its deletion was seen, has brought every watch up to date.

use std::collections::{BTreeSet, HashSet};

use model::{Meta, Shared, Text, Uid};

use super::Collector;
use crate::catalog::{Address, Coordinates, ResourceType};
use crate::graph::{ObjectId, Phase, Vertex};
use crate::key::Key;
use crate::ledger::Ledger;

/// The owners, all in one phase, that share one catching-up of the watches.
#[derive(Debug)]
pub(crate) struct Round {
    phase: Phase,
    pub(crate) owners: Vec<(ObjectId, Address)>,
}

impl Round {
    /// Whether cluster-scoped resources must be read too. They cannot hold a namespaced owner's dependents.
    pub(crate) fn is_cluster_wide(&self) -> bool {
        self.owners.iter().any(|(_, address)| !address.resource.namespaced)
    }
}

/// An owner that is in a round is in none of these sets.
#[derive(Default)]
pub(super) struct Rounds {
    next_foreground: BTreeSet<ObjectId>,
    next_orphan: BTreeSet<ObjectId>,
    ended: HashSet<ObjectId>,
    /// Each kind of owner, as an id without a UID, and namespace that an unreadable resource was last seen to block.
    blocked_by_unread: HashSet<(ObjectId, Text)>,
}

impl Rounds {
    /// Whatever was known of this object's dependents no longer counts. Returns the round that has gained work.
    pub(super) fn reset(&mut self, id: &ObjectId, before: Phase, after: Phase) -> Option<Key> {
        if self.next(before).is_some_and(|next| !next.remove(id)) {
            self.ended.remove(id);
        }
        self.next(after)?.insert(id.clone());
        Some(if after == Phase::Waiting { Key::ForegroundRound } else { Key::OrphanRound })
    }

    pub(super) fn has_ended_for(&self, id: &ObjectId) -> bool {
        self.ended.contains(id)
    }

    pub(super) fn may_have_unseen_blockers(&self, id: &ObjectId, owner: &Meta) -> bool {
        let kind = || ObjectId { uid: Uid::default(), ..id.clone() };
        !self.blocked_by_unread.is_empty() && self.blocked_by_unread.contains(&(kind(), owner.namespace.clone()))
    }

    fn next(&mut self, phase: Phase) -> Option<&mut BTreeSet<ObjectId>> {
        match phase {
            Phase::Waiting => Some(&mut self.next_foreground),
            Phase::Orphaning => Some(&mut self.next_orphan),
            Phase::Live | Phase::Terminating => None,
        }
    }
}

impl Collector {
    pub(crate) fn needs_round(&mut self, phase: Phase) -> bool {
        self.rounds.next(phase).is_some_and(|owners| !owners.is_empty())
    }

    /// Takes every owner in this phase that needs a round. The last round of the phase must have finished.
    pub(crate) fn begin_round(&mut self, phase: Phase) -> Round {
        let locate = |id| {
            let vertex = self.graph.get(&id)?;
            Some((id, self.catalog.locate(vertex.resource()?, vertex.meta())))
        };
        let owners = self.rounds.next(phase).map(std::mem::take).unwrap_or_default();
        Round { phase, owners: owners.into_iter().filter_map(locate).collect() }
    }

    /// The watches have caught up since the round began. An owner with an entry in `unrecorded` needs another round.
    pub(crate) fn finish_round(&mut self, Round { phase, owners }: Round, unrecorded: &Ledger) {
        for (id, _) in owners {
            if self.phase(&id) != phase || self.rounds.next(phase).is_some_and(|next| next.contains(&id)) {
                continue;
            }
            if unrecorded.lists(&id.uid) {
                self.due.extend(self.rounds.reset(&id, phase, phase));
                continue;
            }
            self.rounds.ended.insert(id.clone());
            if phase == Phase::Waiting {
                self.wake_dependents(&id);
            }
            self.wake([id]);
        }
    }

    /// Takes the graph to be complete. Nothing may be written on the strength of this.
    pub(crate) fn skip_round(&mut self, phase: Phase) {
        let round = self.begin_round(phase);
        self.finish_round(round, &Ledger::default());
    }

    /// Takes the resources that others can write and the collector cannot read. Where one was last seen to block an
    /// owner, it may have gained dependents of that owner's siblings since, so their foreground deletions wait for it.
    pub(crate) fn set_unreadable(&mut self, resources: &[Shared<ResourceType>]) {
        let mut blocked = HashSet::new();
        if !resources.is_empty() {
            let unread = self.graph.vertices().filter(|it| it.resource().is_some_and(|it| resources.contains(it)));
            for dependent in unread.map(Vertex::meta) {
                let blocking = dependent.owners.iter().filter(|reference| reference.block_owner_deletion);
                let owners = blocking.filter_map(|it| self.catalog.resolve(&Coordinates::claimed(dependent, it)).ok());
                blocked.extend(owners.map(|it| (ObjectId::new(&it.resource, &Uid::default()), it.namespace)));
            }
        }
        if std::mem::replace(&mut self.rounds.blocked_by_unread, blocked) != self.rounds.blocked_by_unread {
            self.wake_all();
        }
    }

    pub(crate) fn awaits_unreadable(&self) -> bool {
        !self.rounds.blocked_by_unread.is_empty()
    }

    pub(crate) fn is_held_by_unreadable(&self, id: &ObjectId) -> bool {
        self.graph.get(id).is_some_and(|vertex| self.rounds.may_have_unseen_blockers(id, vertex.meta()))
    }
}
