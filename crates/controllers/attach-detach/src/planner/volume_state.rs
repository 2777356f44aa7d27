//! The state of one volume on one node.

use super::attachment::AttachmentState;
use super::multi_attach::{AttachState, Turn};
use crate::identity::{Backing, VolumeOnNode};
use crate::key::{Stage, VolumeKey};
use crate::metrics::{self, Operation};
use crate::volume::PodNeed;
use controller::Flow;
use model::{Node, Text};
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct VolumeState {
    /// The volume's unique name, once a pod or the node's status has given it.
    pub(super) name: Option<Text>,
    /// Names its pools of workers. It is set when the state is made.
    pub(super) driver: Option<Flow>,
    /// As the last pod to need the volume had it.
    pub(super) migrated: bool,
    pub(super) needs: Vec<PodNeed>,
    pub(super) attachment: AttachmentState,
    /// The attachment is not of our making, and has yet to be judged.
    pub(super) is_foreign: bool,
    /// The device path under which the volume belongs in `volumesAttached`, if it does.
    pub(super) published: Option<Text>,
    /// A status write that lists the volume lost its reply, and may land until then.
    pub(super) listing_lands_by: Option<Instant>,
    /// A volume without a VolumeAttachment that is not published, and that the node may be connected to all the same.
    pub(super) may_be_connected: bool,
    /// It may have been in use under a Node that is gone, and no later Node of that name has had time to say.
    pub(super) presumed_in_use: bool,
    /// It left `volumesAttached` while in use, and has been in use ever since.
    pub(super) may_be_mounted: bool,
    pub(super) wanted: bool,
    /// Since when the volume has been wanted and not published.
    pub(super) awaited_since: Option<Instant>,
    pub(super) unwanted_since: Option<Instant>,
    pub(super) withdrawal: Withdrawal,
    /// Another node holds the volume, and this one is next in line.
    pub(super) waiting: bool,
    pub(super) turn: Turn,
    /// How often it has given way to another node since it was last attached.
    pub(super) turns_lost: u8,
    /// The generation of the unidentified attachments among which the volume was last looked for.
    pub(super) searched: u64,
    /// The latest live read agreed that the node is gone or out of service.
    pub(super) found_dead: bool,
    /// The node is dead and the driver cannot detach from it, so other nodes wait no longer.
    pub(super) abandoned: bool,
    pub(super) reported: Reported,
    /// What the multi-attach index has of it: its hold, and whether it waits.
    pub(super) indexed: (Option<AttachState>, bool),
    /// In a shadow, whether the cluster had an attachment and a listing at the last look.
    pub(super) seen: [bool; 2],
}

/// How far the handshake that comes before a detach has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Withdrawal {
    #[default]
    No,
    /// The watched node allows it. The node's sync is to check the live one.
    Due,
    /// The node's sync has taken it up. Unless that succeeds, the volume must ask again.
    Begun,
    /// The volume was neither published nor held at one instant, so the kubelet cannot mount it any more.
    Done,
}

/// What has been said since the volume last became wanted or unwanted.
#[derive(Default)]
pub(super) struct Reported {
    pub(super) multi_attach: bool,
    pub(super) cause: Option<String>,
    /// When the wait for the driver began, or was last complained about.
    pub(super) wait: Option<Instant>,
    /// Since when the driver has had the present attachment without attaching it.
    pub(super) pending: Option<Instant>,
    /// When the present try at attaching or detaching began.
    pub(super) attempt: Option<Instant>,
}

impl VolumeState {
    pub(super) fn new(driver: &str) -> Box<Self> {
        Box::new(Self { driver: Some(Flow::of(driver)), ..Self::default() })
    }

    pub(super) fn key(&self, id: &VolumeOnNode) -> VolumeKey {
        let stage = match (self.attachment.watched(), self.needs.is_empty()) {
            (None, false) => Stage::Create,
            (None, true) if self.attachment.is_creating => Stage::Create,
            (Some(_), false) => Stage::Attach,
            (_, true) => Stage::Detach,
        };
        VolumeKey { id: id.clone(), stage, driver: self.driver.unwrap_or_else(|| Flow::of("")) }
    }

    pub(super) fn set_wanted(&mut self, wanted: bool) {
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            self.awaited_since = None;
            self.found_dead = false;
            (self.turn, self.turns_lost) = (None, 0);
            self.reported = Reported::default();
        }
    }

    pub(super) fn end_attempt(&mut self, operation: Operation, succeeded: bool, now: Instant) {
        let time = now - self.reported.attempt.take().unwrap_or(now);
        self.name.iter().for_each(|name| metrics::record_attempt(operation, name, self.migrated, succeeded, time));
    }

    /// `since` is when the volume became wanted, or unwanted.
    pub(super) fn record_success(&mut self, operation: Operation, since: Option<Instant>, now: Instant) {
        if let Some((name, since)) = self.name.as_ref().zip(since) {
            metrics::record_operation(operation, name, now - since);
            self.end_attempt(operation, true, now);
        }
    }

    /// A pod whose claim has vanished keeps only what it is using.
    pub(super) fn is_needed(&self, in_use: bool) -> bool {
        self.needs.iter().any(|need| in_use || !need.is_unresolved)
    }

    /// Two PersistentVolumes can name one disk. The stricter one decides.
    pub(super) fn deciding_need(&self) -> Option<&PodNeed> {
        self.needs.iter().max_by_key(|need| (!need.is_unresolved, need.volume.exclusive))
    }

    /// Whether a withdrawal has anything to take back.
    pub(super) fn is_listed(&self) -> bool {
        self.published.is_some() || self.may_be_connected
    }

    /// Whether the volume is attached to the node, or could be, or could become so without another decision.
    pub(super) fn may_hold(&self) -> bool {
        self.is_listed() || self.attachment.may_exist()
    }

    pub(super) fn attach_state(&self) -> Option<AttachState> {
        match self.published {
            Some(_) => Some(AttachState::Published),
            None => (self.may_hold() && !self.abandoned).then_some(AttachState::Unpublished),
        }
    }

    /// `node` is the Node as it was last seen, if it ever was.
    pub(super) fn is_in_use(&self, id: &VolumeOnNode, node: Option<&Node>) -> bool {
        let is_presumed = self.presumed_in_use
            && match id.backing {
                Backing::StatusOnly => self.is_listed(),
                Backing::Csi | Backing::Foreign => self.attachment.watched().is_some_and(|it| !it.meta.deleting),
            };
        is_presumed || node.is_some_and(|node| self.is_reported_in_use(id, node))
    }

    pub(super) fn is_reported_in_use(&self, id: &VolumeOnNode, node: &Node) -> bool {
        match &self.name {
            Some(name) => node.volumes_in_use.contains(name),
            None => node.volumes_in_use.iter().any(|name| VolumeOnNode::of_volume(name, &id.node) == *id),
        }
    }

    /// The kubelet of an unmanaged node attaches for itself. What it holds still keeps other nodes waiting.
    pub(super) fn leave_to_kubelet(&mut self, id: &VolumeOnNode, in_use: bool) {
        self.may_be_connected = id.backing == Backing::StatusOnly && self.may_hold() && in_use;
        self.published = None;
        self.unwanted_since = None;
        self.withdrawal = Withdrawal::No;
    }
}
