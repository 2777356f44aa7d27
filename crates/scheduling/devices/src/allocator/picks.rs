//! Taking a device beside the picks so far, and giving it back.

use super::Allocator;
use crate::demand::Ask;
use crate::records::{Attribute, Relation};

impl<'a> Allocator<'a> {
    /// Admin access shares a device with other claims, but no claim has a device twice unless it is shareable.
    pub(super) fn is_available(&self, ask: usize, offer: usize) -> bool {
        let (ask, offered) = (&self.demand.asks[ask], &self.node_devices.offers[offer]);
        let users = if offered.device.is_shareable() { &[] } else { &self.users[offer][..] };
        if ask.wanted.admin_access { users.last() != Some(&ask.claim) } else { users.is_empty() && !offered.held }
    }

    /// Whether taints, capacities and counters allow the offer.
    pub(super) fn is_admitted(&self, ask: usize, offer: usize) -> bool {
        self.uses.admit(self.node_devices.offers[offer], &self.demand.asks[ask].wanted).is_some()
    }

    /// The offer's value of the attribute that a constraint is about.
    pub(super) fn value(&self, constraint: usize, offer: usize) -> Option<&'a Attribute> {
        self.node_devices.offers[offer].device.profile.attribute(&self.demand.constraints[constraint].1)
    }

    /// Whether the ask's constraints allow the offer.
    pub(super) fn agrees(&self, ask: usize, offer: usize) -> bool {
        self.demand.asks[ask].constraints.iter().all(|&constraint| {
            let values = &self.values[constraint];
            self.value(constraint, offer).is_some_and(|value| match self.demand.constraints[constraint].0 {
                Relation::Match => values.first().is_none_or(|first| *first == value),
                Relation::Distinct => !values.contains(&value),
            })
        })
    }

    /// Takes an available offer if it is admitted and agrees.
    pub(super) fn pick(&mut self, ask: usize, offer: usize) -> bool {
        let Ask { claim, constraints, wanted, .. } = &self.demand.asks[ask];
        let admitted = self.agrees(ask, offer).then(|| self.uses.admit(self.node_devices.offers[offer], wanted));
        let Some(admitted) = admitted.flatten() else { return false };
        for &constraint in constraints {
            let value = self.value(constraint, offer);
            self.values[constraint].extend(value);
        }
        self.uses.push(admitted);
        self.users[offer].push(*claim);
        self.picks.push((ask, offer));
        true
    }

    pub(super) fn undo_to(&mut self, picks: usize) {
        self.uses.truncate(picks);
        for (ask, offer) in self.picks.drain(picks..) {
            self.users[offer].pop();
            for &constraint in &self.demand.asks[ask].constraints {
                self.values[constraint].pop();
            }
        }
    }
}
