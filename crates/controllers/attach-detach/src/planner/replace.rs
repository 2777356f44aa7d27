//! Deletes a wanted volume's attachment when waiting for it leads nowhere.
//!
//! The volume is not in `volumesAttached`, so no kubelet can mount it. Nothing takes the attachment's place until the
//! driver has let it go, since a failed attach may have attached the disk all the same.

use super::Planner;
use super::slot::Slot;
use super::time::{Clock, DRIVER_TIMEOUT};
use crate::identity::SlotId;
use crate::view::Volume;
use model::storage::AttachmentSource;
use std::time::Duration;

/// How long an attach that reports errors may keep another node waiting. A silent driver gets [`DRIVER_TIMEOUT`].
const ERROR_TIMEOUT: Duration = Duration::from_secs(30);
/// Each turn is twice as long as the last, or two nodes would take a slow disk from each other for ever.
const MAX_DOUBLINGS: u8 = 5;

impl Planner {
    pub(super) fn replace_if_stuck(&mut self, id: &SlotId, slot: &mut Slot, volume: &Volume, clock: &mut Clock) {
        let is_settled = slot.tracker.is_idle() && slot.tracker.deleting_since().is_none();
        if slot.may_be_mounted || !is_settled || !slot.backoff.allows(clock) {
            return;
        }
        if slot.tracker.delete_may_land() {
            // Finishing that delete is quicker than waiting until it can no longer land.
            return self.delete(id, slot);
        }
        let Some(attachment) = slot.tracker.current().filter(|attachment| !attachment.attached) else { return };
        let (since, fails) = (*slot.reported.pending.get_or_insert(clock.now), attachment.attach_error.is_some());
        let timeout = if fails { ERROR_TIMEOUT } else { DRIVER_TIMEOUT };
        let (name, node) = (&*volume.name, &*id.node);

        // The source cannot be changed, and a driver cannot attach a PersistentVolume that is gone.
        let is_used = |source: &str| slot.wants.iter().any(|want| !want.lapsed && want.volume.label == source);
        if let AttachmentSource::Volume(source) = &attachment.source
            && !is_used(source)
            && slot.is_needed(false)
            && (fails || clock.reached(since + timeout))
        {
            tracing::warn!(
                volume = name,
                node,
                source = &**source,
                "Replacing an attachment of another PersistentVolume"
            );
            slot.backoff.fail(clock.now);
            self.delete(id, slot);
        } else if volume.exclusive
            && self.multi_attach.is_awaited(&volume.name, id)
            && clock.reached(since + timeout * (1 << slot.turns_lost))
        {
            tracing::warn!(volume = name, node, "Giving up an attach that fails, since another node waits");
            slot.turns_lost = MAX_DOUBLINGS.min(slot.turns_lost + 1);
            slot.turn = Some(clock.now);
            self.delete(id, slot);
        }
    }
}
