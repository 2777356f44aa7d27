//! Which pod gets the next attempt.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Pod, Uid};

use super::offers::FindsRoom;
use super::{Entry, Queue, Rank, State};
use crate::{Stage, Trigger, WriteGroup};

impl Queue {
    /// Takes the first pod that need not wait. A pod that must wait is still taken before a less important one, which
    /// might otherwise get its room.
    pub(crate) fn pop(&mut self, must_wait: &dyn Fn(&Pod) -> bool, finds_room: FindsRoom<'_>) -> Option<Arc<Pod>> {
        let now = self.now;
        loop {
            let uid = self.next(must_wait, finds_room)?;
            let paused_until = self.bind_failures.paused_until(&self.entries.get(&uid)?.pod, now);
            let entry = self.take_out(&uid)?;
            if let Some(until) = paused_until {
                entry.backoff_ends = until;
                self.back_off(&uid, false, Trigger::FAILED);
                self.replace_paused_representative(&uid);
                continue;
            }
            entry.attempted_at = now;
            if entry.failures == 0 {
                entry.first_attempted_at = now;
            }
            return Some(entry.pod.clone());
        }
    }

    /// A class may span workloads, so its first pod that is not paused takes over. The paused ones stay parked, and
    /// follow this one if it is placed after the pause.
    fn replace_paused_representative(&mut self, uid: &Uid) {
        let Some(class) = self.entries.get(uid).and_then(|entry| entry.represents.clone()) else { return };
        let Some(parked) = self.parked.get(&class).filter(|parked| parked.representative.as_ref() == Some(uid)) else {
            return;
        };
        let may_go = |entry: &Entry| self.bind_failures.paused_until(&entry.pod, self.now).is_none();
        let next = parked.by_turn.values().find(|other| self.entries.get(*other).is_some_and(may_go)).cloned();
        self.set_representative(class, next);
    }

    fn next(&mut self, must_wait: &dyn Fn(&Pod) -> bool, finds_room: FindsRoom<'_>) -> Option<Uid> {
        let first = self.first_that_need_not_wait(must_wait, finds_room);
        let postponed = || self.postponed.values().filter_map(BTreeMap::first_key_value);
        let may_go = |uid: &Uid| self.entries.get(uid).is_some_and(|entry| !must_wait(&entry.pod));
        let resumed = postponed().filter(|(_, uid)| may_go(uid)).map(|(rank, uid)| (*rank, uid.clone()));
        let (rank, uid) = resumed.chain(first).min_by_key(|(rank, _)| *rank)?;
        let more_important = postponed().filter(|(other, _)| other.0 < rank.0).min_by_key(|(rank, _)| **rank);
        Some(more_important.map_or(uid, |(_, uid)| uid.clone()))
    }

    /// Postpones the pods ahead of it.
    fn first_that_need_not_wait(
        &mut self,
        must_wait: &dyn Fn(&Pod) -> bool,
        finds_room: FindsRoom<'_>,
    ) -> Option<(Rank, Uid)> {
        loop {
            self.settle_offers(finds_room);
            let uid = self.active.values().next().or_else(|| self.backoff.values().next())?.clone();
            let entry = self.entries.get(&uid)?;
            if !must_wait(&entry.pod) {
                return Some((entry.rank(), uid));
            }
            self.postpone(uid);
        }
    }

    fn postpone(&mut self, uid: Uid) {
        let Some(entry) = self.take_out(&uid) else { return };
        (entry.state, entry.stage) = (State::Postponed, Some(Stage::Active));
        let (group, rank) = (WriteGroup::of(&entry.pod), entry.rank());
        self.waiting[Stage::Active as usize] += 1;
        self.postponed.entry(group).or_default().insert(rank, uid);
    }
}
