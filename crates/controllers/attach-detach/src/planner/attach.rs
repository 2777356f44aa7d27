//! The way of a wanted volume: wait for other nodes, create the attachment, wait for the driver, publish.

use super::Planner;
use super::multi_attach::AttachState;
use super::slot::{Release, Slot};
use super::time::{Backoff, Clock, DRIVER_TIMEOUT};
use crate::identity::{Backing, SlotId, csi_parts};
use crate::protocol::{Action, Notice, Operation, Request};
use crate::view::{Volume, Want};
use model::Text;

impl Planner {
    pub(super) fn attach(&mut self, id: &SlotId, slot: &mut Slot, clock: &mut Clock) {
        slot.release = Release::No;
        if slot.published.is_some() {
            slot.unwanted_since = None;
            return;
        }
        slot.awaited_since.get_or_insert(clock.now);
        let Some(want) = slot.deciding_want() else { return };
        let (volume, lapsed) = (want.volume.clone(), want.lapsed);

        if id.backing == Backing::StatusOnly {
            // Two lingering slots must not wait for each other.
            slot.lingering = false;
            if self.has_turn(id, slot, &volume, AttachState::Unpublished) {
                self.publish(id, slot, clock);
            }
        } else if slot.tracker.is_attached() {
            // A second attachment is not of our making, but the volume can still be kept from a second mount.
            if self.has_turn(id, slot, &volume, AttachState::Published) {
                self.publish(id, slot, clock);
            }
        } else if slot.tracker.exists() {
            self.await_driver(slot, &volume, clock);
            self.replace_if_stuck(id, slot, &volume, clock);
        } else if !lapsed
            && slot.tracker.is_idle()
            && self.has_turn(id, slot, &volume, AttachState::Unpublished)
            && slot.backoff.allows(clock)
        {
            slot.tracker.begin_create();
            (slot.reported.wait, slot.reported.pending) = (None, None);
            slot.reported.attempt = Some(clock.now);
            self.send(Request::CreateAttachment(id.clone(), volume));
        }
    }

    fn publish(&mut self, id: &SlotId, slot: &mut Slot, clock: &Clock) {
        tracing::info!(volume = slot.volume.as_deref(), node = &*id.node, "Attached");
        let since = slot.awaited_since.take();
        self.remark_on_success(slot, Operation::Attach, since, clock.now);
        slot.published = Some(Text::default());
        slot.unwanted_since = None;
        slot.backoff = Backoff::default();
        slot.reported = Default::default();
        (slot.turn, slot.turns_lost) = (None, 0);
        self.host_agenda.add(&id.node);
        notify(&mut self.actions, slot, |want| Notice::Attached { volume: want.volume.label.clone() });
    }

    /// Whether no other node's hold stands in the way. If one does, the slot waits for it.
    pub(super) fn has_turn(&mut self, id: &SlotId, slot: &mut Slot, volume: &Volume, least: AttachState) -> bool {
        if !volume.exclusive {
            return true;
        }
        self.name_attachments_of(slot, volume);
        let rivals = self.multi_attach.rivals(&volume.name, &id.node, least);
        let Some(rival) = rivals.first() else {
            slot.waiting = !slot.tracker.exists() && self.multi_attach.has_waiter_before(&volume.name, slot.turn);
            return !slot.waiting;
        };
        slot.waiting = true;
        if !std::mem::replace(&mut slot.reported.rival, true) {
            let (name, node, other) = (&*volume.name, &*id.node, &*rival.node);
            if slot.tracker.exists() {
                tracing::error!(volume = name, node, other, "A single-node volume has attachments on two nodes");
            } else {
                tracing::info!(volume = name, node, other, "Waiting for another node to give up the volume");
            }
            let users = rivals.iter().filter_map(|rival| self.slots.get(rival)).flat_map(|rival| &rival.wants);
            notify(&mut self.actions, slot, |want| {
                let (near, far): (Vec<_>, Vec<_>) =
                    users.clone().partition(|user| user.pod.namespace == want.pod.namespace);
                let mut neighbours: Vec<_> = near.into_iter().map(|user| user.pod.name.clone()).collect();
                neighbours.sort();
                Notice::HeldElsewhere { volume: want.volume.label.clone(), neighbours, strangers: far.len() }
            });
        }
        false
    }

    /// Finds the volume's attachments among those that no pod or node status accounts for.
    fn name_attachments_of(&mut self, slot: &mut Slot, volume: &Volume) {
        let mut found = self.nameless.with_source(volume);
        if std::mem::replace(&mut slot.searched, self.nameless.generation) != self.nameless.generation {
            found.extend(self.nameless.named_after(volume));
        }
        for id in found {
            self.named_slot(&id, &volume.name);
        }
    }

    /// Tells the pods what the driver says when that changes, and why they still wait every so often.
    fn await_driver(&mut self, slot: &mut Slot, volume: &Volume, clock: &mut Clock) {
        let cause = match slot.tracker.deleting_since() {
            Some(_) => Some("volume attachment is being deleted"),
            None => slot.tracker.current().and_then(|attachment| attachment.attach_error.as_deref()),
        };
        let is_news = cause.is_some() && cause != slot.reported.cause.as_deref();
        let since = *slot.reported.wait.get_or_insert(clock.now);
        slot.reported.attempt.get_or_insert(since);
        if !is_news && !clock.reached(since + DRIVER_TIMEOUT) {
            return;
        }
        let cause = cause.map(str::to_owned).unwrap_or_else(|| {
            let (driver, handle) = csi_parts(&volume.name).unwrap_or_default();
            format!("timed out waiting for external-attacher of {driver} CSI driver to attach volume {handle}")
        });
        report_failure(&mut self.actions, slot, &cause);
        self.remarks.extend(slot.end_attempt(Operation::Attach, false, clock.now));
        slot.reported.attempt = Some(clock.now);
        slot.reported.cause = Some(cause);
        slot.reported.wait = Some(clock.now);
        clock.reached(clock.now + DRIVER_TIMEOUT);
    }
}

pub(super) fn report_failure(actions: &mut Vec<Action>, slot: &Slot, cause: &str) {
    tracing::warn!(volume = slot.volume.as_deref(), cause, "Cannot attach");
    notify(actions, slot, |want| Notice::Failed { volume: want.volume.label.clone(), cause: cause.to_owned() });
}

fn notify(actions: &mut Vec<Action>, slot: &Slot, notice: impl Fn(&Want) -> Notice) {
    actions.extend(slot.wants.iter().map(|want| Action::Notify(want.pod.clone(), notice(want))));
}
