//! One object in the owner graph.

use std::sync::Arc;

use informer::HasMeta;
use model::{Meta, OwnerRef, Shared, Uid};

use super::id::{ObjectId, claimed_group};
use crate::catalog::{ResourceType, group_of};

pub(crate) const ORPHAN_FINALIZER: &str = "orphan";
pub(crate) const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// How far an object's deletion has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Live,
    /// Being deleted, and asking nothing of the collector.
    Terminating,
    /// Being deleted in the foreground: its dependents go first.
    Waiting,
    /// Being deleted, with its dependents to be kept.
    Orphaning,
}

impl Phase {
    pub(crate) fn of(object: &Meta) -> Self {
        if !object.deleting {
            Self::Live
        } else if object.has_finalizer(ORPHAN_FINALIZER) {
            Self::Orphaning
        } else if object.has_finalizer(FOREGROUND_FINALIZER) {
            Self::Waiting
        } else {
            Self::Terminating
        }
    }
}

/// An object that a watch has shown, or a *virtual* one that is known only because a dependent names it.
#[derive(Clone)]
pub(crate) struct Vertex {
    /// The informer's own record: nothing is copied out of it.
    pub(super) object: Arc<dyn HasMeta>,
    /// For a virtual vertex, only the group and kind count.
    pub(super) resource: Shared<ResourceType>,
    pub(super) is_observed: bool,
    pub(super) blockers: u32,
}

impl Vertex {
    pub(super) fn placeholder(uid: &Uid, resource: Shared<ResourceType>, blockers: u32) -> Self {
        Self { object: Arc::new(Meta { uid: uid.clone(), ..Meta::default() }), resource, is_observed: false, blockers }
    }

    pub(super) fn claimed_by(reference: &OwnerRef) -> Self {
        let (group, kind) = (claimed_group(reference).into(), reference.kind.clone());
        let resource = ResourceType { group, kind, version: "".into(), plural: "".into(), namespaced: false };
        Self::placeholder(&reference.uid, resource.into(), 0)
    }

    pub(crate) fn id(&self) -> ObjectId {
        ObjectId::new(&self.resource, self.uid())
    }

    /// A virtual vertex has only a UID.
    pub(crate) fn meta(&self) -> &Meta {
        self.object.metadata()
    }

    pub(crate) fn uid(&self) -> &Uid {
        &self.meta().uid
    }

    /// The resource it was observed through; `None` for a virtual vertex.
    pub(crate) fn resource(&self) -> Option<&Shared<ResourceType>> {
        self.is_observed.then_some(&self.resource)
    }

    pub(crate) fn phase(&self) -> Phase {
        Phase::of(self.meta())
    }

    /// Whether some reference to it has `blockOwnerDeletion`.
    pub(crate) fn is_blocked(&self) -> bool {
        self.blockers > 0
    }

    /// Whether this object was observed exactly where `dependent` says it is.
    pub(crate) fn confirms(&self, dependent: &Meta, reference: &OwnerRef) -> bool {
        let owner = self.meta();
        self.resource().is_some_and(|resource| {
            (resource.kind == reference.kind || resource.kind.to_lowercase() == *reference.kind)
                && group_of(&reference.api_version) == Some(&*resource.group)
                && owner.name == reference.name
                && (!resource.namespaced || owner.namespace == dependent.namespace)
        })
    }
}
