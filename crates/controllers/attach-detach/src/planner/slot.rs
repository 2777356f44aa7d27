//! The state of one volume on one node.

use super::multi_attach::{AttachState, Turn};
use super::time::{Backoff, Clock, REPORT_TIMEOUT};
use super::tracker::Tracker;
use crate::identity::{Backing, SlotId};
use crate::protocol::{AttachmentRecords, Operation, Remark};
use crate::view::{NodeView, Want};
use model::{Text, Uid};
use std::time::Instant;

#[derive(Default)]
pub(super) struct Slot {
    /// The volume's unique name, once a pod or the node's status has given it.
    pub(super) volume: Option<Text>,
    /// As the last pod to want the volume had it.
    pub(super) migrated: bool,
    pub(super) wants: Vec<Want>,
    pub(super) tracker: Tracker,
    /// The device path under which the volume belongs in `volumesAttached`, if it does.
    pub(super) published: Option<Text>,
    /// A status write that lists the volume lost its reply, and may land until then.
    pub(super) listing_lands_by: Option<Instant>,
    /// A volume without a VolumeAttachment that is not published, yet may be mounted.
    pub(super) lingering: bool,
    /// It may have been in use under a Node that is gone, and no later Node of that name has had time to say.
    pub(super) presumed_in_use: bool,
    /// While that is presumed, since when the later Node has been ready.
    pub(super) node_ready_since: Option<Instant>,
    /// It left `volumesAttached` while in use, and has been in use ever since.
    pub(super) may_be_mounted: bool,
    /// Since when the volume has been wanted and not published.
    pub(super) awaited_since: Option<Instant>,
    pub(super) unwanted_since: Option<Instant>,
    pub(super) release: Release,
    /// Another node holds the volume, and this one is next in line.
    pub(super) waiting: bool,
    pub(super) turn: Turn,
    /// How often the slot has given way to another node since it was last attached.
    pub(super) turns_lost: u8,
    /// The generation of the nameless attachments among which the volume was last looked for.
    pub(super) searched: u64,
    /// The latest live read agreed that the node is gone or out of service.
    pub(super) found_dead: bool,
    /// The node is dead and the driver cannot detach from it, so other nodes wait no longer.
    pub(super) abandoned: bool,
    pub(super) backoff: Backoff,
    pub(super) reported: Reported,
    /// In shadow, what the cluster had at the last look.
    pub(super) seen: AttachmentRecords<bool>,
    pub(super) wanted: bool,
}

/// How far the handshake that comes before a detach has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Release {
    #[default]
    No,
    /// The watched node allows it. The host is to check the live one and withdraw the volume.
    Due,
    /// The volume was neither published nor held at one instant, so the kubelet cannot mount it any more.
    Cleared,
}

/// What has been said since the slot last became wanted or unwanted.
#[derive(Default)]
pub(super) struct Reported {
    pub(super) rival: bool,
    pub(super) cause: Option<String>,
    /// When the wait for the driver began, or was last complained about.
    pub(super) wait: Option<Instant>,
    /// Since when the driver has had the present attachment without attaching it.
    pub(super) pending: Option<Instant>,
    /// When the present try at attaching or detaching began.
    pub(super) attempt: Option<Instant>,
}

impl Slot {
    pub(super) fn set_wanted(&mut self, wanted: bool) {
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            self.awaited_since = None;
            self.found_dead = false;
            (self.turn, self.turns_lost) = (None, 0);
            self.backoff = Backoff::default();
            self.reported = Reported::default();
        }
    }

    /// `None` if the volume has no name to count it under.
    pub(super) fn end_attempt(&mut self, operation: Operation, succeeded: bool, now: Instant) -> Option<Remark> {
        let time = now.saturating_duration_since(self.reported.attempt.take().unwrap_or(now));
        Some(Remark::Attempted { operation, volume: self.volume.clone()?, migrated: self.migrated, succeeded, time })
    }

    /// A pod whose claim has vanished keeps only what it is using.
    pub(super) fn is_needed(&self, in_use: bool) -> bool {
        self.wants.iter().any(|want| in_use || !want.lapsed)
    }

    /// Two PersistentVolumes can name one disk. The stricter one decides.
    pub(super) fn deciding_want(&self) -> Option<&Want> {
        self.wants.iter().max_by_key(|want| (!want.lapsed, want.volume.exclusive))
    }

    /// Whether the volume is attached to the node, or could be, or could become so without another decision.
    pub(super) fn may_hold(&self) -> bool {
        self.published.is_some() || self.lingering || self.tracker.may_exist()
    }

    /// Whether the deletion of this attachment is not ours, and takes it from a pod.
    pub(super) fn loses(&self, attachment: &Uid) -> bool {
        !self.wants.is_empty() && self.tracker.is_meant_to_stay(attachment)
    }

    pub(super) fn attach_state(&self) -> Option<AttachState> {
        match self.published {
            Some(_) => Some(AttachState::Published),
            None => (self.may_hold() && !self.abandoned).then_some(AttachState::Unpublished),
        }
    }

    /// `node` is the Node as it was last seen, if it ever was.
    pub(super) fn is_in_use(&self, id: &SlotId, node: Option<&NodeView>) -> bool {
        let is_presumed = self.presumed_in_use
            && match id.backing {
                Backing::StatusOnly => self.lingering || self.published.is_some(),
                Backing::Csi | Backing::Foreign => self.tracker.watched().is_some_and(|it| !it.meta.deleting),
            };
        is_presumed || node.is_some_and(|node| self.is_reported_in_use(id, node))
    }

    /// A kubelet registers with an empty `volumesInUse`, and fills it in only once it has found its mounts.
    pub(super) fn review_presumed_use(&mut self, id: &SlotId, node: Option<&NodeView>, clock: &mut Clock) {
        let since = self.node_ready_since.take().unwrap_or(clock.now);
        match node {
            Some(node) if self.is_reported_in_use(id, node) => self.presumed_in_use = false,
            Some(node) if node.ready => {
                self.presumed_in_use = !clock.reached(since + REPORT_TIMEOUT);
                self.node_ready_since = Some(since);
            }
            _ => {}
        }
    }

    fn is_reported_in_use(&self, id: &SlotId, node: &NodeView) -> bool {
        match &self.volume {
            Some(volume) => node.in_use.contains(volume),
            None => node.in_use.iter().any(|volume| SlotId::of_volume(volume, &id.node) == *id),
        }
    }

    /// The kubelet of an unmanaged node attaches for itself. What it holds still keeps other nodes waiting.
    pub(super) fn leave_to_kubelet(&mut self, id: &SlotId, in_use: bool) {
        self.lingering = id.backing == Backing::StatusOnly && self.may_hold() && in_use;
        self.published = None;
        self.unwanted_since = None;
        self.release = Release::No;
    }
}
