//! Reads off where a plan has left a volume on each node.

use super::Planner;
use super::detach::{DetachPermission, permission};
use super::multi_attach::AttachState;
use super::time::Clock;
use super::volume_state::VolumeState;
use crate::identity::{Backing, VolumeOnNode};
use crate::inspect::{NextStep, NodeReport};
use model::Text;
use model::storage::AttachmentSource;
use tokio::time::Instant;

impl Planner {
    /// The nodes of the PersistentVolume `label`, whose unique name is `volume` if it has one.
    pub(crate) fn node_reports(&self, label: &Text, volume: Option<&Text>, now: Instant) -> Vec<NodeReport> {
        let source = AttachmentSource::Volume(label.clone());
        let its = self.volumes.iter().filter(|(id, state)| {
            state.attachment.watched().is_some_and(|attachment| attachment.source == source)
                || volume.is_some_and(|volume| VolumeOnNode::of_volume(volume, &id.node) == **id)
        });
        let report = |id: &VolumeOnNode, state: &VolumeState| {
            let node = self.last_seen(&id.node);
            let pods = state.needs.iter().map(|need| format!("{}/{}", need.pod.namespace, need.pod.name));
            let mut wanted_by: Vec<_> = pods.collect();
            wanted_by.sort();
            NodeReport {
                node: id.node.clone(),
                wanted_by,
                attachment: state.attachment.watched().map(|found| (found.meta.name.as_str().into(), found.attached)),
                listed: node
                    .is_some_and(|node| node.volumes_attached.iter().any(|listing| Some(&listing.name) == volume)),
                in_use: state.is_in_use(id, node),
                next_step: self.next_step(id, state, now),
            }
        };
        its.map(|(id, state)| report(id, state)).collect()
    }

    fn next_step(&self, id: &VolumeOnNode, state: &VolumeState, now: Instant) -> NextStep {
        let (node, mut clock) = (self.last_seen(&id.node), Clock::new(now));
        if id.backing == Backing::Foreign || node.is_some_and(|node| !node.attach_managed) {
            return NextStep::LeftAlone;
        }
        let attachment = state.attachment.watched();
        let detaching = attachment.filter(|attachment| attachment.meta.deleting);
        let awaits_detach = detaching.map(|attachment| NextStep::AwaitsDetach(attachment.detach_error.clone()));
        if let Some(volume) = state.name.as_ref().filter(|_| state.waiting) {
            let holders = self.multi_attach.other_holders(volume, &id.node, AttachState::Unpublished);
            return NextStep::AwaitsNodes(holders.into_iter().map(|holder| holder.node).collect());
        }
        if state.wanted {
            return match (&state.published, attachment) {
                (Some(_), _) => NextStep::Attached,
                (None, Some(found)) => awaits_detach.unwrap_or(NextStep::AwaitsAttach(found.attach_error.clone())),
                (None, None) => NextStep::WillAttach,
            };
        }
        match permission(self.policy, id, state, node, &mut clock) {
            DetachPermission::Withheld => NextStep::AwaitsUnmount(clock.wait()),
            DetachPermission::Forced => awaits_detach.unwrap_or(NextStep::WillForceDetach),
            DetachPermission::Given if state.may_hold() => awaits_detach.unwrap_or(NextStep::WillDetach),
            DetachPermission::Given => NextStep::LeftAlone,
        }
    }
}
