//! Room on a node, offered to the parked classes that could use it.
//!
//! Many classes may fit there, and the first few use it up. So a class stays parked until its first pod's turn has come,
//! and sends a representative only if the room is still there.

use std::time::Duration;

use model::{Pod, Shared, Text};

use super::{Class, Queue, Rank};
use crate::Trigger;
use crate::rejection::Blockers;

/// A class that is offered more nodes than this gets an attempt, which costs less than checking each.
const MAX_NODES: usize = if cfg!(test) { 2 } else { 16 };

/// When a pod's turn comes. Those in backoff, by its end, follow the active ones.
pub(super) type Position = (Option<Duration>, Rank);

/// Whether a pod with these blockers could find room on the node now.
pub(super) type FindsRoom<'a> = &'a dyn Fn(&Pod, Blockers, &Text) -> bool;

impl Queue {
    /// For a class without a representative.
    pub(super) fn offer(&mut self, class: Shared<Class>, node: &Text, trigger: Trigger) {
        let Some(parked) = self.parked.get_mut(&class).filter(|parked| !parked.offered.contains(node)) else { return };
        let Some(first) = parked.by_turn.values().next().and_then(|uid| self.entries.get(uid)) else { return };
        parked.woken_by = trigger;
        if parked.offered.len() == MAX_NODES {
            return self.send_representative(class);
        }
        parked.offered.push(node.clone());
        if parked.offered.len() == 1 {
            self.offers.insert((Some(first.backoff_ends).filter(|ends| *ends > self.now), first.rank()), class);
        }
    }

    /// Settles the offers whose turn comes before that of any queued pod.
    pub(super) fn settle_offers(&mut self, finds_room: FindsRoom<'_>) {
        while let Some(offer) = self.offers.first_entry() {
            let active = self.active.keys().next().map(|rank| (None, *rank));
            let queued = active.or_else(|| self.backoff.keys().next().map(|(ends, rank)| (Some(*ends), *rank)));
            if queued.is_some_and(|queued| queued < *offer.key()) {
                return;
            }
            let class = offer.remove();
            let Some(parked) = self.parked.get_mut(&class) else { continue };
            let nodes = std::mem::take(&mut parked.offered);
            if parked.representative.is_none()
                && nodes.iter().any(|node| finds_room(&parked.sample, parked.blockers(), node))
            {
                self.send_representative(class);
            }
        }
    }

    pub(super) fn end_backoff_of_offers(&mut self) {
        let in_backoff = (Some(Duration::ZERO), Rank::default());
        while let Some((&(Some(ends), rank), _)) = self.offers.range(in_backoff..).next()
            && ends <= self.now
        {
            let class = self.offers.remove(&(Some(ends), rank));
            self.offers.extend(class.map(|class| ((None, rank), class)));
        }
    }
}
