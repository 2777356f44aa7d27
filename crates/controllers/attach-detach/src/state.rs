//! The controller's whole state, behind one synchronous interface.

use crate::demand::Demand;
use crate::planner::{Planner, Policy, Tally};
use crate::protocol::{Action, Remark, Reply};
use model::storage::{Claim, CsiDriver, CsiNode, PersistentVolume, VolumeAttachment};
use model::{Node, Pod};
use std::sync::Arc;
use std::time::Instant;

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
    pub(crate) demand: Demand,
    pub(crate) planner: Planner,
}

impl State {
    pub(crate) fn new(policy: Policy, portworx_everywhere: bool) -> Self {
        Self { demand: Demand::new(portworx_everywhere), planner: Planner::new(policy) }
    }

    pub(crate) fn changed(&mut self, object: Object) {
        match object {
            Object::Node(node) => self.planner.node_changed(&node.name, (&*node).into()),
            Object::Pod(pod) => self.demand.pod_changed(&pod, &mut self.planner),
            Object::Claim(claim) => self.demand.claim_changed(&claim.meta, Some(claim.clone())),
            Object::Volume(volume) => self.demand.volume_changed(&volume.name, Some(volume.clone())),
            Object::Driver(driver) => self.demand.driver_changed(&driver.meta.name, Some(&driver)),
            Object::CsiNode(node) => self.demand.csi_node_changed(&node.meta.name, Some(&node)),
            Object::Attachment(attachment) => self.planner.attachment_changed(attachment),
        }
    }

    pub(crate) fn removed(&mut self, object: Object) {
        match object {
            Object::Node(node) => self.planner.node_removed(&node.name),
            Object::Pod(pod) => self.demand.pod_removed(&pod.meta.uid, &mut self.planner),
            Object::Claim(claim) => self.demand.claim_changed(&claim.meta, None),
            Object::Volume(volume) => self.demand.volume_changed(&volume.name, None),
            Object::Driver(driver) => self.demand.driver_changed(&driver.meta.name, None),
            Object::CsiNode(node) => self.demand.csi_node_changed(&node.meta.name, None),
            Object::Attachment(attachment) => self.planner.attachment_removed(&attachment),
        }
    }

    pub(crate) fn replied(&mut self, reply: Reply, now: Instant) {
        self.planner.replied(reply, now);
    }

    /// See [`Planner::lead`].
    pub(crate) fn lead(&mut self, now: Instant) {
        self.prepare_to_lead();
        self.planner.lead(now);
    }

    /// See [`Planner::shadow`].
    pub(crate) fn shadow(&mut self, now: Instant) {
        self.prepare_to_lead();
        self.planner.shadow(now);
    }

    fn prepare_to_lead(&mut self) {
        self.demand.update(&mut self.planner);
        self.planner.name_attachments(|attachment| self.demand.catalog.volume_of(attachment));
    }

    pub(crate) fn take_remarks(&mut self) -> Vec<Remark> {
        self.planner.take_remarks()
    }

    pub(crate) fn census(&self) -> impl Iterator<Item = Tally<'_>> {
        self.planner.census()
    }

    pub(crate) fn plan(&mut self, now: Instant) -> Vec<Action> {
        self.plan_at_most(usize::MAX, now)
    }

    /// See [`Planner::plan`].
    pub(crate) fn plan_at_most(&mut self, decisions: usize, now: Instant) -> Vec<Action> {
        // Until the watches have caught up, a pod could be resolved against claims and drivers yet to come.
        if !self.planner.is_standing_by() {
            self.demand.update(&mut self.planner);
        }
        self.planner.plan(decisions, now)
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.planner.next_deadline()
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.planner.is_empty() && !self.demand.remembers_pods()
    }
}
