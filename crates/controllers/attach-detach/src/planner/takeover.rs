//! Beginning to lead, with only what the cluster records, and ceasing to.

use super::slot::Release;
use super::{Planner, Role};
use crate::identity::{Backing, SlotId};
use crate::protocol::Action;
use crate::view::NodeView;
use jiff::Timestamp;
use model::Text;
use model::storage::VolumeAttachment;
use std::time::Instant;

impl Planner {
    /// Takes over the cluster as it is. Every watch must have caught up, and no request may be out.
    pub(crate) fn lead(&mut self, now: Instant) {
        self.role = Role::Leader;
        for (id, slot) in &mut self.slots {
            slot.tracker.trust_watch(now);
            slot.published = None;
            slot.unwanted_since = None;
            slot.release = Release::No;
            self.slot_agenda.add(id);
            // Deleting a Node does not stop its machine. Without an attachment, a pod is the only record that is left.
            if self.hosts.get(&id.node).is_none_or(|host| host.node().is_none()) {
                slot.lingering |= id.backing == Backing::StatusOnly && !slot.wants.is_empty();
                if self.hosts.get(&id.node).is_none_or(|host| host.last_seen().is_none()) {
                    slot.presumed_in_use = slot.lingering || slot.tracker.is_attached();
                }
                if let Some((volume, attach_state)) = slot.volume.as_ref().zip(slot.attach_state()) {
                    self.multi_attach.hold(volume, id, attach_state);
                }
            }
        }
        let names: Vec<_> = self.hosts.keys().cloned().collect();
        for name in names {
            self.host_agenda.add(&name);
            let Some(host) = self.hosts.get_mut(&name) else { continue };
            host.overwritten = false;
            if let Some(mut node) = host.last_seen().filter(|node| node.managed).cloned() {
                node.attached.retain(|_| host.node().is_some());
                self.adopt(&name, &node);
            }
        }
    }

    fn adopt(&mut self, name: &Text, node: &NodeView) {
        let listed = node.attached.iter().map(|listing| (&listing.name, Some(&listing.device_path)));
        for (volume, device_path) in listed.chain(node.in_use.iter().map(|volume| (volume, None))) {
            let id = SlotId::of_volume(volume, name);
            let Some(slot) = self.named_slot(&id, volume) else { continue };
            if device_path.is_some() {
                slot.published = device_path.cloned();
            } else if id.backing == Backing::StatusOnly && slot.published.is_none() {
                // Such a volume has no other record, and the kubelet may still have it mounted. If a pod turns out to
                // want it there, the kubelet may just as well be waiting for it, and the slot takes its turn.
                slot.lingering = true;
            }
            if let Some(attach_state) = slot.attach_state() {
                self.multi_attach.hold(volume, &id, attach_state);
            }
        }
    }

    /// Names the nameless attachments for which `volume_of` gives the volume that their name is a hash of.
    pub(crate) fn name_attachments(&mut self, volume_of: impl Fn(&VolumeAttachment) -> Option<Text>) {
        let name = |id: &SlotId| {
            let volume = volume_of(self.slots.get(id)?.tracker.watched()?)?;
            (SlotId::of_volume(&volume, &id.node) == *id).then(|| (id.clone(), volume))
        };
        for (id, volume) in self.nameless.ids().filter_map(name).collect::<Vec<_>>() {
            self.named_slot(&id, &volume);
        }
    }

    /// When kube-controller-manager created the newest of its attachments.
    pub(crate) fn last_created_by_stock(&self) -> Option<Timestamp> {
        self.slots.values().filter_map(|slot| slot.tracker.watched()?.created_by_stock_controller).max()
    }

    /// Makes no more requests. Those that are out must still get their replies.
    pub(crate) fn stand_by(&mut self) {
        self.role = Role::Standby;
    }

    /// Stops leading, because kube-controller-manager did what `write` says.
    pub(super) fn yield_to_stock(&mut self, write: String) {
        self.stand_by();
        self.actions = vec![Action::Yield(format!("kube-controller-manager {write}"))];
    }
}
