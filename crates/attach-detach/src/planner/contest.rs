//! For each volume, the nodes that hold it and the nodes that wait for them to let go.

use crate::identity::SlotId;
use model::Text;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grip {
    Unpublished,
    Published,
}

#[derive(Default, PartialEq)]
pub(super) struct Contests {
    holders: BTreeMap<(Text, Option<SlotId>), Grip>,
    waiters: BTreeSet<(Text, Option<SlotId>)>,
}

/// The key just before those of a volume's slots.
fn start_of(volume: &Text) -> (Text, Option<SlotId>) {
    (volume.clone(), None)
}

impl Contests {
    /// Counts a slot as a holder at once, since a rival may be decided on before it is.
    pub(super) fn hold(&mut self, volume: &Text, id: &SlotId, grip: Grip) {
        let held = self.holders.entry((volume.clone(), Some(id.clone()))).or_insert(grip);
        *held = grip.max(*held);
    }

    /// Records the outcome of a decision, and returns the waiters that it may have unblocked.
    pub(super) fn update<'a>(
        &'a mut self,
        volume: &'a Text,
        id: &SlotId,
        grip: Option<Grip>,
        waiting: bool,
    ) -> impl Iterator<Item = &'a SlotId> + use<'a> {
        let key = (volume.clone(), Some(id.clone()));
        let before = match grip {
            Some(grip) => self.holders.insert(key.clone(), grip),
            None => self.holders.remove(&key),
        };
        if waiting {
            self.waiters.insert(key);
        } else {
            self.waiters.remove(&key);
        }
        let waiters = (grip < before).then(|| self.waiters.range(start_of(volume)..)).into_iter().flatten();
        waiters.take_while(move |(of, _)| of == volume).filter_map(|(_, id)| id.as_ref())
    }

    /// The slots that hold `volume` on nodes other than `node`, at least as firmly as `least`.
    pub(super) fn rivals(&self, volume: &Text, node: &Text, least: Grip) -> Vec<SlotId> {
        let holders = self.holders.range(start_of(volume)..).take_while(|((of, _), _)| of == volume);
        let firm = holders.filter(|(_, grip)| **grip >= least).filter_map(|((_, id), _)| id.as_ref());
        firm.filter(|id| id.node != *node).cloned().collect()
    }
}
