//! When an orphaning owner may go.
//!
//! Once it has gone, a reference to it looks like any dangling one. So its finalizer stays until a *round*, begun after
//! its deletion was seen, has brought every watch up to date, or has put in the ledger what it could not read.

use model::Uid;

use super::Collector;
use crate::catalog::Target;
use crate::graph::Phase;
use crate::ledger::{Ledger, Scope};

/// The owners that share one catching-up of the watches.
#[derive(Debug)]
pub struct Round {
    owners: Vec<(Uid, Target)>,
}

impl Round {
    pub fn owners(&self) -> &[(Uid, Target)] {
        &self.owners
    }

    /// Whether cluster-scoped resources must be read too. They cannot hold a namespaced owner's dependents.
    pub fn is_cluster_wide(&self) -> bool {
        self.owners.iter().any(|(_, target)| !target.resource.namespaced)
    }

    /// What the ledger must hold before this round can finish with some scopes unread.
    pub fn entries(&self, unread: &[Scope]) -> Ledger {
        unread.iter().flat_map(|scope| self.owners.iter().map(|(uid, _)| (scope.clone(), uid.clone()))).collect()
    }
}

impl Collector {
    pub(crate) fn needs_round(&self) -> bool {
        !self.unswept.is_empty()
    }

    pub fn begin_round(&mut self) -> Option<Round> {
        let locate = |uid| {
            let vertex = self.graph.get(&uid)?;
            Some((uid, self.catalog.locate(vertex.resource()?, vertex.meta())))
        };
        let owners: Vec<_> = std::mem::take(&mut self.unswept).into_iter().filter_map(locate).collect();
        (!owners.is_empty()).then_some(Round { owners })
    }

    /// Everything but `unread` has caught up since the round began. An owner goes on only if the ledger covers the
    /// rest; otherwise it waits for another round.
    pub fn finish_round(&mut self, round: Round, unread: &[Scope]) {
        for (uid, _) in round.owners {
            if self.phase(&uid) != Phase::Orphaning || self.unswept.contains(&uid) {
                continue;
            }
            if unread.iter().all(|scope| self.is_recorded(scope, &uid)) {
                self.swept.insert(uid.clone());
                self.wake([uid]);
            } else {
                self.unswept.insert(uid);
            }
        }
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref()
    }

    /// Takes the ledger as the API server has confirmed it.
    pub fn set_ledger(&mut self, ledger: Ledger) {
        let previous = self.ledger.take().unwrap_or_default();
        let added = ledger.without(&previous);
        self.ledger = Some(ledger);
        for (_, owner) in added.entries() {
            self.wake_dependents(owner);
        }
    }

    /// The entries that are no longer needed, given scopes that have caught up since the ledger was last set.
    pub fn settled(&self, read: &[Scope]) -> Ledger {
        let entries = self.ledger.iter().flat_map(Ledger::entries);
        let done = entries.filter(|(scope, owner)| read.contains(scope) && !self.graph.has_dependents(owner));
        done.map(|(scope, owner)| (scope.clone(), owner.clone())).collect()
    }

    /// Whether references to this owner are to be stripped rather than judged.
    pub(super) fn is_released(&self, owner: &Uid) -> bool {
        self.phase(owner) == Phase::Orphaning || self.ledger.as_ref().is_some_and(|ledger| ledger.lists(owner))
    }

    /// A dependent in a recorded scope is safe already, and may be impossible to patch.
    pub(super) fn has_let_go(&self, owner: &Uid) -> bool {
        self.swept.contains(owner)
            && self.graph.dependents(owner).all(|dependent| {
                let mut scopes = dependent.resource().into_iter().flat_map(|resource| Scope::around(resource));
                scopes.any(|scope| self.is_recorded(&scope, owner))
            })
    }

    fn is_recorded(&self, scope: &Scope, owner: &Uid) -> bool {
        self.ledger.as_ref().is_some_and(|ledger| ledger.holds(scope, owner))
    }
}
