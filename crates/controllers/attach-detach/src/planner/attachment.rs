//! What is known of one VolumeAttachment: the watch's copy, and the writes of ours that it may not show.

use super::time::{Clock, WATCH_DELAY};
use model::Uid;
use model::storage::VolumeAttachment;
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct AttachmentState {
    watched: Option<Arc<VolumeAttachment>>,
    /// From the decision to create until the next sync of that key, which the driver holds until the watch shows it.
    pub(super) is_creating: bool,
    /// A create whose reply was lost may land until then. Only a read after that can tell that it did not.
    create_lands_by: Option<Instant>,
    /// Of the watch's copy.
    pub(super) deletion: Deletion,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Deletion {
    #[default]
    No,
    /// A delete has no reply yet. If one before it lost its reply, that may land until then.
    Sent(Option<Instant>),
    /// A delete whose reply was lost may land until then.
    LandsBy(Instant),
    Since(Instant),
}

impl AttachmentState {
    pub(super) fn watched(&self) -> Option<&Arc<VolumeAttachment>> {
        self.watched.as_ref()
    }

    pub(super) fn may_be_created(&self) -> bool {
        self.is_creating || self.create_lands_by.is_some()
    }

    pub(super) fn may_exist(&self) -> bool {
        self.watched.is_some() || self.may_be_created()
    }

    /// Whether the driver has attached it, and no delete has landed or still could.
    pub(super) fn is_attached(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.attached) && self.deletion == Deletion::No
    }

    pub(super) fn deleting_since(&self) -> Option<Instant> {
        if let Deletion::Since(since) = self.deletion { Some(since) } else { None }
    }

    pub(super) fn watch_showed(&mut self, attachment: Option<Arc<VolumeAttachment>>, now: Instant) {
        if attachment.as_ref().is_none_or(|new| !self.is(&new.meta.uid)) {
            self.deletion = Deletion::No;
        }
        if attachment.as_ref().is_some_and(|new| new.meta.deleting) {
            self.deletion = Deletion::Since(self.deleting_since().unwrap_or(now));
        }
        self.watched = attachment;
    }

    fn is(&self, uid: &Uid) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.meta.uid == *uid)
    }

    pub(super) fn create_may_land(&mut self, by: Instant) {
        self.create_lands_by = self.create_lands_by.max(Some(by));
    }

    /// The attachment to delete, unless there is none or that is under way.
    pub(super) fn begin_delete(&mut self) -> Option<Arc<VolumeAttachment>> {
        let attachment = self.watched.clone()?;
        self.deletion = match self.deletion {
            Deletion::No => Deletion::Sent(None),
            Deletion::LandsBy(deadline) => Deletion::Sent(Some(deadline)),
            Deletion::Sent(_) | Deletion::Since(_) => return None,
        };
        Some(attachment)
    }

    /// `outcome` is `None` for a delete that was refused.
    pub(super) fn end_delete(&mut self, uid: &Uid, outcome: Option<Deletion>) {
        if let (true, Deletion::Sent(earlier)) = (self.is(uid), self.deletion) {
            self.deletion = outcome.or(earlier.map(Deletion::LandsBy)).unwrap_or_default();
        }
    }

    /// The syncs that were writing have been dropped, so their replies are lost.
    pub(super) fn lose_replies(&mut self, lands_by: Instant) {
        if std::mem::take(&mut self.is_creating) {
            self.create_may_land(lands_by);
        }
        if let Deletion::Sent(_) = self.deletion {
            self.deletion = Deletion::LandsBy(lands_by);
        }
    }

    pub(super) fn lost_write_has_expired(&self, clock: &mut Clock) -> bool {
        let create = self.create_lands_by.is_some_and(|deadline| clock.reached(deadline));
        create | matches!(self.deletion, Deletion::LandsBy(deadline) if clock.reached(deadline))
    }

    /// The writes that had expired when the read was `sent` are settled, if the watch agrees with what it found.
    pub(super) fn read(&mut self, live: Option<&VolumeAttachment>, sent: Instant) {
        let state = |it: &VolumeAttachment| (it.meta.uid.clone(), it.meta.deleting);
        let next_read = (live.map(state) != self.watched.as_deref().map(state)).then_some(sent + WATCH_DELAY);
        if self.create_lands_by.is_some_and(|deadline| deadline <= sent) {
            self.create_lands_by = next_read;
        }
        if matches!(self.deletion, Deletion::LandsBy(deadline) if deadline <= sent) {
            self.deletion = next_read.map_or(Deletion::No, Deletion::LandsBy);
        }
    }
}
