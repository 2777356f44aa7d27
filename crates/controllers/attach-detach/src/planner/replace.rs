//! Deletes a wanted volume's attachment when waiting for it leads nowhere.
//!
//! The volume is not in `volumesAttached`, so no kubelet can mount it. Nothing takes the attachment's place until the
//! driver has let it go, since a failed attach may have attached the disk all the same.

use super::attachment::Deletion;
use super::time::{Clock, DRIVER_TIMEOUT};
use super::volume_state::VolumeState;
use super::{AttachmentWrite, Planner};
use crate::identity::VolumeOnNode;
use crate::volume::Volume;
use model::storage::AttachmentSource;
use std::time::Duration;

/// How long an attach that reports errors may keep another node waiting. A silent driver gets [`DRIVER_TIMEOUT`].
const ERROR_TIMEOUT: Duration = Duration::from_secs(30);
/// Each turn is twice as long as the last, or two nodes would take a slow disk from each other for ever.
const MAX_DOUBLINGS: u8 = 5;

impl Planner {
    pub(super) fn replace_if_stuck(
        &mut self,
        id: &VolumeOnNode,
        state: &mut VolumeState,
        volume: &Volume,
        clock: &mut Clock,
    ) -> Option<AttachmentWrite> {
        let is_stuck = match state.attachment.deletion {
            _ if state.may_be_mounted => false,
            Deletion::No => self.is_stuck(id, state, volume, clock),
            // Finishing that delete is quicker than waiting until it can no longer land.
            Deletion::LandsBy(_) => true,
            Deletion::Sent(_) | Deletion::Since(_) => false,
        };
        is_stuck.then(|| state.attachment.begin_delete())?.map(AttachmentWrite::Delete)
    }

    fn is_stuck(&self, id: &VolumeOnNode, state: &mut VolumeState, volume: &Volume, clock: &mut Clock) -> bool {
        let Some(attachment) = state.attachment.watched() else { return false };
        let (since, fails) = (*state.reported.pending.get_or_insert(clock.now), attachment.attach_error.is_some());
        let timeout = if fails { ERROR_TIMEOUT } else { DRIVER_TIMEOUT };
        let (name, node) = (&*volume.name, &*id.node);

        // The source cannot be changed, and a driver cannot attach a PersistentVolume that is gone.
        let is_used = |source: &str| state.needs.iter().any(|need| !need.is_unresolved && need.volume.label == source);
        if let AttachmentSource::Volume(source) = &attachment.source
            && !is_used(source)
            && state.is_needed(false)
            && (fails || clock.reached(since + timeout))
        {
            let source = &**source;
            tracing::warn!(volume = name, node, source, "Replacing an attachment of another PersistentVolume");
            return true;
        }
        let gives_way = volume.exclusive
            && self.multi_attach.is_awaited(&volume.name, id)
            && clock.reached(since + timeout * (1 << state.turns_lost));
        if gives_way {
            tracing::warn!(volume = name, node, "Giving up an attach that fails, since another node waits");
            state.turns_lost = MAX_DOUBLINGS.min(state.turns_lost + 1);
            state.turn = Some(clock.now);
        }
        gives_way
    }
}
