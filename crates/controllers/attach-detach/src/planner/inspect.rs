//! Reads off where a plan has left a volume's slots.

use super::Planner;
use super::detach::{DetachPermission, permission};
use super::multi_attach::AttachState;
use super::slot::Slot;
use super::time::Clock;
use crate::identity::{Backing, SlotId};
use crate::inspect::{Outlook, Presence};
use model::Text;
use model::storage::AttachmentSource;
use std::time::Instant;

impl Planner {
    /// The slots of the PersistentVolume `label`, whose unique name is `volume` if it has one.
    pub(crate) fn presences(&self, label: &Text, volume: Option<&Text>, now: Instant) -> Vec<Presence> {
        let source = AttachmentSource::Volume(label.clone());
        let its = self.slots.iter().filter(|(id, slot)| {
            slot.tracker.watched().is_some_and(|attachment| attachment.source == source)
                || volume.is_some_and(|volume| SlotId::of_volume(volume, &id.node) == **id)
        });
        let presence = |id: &SlotId, slot: &Slot| {
            let node = self.hosts.get(&id.node).and_then(|host| host.last_seen());
            let pods = slot.wants.iter().map(|want| format!("{}/{}", want.pod.namespace, want.pod.name));
            let mut wanted_by: Vec<_> = pods.collect();
            wanted_by.sort();
            Presence {
                node: id.node.clone(),
                wanted_by,
                attachment: slot.tracker.watched().map(|found| (found.meta.name.as_str().into(), found.attached)),
                listed: node.is_some_and(|node| node.attached.iter().any(|listing| Some(&listing.name) == volume)),
                in_use: slot.is_in_use(id, node),
                outlook: self.outlook(id, slot, now),
            }
        };
        its.map(|(id, slot)| presence(id, slot)).collect()
    }

    fn outlook(&self, id: &SlotId, slot: &Slot, now: Instant) -> Outlook {
        let (node, mut clock) = (self.hosts.get(&id.node).and_then(|host| host.last_seen()), Clock::new(now));
        if id.backing == Backing::Foreign || node.is_some_and(|node| !node.managed) {
            return Outlook::LeftAlone;
        }
        let attachment = slot.tracker.watched();
        let detaching = attachment.filter(|attachment| attachment.meta.deleting);
        let awaits_detach = detaching.map(|attachment| Outlook::AwaitsDetach(attachment.detach_error.clone()));
        if let Some(volume) = slot.volume.as_ref().filter(|_| slot.waiting) {
            let rivals = self.multi_attach.rivals(volume, &id.node, AttachState::Unpublished);
            return Outlook::AwaitsNodes(rivals.into_iter().map(|rival| rival.node).collect());
        }
        if slot.wanted {
            return match (&slot.published, attachment) {
                (Some(_), _) => Outlook::Attached,
                (None, Some(found)) => awaits_detach.unwrap_or(Outlook::AwaitsAttach(found.attach_error.clone())),
                (None, None) => Outlook::WillAttach,
            };
        }
        match permission(self.policy, id, slot, node, &mut clock) {
            DetachPermission::Withheld => Outlook::AwaitsUnmount(clock.wake.map(|at| at - now)),
            DetachPermission::Overruled => awaits_detach.unwrap_or(Outlook::WillForceDetach),
            DetachPermission::Given if slot.may_hold() => awaits_detach.unwrap_or(Outlook::WillDetach),
            DetachPermission::Given => Outlook::LeftAlone,
        }
    }
}
