//! The controller's whole state, behind one synchronous interface.

use crate::desired_state::DesiredState;
use crate::planner::{Effect, Planner, Policy, Role};
use model::storage::{Claim, CsiDriver, CsiNode, PersistentVolume, VolumeAttachment};
use model::{Node, Pod};
use std::sync::Arc;
use tokio::time::Instant;

/// An object that a watch has shown.
pub enum Object {
    Node(Arc<Node>),
    Pod(Arc<Pod>),
    Claim(Arc<Claim>),
    Volume(Arc<PersistentVolume>),
    Driver(Arc<CsiDriver>),
    CsiNode(Arc<CsiNode>),
    Attachment(Arc<VolumeAttachment>),
}

pub(crate) struct State {
    pub(crate) desired: DesiredState,
    pub(crate) planner: Planner,
}

impl State {
    pub(crate) fn new(policy: Policy, portworx_everywhere: bool) -> Self {
        Self { desired: DesiredState::new(portworx_everywhere), planner: Planner::new(policy) }
    }

    pub(crate) fn changed(&mut self, object: Object, now: Instant) {
        match object {
            Object::Node(node) => self.planner.node_changed(node, now),
            Object::Pod(pod) => self.desired.pod_changed(&pod, &mut self.planner),
            Object::Claim(claim) => self.desired.claim_changed(&claim.meta, Some(claim.clone())),
            Object::Volume(volume) => self.desired.volume_changed(&volume.name, Some(volume.clone())),
            Object::Driver(driver) => self.desired.driver_changed(&driver.meta.name, Some(&driver)),
            Object::CsiNode(node) => self.desired.csi_node_changed(&node.meta.name, Some(&node)),
            Object::Attachment(attachment) => self.planner.attachment_changed(&attachment, true, now),
        }
    }

    pub(crate) fn removed(&mut self, object: Object, now: Instant) {
        match object {
            Object::Node(node) => self.planner.node_removed(&node, now),
            Object::Pod(pod) => self.desired.pod_removed(&pod.meta.uid, &mut self.planner),
            Object::Claim(claim) => self.desired.claim_changed(&claim.meta, None),
            Object::Volume(volume) => self.desired.volume_changed(&volume.name, None),
            Object::Driver(driver) => self.desired.driver_changed(&driver.meta.name, None),
            Object::CsiNode(node) => self.desired.csi_node_changed(&node.meta.name, None),
            Object::Attachment(attachment) => self.planner.attachment_changed(&attachment, false, now),
        }
    }

    /// See [`Planner::take_over`].
    pub(crate) fn take_over(&mut self, role: Role, now: Instant) {
        self.desired.update(&mut self.planner);
        self.planner.take_over(role, |attachment| self.desired.catalog.volume_of(attachment), now);
    }

    /// What the changes and decisions since the last call amount to.
    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        // Until the watches have caught up, a pod could be resolved against claims and drivers yet to come.
        if self.planner.role() != Role::Standby {
            self.desired.update(&mut self.planner);
        }
        std::mem::take(&mut self.planner.effects)
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.planner.is_empty() && !self.desired.remembers_pods()
    }
}
