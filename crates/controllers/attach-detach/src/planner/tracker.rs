//! What is known about one VolumeAttachment, given a watch that lags and replies that get lost.
//!
//! Replies say *which* object exists: they are always current, and the watch may be several objects behind. The watch
//! says what *state* that object is in, and is believed only while both agree on the UID. When they disagree, or a
//! write may have landed unseen, the object is read again.

use super::time::{Backoff, Clock, ECHO_TIMEOUT};
use crate::protocol::{Failure, Found};
use model::Uid;
use model::storage::VolumeAttachment;
use std::sync::Arc;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Tracker {
    watched: Option<Arc<VolumeAttachment>>,
    known: Option<Known>,
    /// `known` cannot be trusted until the object has been read.
    stale: bool,
    request: Option<Request>,
    /// A create whose reply was lost may land until then.
    create_lands_by: Option<Instant>,
}

struct Known {
    uid: Uid,
    learned_at: Instant,
    deletion: Deletion,
}

#[derive(Clone, Copy, PartialEq)]
enum Deletion {
    No,
    /// A delete whose reply was lost may land until then.
    LandsBy(Instant),
    Since(Instant),
}

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Create,
    Delete,
    Read { sent: Instant },
}

impl Known {
    fn new(uid: Uid, now: Instant) -> Self {
        Self { uid, learned_at: now, deletion: Deletion::No }
    }

    fn deleting(&mut self, now: Instant) {
        if !matches!(self.deletion, Deletion::Since(_)) {
            self.deletion = Deletion::Since(now);
        }
    }
}

impl Tracker {
    /// The watch's copy, of whichever object it has got to.
    pub(super) fn watched(&self) -> Option<&VolumeAttachment> {
        self.watched.as_deref()
    }

    /// The watch's copy, if it is of the object that exists.
    pub(super) fn current(&self) -> Option<&VolumeAttachment> {
        self.watched().filter(|watched| self.is_known(&watched.meta.uid))
    }

    pub(super) fn exists(&self) -> bool {
        self.known.is_some()
    }

    pub(super) fn may_exist(&self) -> bool {
        self.exists() || !self.is_idle() || self.watched.is_some() || self.create_lands_by.is_some()
    }

    /// Whether the driver has attached it, and no delete has landed or still could.
    pub(super) fn is_attached(&self) -> bool {
        self.current().is_some_and(|current| current.attached && !current.meta.deleting)
            && self.known.as_ref().is_some_and(|known| known.deletion == Deletion::No)
            && self.request != Some(Request::Delete)
    }

    pub(super) fn deleting_since(&self) -> Option<Instant> {
        match self.known.as_ref()?.deletion {
            Deletion::Since(since) => Some(since),
            Deletion::No | Deletion::LandsBy(_) => None,
        }
    }

    pub(super) fn delete_may_land(&self) -> bool {
        self.known.as_ref().is_some_and(|known| matches!(known.deletion, Deletion::LandsBy(_)))
    }

    /// Whether a write may be sent.
    pub(super) fn is_idle(&self) -> bool {
        self.request.is_none() && !self.stale
    }

    /// Whether an object that a read has found is in the watch too, and cannot be of our making.
    pub(super) fn is_stranger(&self, uid: &Uid) -> bool {
        self.watched().is_some_and(|watched| watched.meta.uid == *uid)
            && !self.is_known(uid)
            && self.create_lands_by.is_none()
    }

    /// Whether this object is the one that exists, and no delete of ours has been sent for it.
    pub(super) fn is_meant_to_stay(&self, uid: &Uid) -> bool {
        self.request != Some(Request::Delete)
            && self.known.as_ref().is_some_and(|known| known.uid == *uid && known.deletion == Deletion::No)
    }

    fn is_known(&self, uid: &Uid) -> bool {
        self.known.as_ref().is_some_and(|known| known.uid == *uid)
    }

    pub(super) fn watch_showed(&mut self, attachment: Arc<VolumeAttachment>) {
        let is_new = self.watched.as_ref().is_none_or(|watched| watched.meta.uid != attachment.meta.uid);
        self.stale |= is_new && !self.is_known(&attachment.meta.uid);
        self.watched = Some(attachment);
    }

    pub(super) fn watch_removed(&mut self, uid: &Uid) {
        self.watched.take_if(|watched| watched.meta.uid == *uid);
        self.known.take_if(|known| known.uid == *uid);
    }

    /// Takes the watch's word, for an object to which no write of ours is on its way.
    pub(super) fn trust_watch(&mut self, now: Instant) {
        if self.current().is_none() {
            self.known = self.watched.as_ref().map(|watched| Known::new(watched.meta.uid.clone(), now));
        }
        self.stale = false;
    }

    /// Brings what is known up to date, and says whether that takes a read, which then counts as sent.
    pub(super) fn begin_read(&mut self, backoff: &Backoff, clock: &mut Clock) -> bool {
        let watched_deleting = self.current().map(|current| current.meta.deleting);
        let mut needed = self.stale || self.create_lands_by.is_some_and(|deadline| clock.reached(deadline));
        if let Some(known) = &mut self.known {
            match watched_deleting {
                Some(true) => known.deleting(clock.now),
                Some(false) => {}
                None => needed |= clock.reached(known.learned_at + ECHO_TIMEOUT),
            }
            needed |= matches!(known.deletion, Deletion::LandsBy(deadline) if clock.reached(deadline));
        }
        let begins = needed && self.request.is_none() && backoff.allows(clock);
        if begins {
            self.request = Some(Request::Read { sent: clock.now });
            self.stale = false;
        }
        begins
    }

    pub(super) fn finish_read(&mut self, result: Result<Option<&Found>, ()>, now: Instant) {
        let (Some(Request::Read { sent }), Ok(found)) = (self.request.take(), result) else {
            self.stale = true;
            return;
        };
        self.create_lands_by.take_if(|deadline| *deadline <= sent);
        let before = self.known.take();
        self.known = found.map(|found| {
            let mut known = Known::new(found.uid.clone(), now);
            match before.filter(|before| before.uid == found.uid).map(|before| before.deletion) {
                Some(Deletion::LandsBy(deadline)) if deadline <= sent => {}
                Some(deletion) => known.deletion = deletion,
                None => {}
            }
            if found.deleting {
                known.deleting(now);
            }
            known
        });
    }

    pub(super) fn begin_create(&mut self) {
        self.request = Some(Request::Create);
    }

    pub(super) fn finish_create(&mut self, result: &Result<Uid, Failure>, now: Instant, write_timeout: Duration) {
        self.request = None;
        match result {
            Ok(uid) => {
                self.known = Some(Known::new(uid.clone(), now));
                // The watch often shows a new object before the reply arrives.
                self.stale &= self.current().is_none();
            }
            Err(Failure::Conflict(_)) => self.stale = true,
            Err(Failure::Refused(_)) => {}
            Err(Failure::Lost(_)) => {
                self.stale = true;
                self.create_lands_by = Some(now + write_timeout);
            }
        }
    }

    /// The UID to delete, if there is an object and no other request is out.
    pub(super) fn begin_delete(&mut self) -> Option<Uid> {
        let uid = self.known.as_ref().filter(|_| self.is_idle())?.uid.clone();
        self.request = Some(Request::Delete);
        Some(uid)
    }

    pub(super) fn finish_delete(&mut self, result: &Result<(), Failure>, now: Instant, write_timeout: Duration) {
        self.request = None;
        match (result, &mut self.known) {
            (Err(Failure::Conflict(_)), _) => self.stale = true,
            (Ok(()), Some(known)) => known.deleting(now),
            (Err(Failure::Lost(_)), Some(known)) if !matches!(known.deletion, Deletion::Since(_)) => {
                known.deletion = Deletion::LandsBy(now + write_timeout);
            }
            _ => {}
        }
    }
}
