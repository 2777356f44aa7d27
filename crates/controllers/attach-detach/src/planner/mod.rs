//! Decides what to attach, publish and detach. It does no I/O and is given the time.
//!
//! ```text
//! pods ──want──▶ Slot (one volume on one node) ◀──tracker── VolumeAttachment
//!                 │                        │
//!       Contest (one volume)          Host (one node) ◀── Node
//!       who holds it, who waits       the one writer of `volumesAttached`
//! ```
//!
//! Observations and replies change this state and put slots and hosts on an agenda. [`Planner::plan`] then decides
//! for those alone: slots first, so that a host writes everything that is ready in one patch.

mod attach;
mod census;
mod detach;
mod forecast;
mod host;
mod inspect;
mod multi_attach;
mod nameless;
mod observe;
mod replace;
mod slot;
mod takeover;
mod time;
mod tracker;

pub(crate) use census::Tally;

use crate::identity::{Backing, SlotId};
use crate::protocol::{Action, Notice, Operation, Remark, Request};
use crate::view::PodRef;
use host::Host;
use model::Text;
use multi_attach::MultiAttachIndex;
use nameless::Nameless;
use slot::Slot;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use time::{Agenda, Clock};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// Detach a volume that is in use on a node that is not ready, once no pod has wanted it for six minutes.
    pub(crate) force_detach: bool,
    /// Withdraw a published volume whose VolumeAttachment no longer says that it is attached.
    pub(crate) verify: bool,
    /// How long a write whose reply was lost can still land.
    pub(crate) write_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Standby,
    Leader,
    /// Takes the cluster as it is at every turn, and only says what it would do.
    Shadow,
}

pub(crate) struct Planner {
    policy: Policy,
    role: Role,
    slots: BTreeMap<SlotId, Box<Slot>>,
    /// Slots known only from a VolumeAttachment, so that their volume has no name yet.
    nameless: Nameless,
    multi_attach: MultiAttachIndex,
    hosts: HashMap<Text, Host>,
    slot_agenda: Agenda<SlotId>,
    host_agenda: Agenda<Text>,
    actions: Vec<Action>,
    remarks: Vec<Remark>,
}

impl Planner {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            policy,
            role: Role::Standby,
            slots: BTreeMap::new(),
            nameless: Nameless::default(),
            multi_attach: MultiAttachIndex::default(),
            hosts: HashMap::new(),
            slot_agenda: Agenda::new(),
            host_agenda: Agenda::new(),
            actions: Vec::new(),
            remarks: Vec::new(),
        }
    }

    pub(crate) fn is_standing_by(&self) -> bool {
        self.role == Role::Standby
    }

    pub(crate) fn take_remarks(&mut self) -> Vec<Remark> {
        std::mem::take(&mut self.remarks)
    }

    /// Makes up to so many `decisions` on what changed or came due. A planner that is not leading only tidies up.
    pub(crate) fn plan(&mut self, decisions: usize, now: Instant) -> Vec<Action> {
        for _ in 0..decisions {
            if let Some(id) = self.slot_agenda.take(now) {
                self.plan_slot(&id, now);
            } else if let Some(node) = self.host_agenda.take(now) {
                self.plan_host(&node, now);
            } else {
                break;
            }
        }
        std::mem::take(&mut self.actions)
    }

    /// Whether [`Self::plan`] has left changes for its next call.
    pub(crate) fn has_undecided(&self) -> bool {
        self.slot_agenda.has_due() || self.host_agenda.has_due()
    }

    /// When to call [`Self::plan`] again if nothing happens before.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.slot_agenda.next_deadline().into_iter().chain(self.host_agenda.next_deadline()).min()
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        let no_deleted_nodes = self.hosts.values().all(|host| host.node().is_some());
        self.slots.is_empty()
            && self.nameless.is_empty()
            && self.multi_attach == MultiAttachIndex::default()
            && no_deleted_nodes
    }

    fn plan_slot(&mut self, id: &SlotId, now: Instant) {
        let Some(mut slot) = self.slots.remove(id) else { return };
        let mut clock = Clock::new(now);
        if slot.presumed_in_use {
            slot.review_presumed_use(id, self.hosts.get(&id.node).and_then(Host::node), &mut clock);
        }
        match self.role {
            Role::Standby => slot.tracker.trust_watch(now),
            Role::Leader => self.decide(id, &mut slot, &mut clock),
            Role::Shadow => self.foresee(id, &mut slot, &mut clock),
        }
        if let Some(volume) = &slot.volume {
            for other in self.multi_attach.update(volume, id, slot.attach_state(), slot.waiting.then_some(slot.turn)) {
                self.slot_agenda.add(&other);
            }
        }
        if slot.wants.is_empty() && !slot.may_hold() {
            self.nameless.remove(id);
            self.host_agenda.add(&id.node);
        } else {
            self.slot_agenda.revisit(id, clock);
            self.slots.insert(id.clone(), slot);
        }
    }

    fn decide(&mut self, id: &SlotId, slot: &mut Slot, clock: &mut Clock) {
        slot.waiting = false;
        slot.abandoned = false;
        if id.backing == Backing::Foreign {
            return slot.tracker.trust_watch(clock.now);
        }
        let host = self.hosts.entry(id.node.clone()).or_default();
        let in_use = slot.is_in_use(id, host.last_seen());
        let managed = host.node().map(|node| node.managed);
        let wanted = managed == Some(true) && slot.is_needed(in_use);
        slot.set_wanted(wanted);

        if slot.tracker.begin_read(&slot.backoff, clock) {
            self.send(Request::ReadAttachment(id.clone()));
        }
        if id.backing == Backing::Csi && self.policy.verify && !slot.tracker.is_attached() {
            self.withdraw(id, slot);
        }
        slot.may_be_mounted &= in_use;
        if managed == Some(false) {
            slot.leave_to_kubelet(id, in_use);
        } else if wanted {
            self.attach(id, slot, clock);
        } else {
            self.detach(id, slot, clock);
        }
    }

    fn remark_on_success(&mut self, slot: &mut Slot, operation: Operation, since: Option<Instant>, now: Instant) {
        if let Some((volume, since)) = slot.volume.clone().zip(since) {
            self.remarks.extend(slot.end_attempt(operation, true, now));
            self.remarks.push(Remark::Took { operation, volume, time: now.saturating_duration_since(since) });
        }
    }

    fn withdraw(&mut self, id: &SlotId, slot: &mut Slot) {
        if slot.published.take().is_some() {
            slot.may_be_mounted = true;
            tracing::warn!(volume = slot.volume.as_deref(), node = &*id.node, "Volume is no longer attached");
            self.host_agenda.add(&id.node);
        }
    }

    /// The tracker must be idle, and know of an attachment.
    fn delete(&mut self, id: &SlotId, slot: &mut Slot) {
        if let Some(uid) = slot.tracker.begin_delete() {
            let driver = slot.tracker.watched().map(|attachment| attachment.attacher.clone()).unwrap_or_default();
            self.send(Request::DeleteAttachment { id: id.clone(), uid, driver });
        }
    }

    pub(crate) fn notify(&mut self, pod: PodRef, notice: Notice) {
        self.actions.push(Action::Notify(pod, notice));
    }

    fn send(&mut self, request: Request) {
        self.actions.push(Action::Send(request));
    }
}
