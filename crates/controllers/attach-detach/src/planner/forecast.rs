//! The shadow's plan: the same rules as the leader's, put to the cluster as another controller leaves it.

use super::detach::{DetachPermission, permission};
use super::multi_attach::AttachState;
use super::slot::Slot;
use super::time::Clock;
use super::{Planner, Role};
use crate::identity::{Backing, SlotId};
use crate::protocol::{AttachmentRecords, Forecast, Remark};
use crate::view::NodeView;
use model::Text;
use std::time::Instant;

impl Planner {
    /// Like [`Self::lead`], but from now on each decision is a [`Forecast`].
    pub(crate) fn shadow(&mut self, now: Instant) {
        self.lead(now);
        self.role = Role::Shadow;
    }

    pub(super) fn name_listed(&mut self, name: &Text, node: &NodeView) {
        for listing in &node.attached {
            self.named_slot(&SlotId::of_volume(&listing.name, name), &listing.name);
        }
    }

    pub(super) fn foresee(&mut self, id: &SlotId, slot: &mut Slot, clock: &mut Clock) {
        slot.tracker.trust_watch(clock.now);
        slot.waiting = false;
        if id.backing == Backing::Foreign {
            return;
        }
        let host = self.hosts.entry(id.node.clone()).or_default();
        let (node, last_seen) = (host.node(), host.last_seen());
        let listing = node.and_then(|node| node.attached.iter().find(|it| Some(&it.name) == slot.volume.as_ref()));
        slot.published = listing.map(|listing| listing.device_path.clone());
        let attachment = slot.tracker.watched().is_some_and(|watched| !watched.meta.deleting);
        let is = AttachmentRecords { attachment, listing: listing.is_some() };
        let was = std::mem::replace(&mut slot.seen, is);

        let in_use = slot.is_in_use(id, last_seen);
        let would = if node.is_some_and(|node| !node.managed) {
            slot.leave_to_kubelet(id, in_use);
            AttachmentRecords { attachment: Some(is.attachment), listing: Some(is.listing) }
        } else if node.is_some() && slot.is_needed(in_use) {
            (slot.unwanted_since, slot.lingering) = (None, false);
            self.foresee_attach(id, slot)
        } else {
            slot.unwanted_since.get_or_insert(clock.now);
            let held = permission(self.policy, id, slot, last_seen, clock) == DetachPermission::Withheld;
            // If the volume is detached all the same, the slot stays to see whether the node's permission follows.
            slot.lingering = held;
            AttachmentRecords { attachment: (!held).then_some(false), listing: (!held).then_some(false) }
        };
        let pod = slot.deciding_want().map(|want| want.pod.clone());
        let forecast = Forecast { id: id.clone(), volume: slot.volume.clone(), pod, was, is, would };
        self.remarks.push(Remark::Forecast(Box::new(forecast)));
    }

    fn foresee_attach(&mut self, id: &SlotId, slot: &mut Slot) -> AttachmentRecords<Option<bool>> {
        let Some(want) = slot.deciding_want() else { return AttachmentRecords::default() };
        let (volume, lapsed) = (want.volume.clone(), want.lapsed);
        if id.backing == Backing::StatusOnly {
            let listing = self.has_turn(id, slot, &volume, AttachState::Unpublished).then_some(true);
            return AttachmentRecords { attachment: None, listing };
        }
        let going = slot.tracker.watched().is_some_and(|watched| watched.meta.deleting);
        let attachment =
            (!lapsed && !going && self.has_turn(id, slot, &volume, AttachState::Unpublished)).then_some(true);
        let listing = if slot.tracker.is_attached() {
            self.has_turn(id, slot, &volume, AttachState::Published).then_some(true)
        } else {
            self.policy.verify.then_some(false)
        };
        AttachmentRecords { attachment, listing }
    }
}
