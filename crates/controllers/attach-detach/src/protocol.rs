//! What the planner asks for and what it is told in return. Every request gets exactly one reply.

use crate::identity::{SlotId, csi_parts};
use crate::view::{Listing, NodeView, PodRef, Volume};
use model::storage::VolumeAttachment;
use model::{Name, Text, Uid};
use std::sync::Arc;
use std::time::Duration;

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Send(Request),
    Notify(PodRef, Notice),
    /// kube-controller-manager made the write that this describes. The planner has stopped leading.
    Yield(String),
}

/// Something to count or to log. It needs no reply.
#[derive(Debug, PartialEq)]
pub(crate) enum Remark {
    /// With the name of the VolumeAttachment or node.
    Foreign(Foreign, Name),
    Forced {
        out_of_service: bool,
    },
    Took {
        operation: Operation,
        volume: Text,
        time: Duration,
    },
    /// One try at an operation has ended. The wait for a kubelet or for another node is no part of it.
    Attempted {
        operation: Operation,
        volume: Text,
        migrated: bool,
        succeeded: bool,
        time: Duration,
    },
    Forecast(Box<Forecast>),
}

/// A write that the leader neither made nor wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Foreign {
    Attachment,
    Detachment,
    NodeStatus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Operation {
    Attach,
    Detach,
}

/// The two records of a volume on a node: its VolumeAttachment, and its entry in `status.volumesAttached`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct AttachmentRecords<T> {
    pub(crate) attachment: T,
    pub(crate) listing: T,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Forecast {
    pub(crate) id: SlotId,
    pub(crate) volume: Option<Text>,
    pub(crate) pod: Option<PodRef>,
    pub(crate) was: AttachmentRecords<bool>,
    pub(crate) is: AttachmentRecords<bool>,
    /// `None` leaves a record as it is.
    pub(crate) would: AttachmentRecords<Option<bool>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Request {
    CreateAttachment(SlotId, Arc<Volume>),
    ReadAttachment(SlotId),
    DeleteAttachment {
        id: SlotId,
        uid: Uid,
        driver: Text,
    },
    ReadNode(Text),
    /// Asks who last changed the node's `volumesAttached`.
    ReadStatusWriter(Text),
    WriteStatus(StatusWrite),
}

impl Request {
    pub(crate) fn node(&self) -> &str {
        match self {
            Self::CreateAttachment(id, _) | Self::ReadAttachment(id) | Self::DeleteAttachment { id, .. } => &id.node,
            Self::ReadNode(node) | Self::ReadStatusWriter(node) | Self::WriteStatus(StatusWrite { node, .. }) => node,
        }
    }

    /// The CSI driver whose VolumeAttachment is written.
    pub(crate) fn driver(&self) -> Option<&str> {
        match self {
            Self::CreateAttachment(_, volume) => csi_parts(&volume.name).map(|(driver, _)| driver),
            Self::DeleteAttachment { driver, .. } => Some(driver),
            _ => None,
        }
    }

    pub(crate) fn failed(self, failure: Failure) -> Reply {
        match self {
            Self::CreateAttachment(id, _) => Reply::Created(id, Err(failure)),
            Self::ReadAttachment(id) => Reply::Read(id, Err(failure)),
            Self::DeleteAttachment { id, .. } => Reply::Deleted(id, Err(failure)),
            Self::ReadNode(node) => Reply::NodeRead(node, Err(failure)),
            Self::ReadStatusWriter(node) => Reply::StatusWriterRead(node, Err(failure)),
            Self::WriteStatus(write) => Reply::StatusWritten(write.node, Err(failure)),
        }
    }
}

/// Replaces a node's `status.volumesAttached`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatusWrite {
    pub(crate) node: Text,
    pub(crate) uid: Uid,
    /// Set when the write is right only for the version of the node that was just read.
    pub(crate) resource_version: Option<Name>,
    pub(crate) attached: Vec<Listing>,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Created(SlotId, Result<Uid, Failure>),
    Read(SlotId, Result<Option<Found>, Failure>),
    /// An attachment that was already gone counts as deleted.
    Deleted(SlotId, Result<(), Failure>),
    NodeRead(Text, Result<Option<LiveNode>, Failure>),
    /// Whether it was kube-controller-manager.
    StatusWriterRead(Text, Result<bool, Failure>),
    StatusWritten(Text, Result<(), Failure>),
}

/// A VolumeAttachment read from the API server.
#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) uid: Uid,
    pub(crate) node: Text,
    pub(crate) deleting: bool,
}

impl From<VolumeAttachment> for Found {
    fn from(attachment: VolumeAttachment) -> Self {
        Self { uid: attachment.meta.uid, node: attachment.node_name, deleting: attachment.meta.deleting }
    }
}

#[derive(Debug)]
pub(crate) struct LiveNode {
    pub(crate) view: NodeView,
    pub(crate) resource_version: Name,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The object already exists, or is not the one the request's preconditions name.
    #[error("{0}")]
    Conflict(String),
    /// The request had no effect and never will.
    #[error("{0}")]
    Refused(String),
    /// The request may have had its effect, or may still have it.
    #[error("{0}")]
    Lost(String),
}

/// An event for a pod. `volume` is the name a user knows the volume by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Notice {
    Attached { volume: Name },
    Failed { volume: Name, cause: String },
    HeldElsewhere { volume: Name, neighbours: Vec<Name>, strangers: usize },
    FlexVolume { volume: Name },
}

impl Notice {
    pub(crate) fn is_warning(&self) -> bool {
        !matches!(self, Self::Attached { .. })
    }

    pub(crate) fn reason(&self) -> &'static str {
        if self.is_warning() { "FailedAttachVolume" } else { "SuccessfulAttachVolume" }
    }

    pub(crate) fn message(&self) -> String {
        match self {
            Self::Attached { volume } => format!("AttachVolume.Attach succeeded for volume {volume:?} "),
            Self::Failed { volume, cause } => format!("AttachVolume.Attach failed for volume {volume:?} : {cause}"),
            Self::HeldElsewhere { volume, neighbours, strangers } => {
                let names = neighbours.join(", ");
                let detail = match (neighbours.len(), strangers) {
                    (0, 0) => "exclusively attached to one node and can't be attached to another".to_owned(),
                    (_, 0) => format!("used by pod(s) {names}"),
                    (0, _) => format!("used by {strangers} pod(s) in different namespaces"),
                    (_, _) => format!("used by pod(s) {names} and {strangers} pod(s) in different namespaces"),
                };
                format!("Multi-Attach error for volume {volume:?} Volume is already {detail}")
            }
            Self::FlexVolume { volume } => format!(
                "Attaching FlexVolume {volume:?} is unsupported: it will mount only if its driver needs no attach step"
            ),
        }
    }
}
