//! Makes sure that the graph has an owner's dependents before its foreground or orphan deletion ends.
//!
//! The owner's finalizer stays until a *round*, begun after its deletion was seen, has brought every watch up to date.
//! The owner is then *swept*.

use std::collections::{BTreeSet, HashSet};

use super::Collector;
use crate::catalog::Target;
use crate::graph::{ObjectId, Phase};
use crate::ledger::{Ledger, Scope};

/// Owners, each with an unread scope that is known to hold none of its dependents.
pub(crate) type Exemptions = HashSet<(Scope, ObjectId)>;

/// The owners, all in one phase, that share one catching-up of the watches.
#[derive(Debug)]
pub struct Round {
    phase: Phase,
    owners: Vec<(ObjectId, Target)>,
    exempt: Exemptions,
}

impl Round {
    pub fn owners(&self) -> &[(ObjectId, Target)] {
        &self.owners
    }

    /// Whether cluster-scoped resources must be read too. They cannot hold a namespaced owner's dependents.
    pub fn is_cluster_wide(&self) -> bool {
        self.owners.iter().any(|(_, target)| !target.resource.namespaced)
    }

    /// What the ledger must hold before a round of orphaning owners can finish with some scopes unread.
    pub fn entries(&self, unread: &[Scope]) -> Ledger {
        let pairs = unread.iter().flat_map(|scope| self.owners.iter().map(|(id, _)| (scope.clone(), id.clone())));
        pairs.filter(|pair| !self.exempt.contains(pair)).map(|(scope, id)| (scope, id.uid)).collect()
    }

    pub(crate) fn exempt(&mut self, exemptions: Exemptions) {
        self.exempt = exemptions;
    }
}

/// An owner that is in a round is in none of these sets.
#[derive(Default)]
pub(super) struct Sweeps {
    unswept_waiting: BTreeSet<ObjectId>,
    unswept_orphaning: BTreeSet<ObjectId>,
    swept: HashSet<ObjectId>,
}

impl Sweeps {
    /// Whatever was known of this object's dependents no longer counts.
    pub(super) fn reset(&mut self, id: &ObjectId, before: Phase, after: Phase) {
        if self.unswept(before).is_some_and(|unswept| !unswept.remove(id)) {
            self.swept.remove(id);
        }
        if let Some(unswept) = self.unswept(after) {
            unswept.insert(id.clone());
        }
    }

    pub(super) fn is_swept(&self, id: &ObjectId) -> bool {
        self.swept.contains(id)
    }

    fn unswept(&mut self, phase: Phase) -> Option<&mut BTreeSet<ObjectId>> {
        match phase {
            Phase::Waiting => Some(&mut self.unswept_waiting),
            Phase::Orphaning => Some(&mut self.unswept_orphaning),
            Phase::Live | Phase::Terminating => None,
        }
    }
}

impl Collector {
    pub(crate) fn needs_round(&self, phase: Phase) -> bool {
        match phase {
            Phase::Waiting => !self.sweeps.unswept_waiting.is_empty(),
            Phase::Orphaning => !self.sweeps.unswept_orphaning.is_empty(),
            Phase::Live | Phase::Terminating => false,
        }
    }

    /// Takes every owner in this phase that needs a round. The last round of the phase must have finished.
    pub fn begin_round(&mut self, phase: Phase) -> Option<Round> {
        let locate = |id| {
            let vertex = self.graph.get(&id)?;
            Some((id, self.catalog.locate(vertex.resource()?, vertex.meta())))
        };
        let owners: Vec<_> = std::mem::take(self.sweeps.unswept(phase)?).into_iter().filter_map(locate).collect();
        (!owners.is_empty()).then_some(Round { phase, owners, exempt: Exemptions::new() })
    }

    /// Everything but `unread` has caught up since the round began. An owner goes on only if the ledger covers the
    /// rest; otherwise it waits for another round.
    pub fn finish_round(&mut self, Round { phase, owners, exempt }: Round, unread: &[Scope]) {
        for (id, _) in owners {
            if self.phase(&id) != phase || self.sweeps.unswept(phase).is_some_and(|unswept| unswept.contains(&id)) {
                continue;
            }
            let is_exempt = |scope: &Scope| exempt.contains(&(scope.clone(), id.clone()));
            if !unread.iter().all(|scope| self.is_recorded(scope, &id.uid) || is_exempt(scope)) {
                self.sweeps.reset(&id, phase, phase);
                continue;
            }
            self.sweeps.swept.insert(id.clone());
            if phase == Phase::Waiting {
                self.wake_dependents(&id);
            }
            self.wake([id]);
        }
    }
}
