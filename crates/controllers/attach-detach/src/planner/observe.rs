//! Everything that the planner is told. Nothing here decides; it records, and puts what it touched on the agenda.

use super::attach::report_failure;
use super::slot::Slot;
use super::{Planner, Role};
use crate::identity::SlotId;
use crate::protocol::{Failure, Foreign, Operation, Remark, Reply};
use crate::view::{NodeView, Want};
use model::storage::VolumeAttachment;
use model::{Meta, Text, Uid};
use std::sync::Arc;
use std::time::Instant;

impl Planner {
    pub(crate) fn manages(&self, node: &Text) -> bool {
        self.hosts.get(node).and_then(|host| host.node()).is_some_and(|node| node.managed)
    }

    pub(crate) fn node_changed(&mut self, name: &Text, node: NodeView) {
        let host = self.hosts.entry(name.clone()).or_default();
        if host.node() != Some(&node) {
            if let Some(former) = host.last_seen().filter(|last| last.uid != node.uid) {
                for (id, slot) in self.slots.range_mut(SlotId::all_on(name)) {
                    (slot.presumed_in_use, slot.node_ready_since) = (slot.is_in_use(id, Some(former)), None);
                }
            }
            let overwritten = host.was_overwritten(&node);
            host.overwritten |= overwritten && node.managed;
            host.watch_showed(node.clone());
            self.revisit_node(name);
            match self.role {
                Role::Leader if overwritten && node.managed && node.attached != self.listings(name, &[]) => {
                    self.remarks.push(Remark::Foreign(Foreign::NodeStatus, name.as_str().into()));
                }
                Role::Shadow => self.name_listed(name, &node),
                Role::Leader | Role::Standby => {}
            }
        }
    }

    pub(crate) fn node_removed(&mut self, name: &Text) {
        if let Some(host) = self.hosts.get_mut(name) {
            host.watch_removed();
            self.revisit_node(name);
        }
    }

    fn revisit_node(&mut self, name: &Text) {
        self.host_agenda.add(name);
        for (id, _) in self.slots.range(SlotId::all_on(name)) {
            self.slot_agenda.add(id);
        }
    }

    pub(crate) fn attachment_changed(&mut self, attachment: Arc<VolumeAttachment>) {
        let id = SlotId::of_attachment(&attachment.meta.name, &attachment.node_name);
        let slot = self.slots.entry(id.clone()).or_default();
        let is_new = slot.tracker.watched().is_none_or(|watched| watched.meta.uid != attachment.meta.uid);
        let Meta { name, uid, deleting, .. } = &attachment.meta;
        let is_by_stock = self.role == Role::Leader && is_new && attachment.created_by_stock_controller.is_some();
        if self.role == Role::Leader && *deleting && slot.loses(uid) {
            let is_news = slot.tracker.current().is_none_or(|current| !current.meta.deleting);
            self.remarks.extend(is_news.then(|| Remark::Foreign(Foreign::Detachment, name.clone())));
        }
        slot.tracker.watch_showed(attachment.clone());
        match (&slot.volume, slot.attach_state()) {
            (Some(volume), Some(attach_state)) => self.multi_attach.hold(volume, &id, attach_state),
            (Some(_), None) => {}
            (None, _) => self.nameless.insert(&id, &attachment),
        }
        self.slot_agenda.add(&id);
        if is_by_stock {
            self.yield_to_stock(format!("created VolumeAttachment {name}"));
        }
    }

    pub(crate) fn attachment_removed(&mut self, attachment: &VolumeAttachment) {
        let id = SlotId::of_attachment(&attachment.meta.name, &attachment.node_name);
        if let Some(slot) = self.slots.get_mut(&id) {
            if self.role == Role::Leader && !attachment.meta.deleting && slot.loses(&attachment.meta.uid) {
                self.remarks.push(Remark::Foreign(Foreign::Detachment, attachment.meta.name.clone()));
            }
            slot.tracker.watch_removed(&attachment.meta.uid);
            self.slot_agenda.add(&id);
        }
    }

    /// Records that a pod needs a volume, in place of what that pod asked of it before.
    pub(crate) fn want(&mut self, node: &Text, want: Want) {
        let name = want.volume.name.clone();
        match self.named_slot(&SlotId::of_volume(&name, node), &name) {
            Some(slot) => {
                slot.migrated = want.volume.migrated;
                slot.wants.retain(|other| other.pod.uid != want.pod.uid);
                slot.wants.reserve_exact(1);
                slot.wants.push(want);
            }
            None => tracing::warn!(volume = &*name, node = &**node, "Another volume has the same attachment name"),
        }
    }

    pub(crate) fn unwant(&mut self, node: &Text, volume: &Text, pod: &Uid) {
        let id = SlotId::of_volume(volume, node);
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.wants.retain(|want| want.pod.uid != *pod);
            self.slot_agenda.add(&id);
        }
    }

    /// The slot, now known to be of `volume`. `None` if it is another's, whose handle and driver spell the same text.
    pub(super) fn named_slot(&mut self, id: &SlotId, volume: &Text) -> Option<&mut Slot> {
        let slot = self.slots.entry(id.clone()).or_default();
        if slot.volume.get_or_insert_with(|| volume.clone()) != volume {
            return None;
        }
        if let Some(attach_state) = slot.attach_state() {
            self.multi_attach.hold(volume, id, attach_state);
        }
        self.nameless.remove(id);
        self.slot_agenda.add(id);
        Some(slot)
    }

    pub(crate) fn replied(&mut self, reply: Reply, now: Instant) {
        match reply {
            Reply::NodeRead(name, result) => self.node_read(&name, result, now),
            Reply::StatusWriterRead(name, result) => self.status_writer_read(&name, result),
            Reply::StatusWritten(name, result) => self.status_written(&name, result, now),
            Reply::Created(id, result) => {
                let Some(slot) = self.slots.get_mut(&id) else { return };
                slot.tracker.finish_create(&result, now, self.policy.write_timeout);
                match result {
                    Ok(_) => {}
                    Err(Failure::Conflict(_)) => slot.backoff.fail(now),
                    Err(Failure::Refused(cause) | Failure::Lost(cause)) => {
                        slot.backoff.fail(now);
                        self.remarks.extend(slot.end_attempt(Operation::Attach, false, now));
                        report_failure(&mut self.actions, slot, &cause);
                    }
                }
                self.slot_agenda.add(&id);
            }
            Reply::Read(id, mut result) => {
                let Some(slot) = self.slots.get_mut(&id) else { return };
                if let Ok(found) = &mut result
                    && let Some(other) = found.take_if(|found| found.node != id.node)
                {
                    let cause = format!("attachment {} belongs to node {}", id.attachment_name(), &*other.node);
                    report_failure(&mut self.actions, slot, &cause);
                }
                if let Err(error) = &result {
                    tracing::warn!(attachment = %id.attachment_name(), %error, "Cannot read the attachment");
                    slot.backoff.fail(now);
                }
                // Only a read can tell: a lagging watch also shows attachments that we made and have since removed.
                if let Ok(Some(found)) = &result
                    && self.role == Role::Leader
                    && (!slot.wanted || slot.reported.rival)
                    && slot.tracker.is_stranger(&found.uid)
                    && self.hosts.get(&id.node).and_then(|host| host.node()).is_none_or(|node| node.managed)
                {
                    self.remarks.push(Remark::Foreign(Foreign::Attachment, id.attachment_name().to_string().into()));
                }
                slot.tracker.finish_read(result.as_ref().map(Option::as_ref).map_err(drop), now);
                self.slot_agenda.add(&id);
            }
            Reply::Deleted(id, result) => {
                let Some(slot) = self.slots.get_mut(&id) else { return };
                slot.tracker.finish_delete(&result, now, self.policy.write_timeout);
                if let Err(error) = result {
                    tracing::warn!(attachment = %id.attachment_name(), %error, "Cannot delete the attachment");
                    self.remarks.extend(slot.end_attempt(Operation::Detach, false, now));
                    slot.backoff.fail(now);
                }
                self.slot_agenda.add(&id);
            }
        }
    }
}
