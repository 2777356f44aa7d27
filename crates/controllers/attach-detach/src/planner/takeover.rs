//! Beginning to lead, with only what the cluster records, and ceasing to.

use super::time::UNMOUNT_TIMEOUT;
use super::volume_state::Withdrawal;
use super::{Planner, Role};
use crate::identity::{Backing, VolumeOnNode};
use model::storage::VolumeAttachment;
use model::{Node, Text};
use tokio::time::Instant;

impl Planner {
    /// Takes over the cluster as it is. Every watch must have caught up, and no sync may be running.
    pub(crate) fn take_over(
        &mut self,
        role: Role,
        volume_of: impl Fn(&VolumeAttachment) -> Option<Text>,
        now: Instant,
    ) {
        self.forget_expired_connections(now);
        self.role = role;
        self.identify_attachments(volume_of);
        let lands_by = now + self.policy.write_timeout;
        for state in self.volumes.values_mut() {
            // A sync that was dropped, when the controller stood aside, may have been writing.
            state.attachment.lose_replies(lands_by);
            state.listing_lands_by = state.published.take().map(|_| lands_by).or(state.listing_lands_by);
            (state.unwanted_since, state.withdrawal) = (None, Withdrawal::No);
        }
        self.nodes.values_mut().for_each(|state| state.is_overwritten = false);
        let has_volumes = |node: &&Node| !(node.volumes_attached.is_empty() && node.volumes_in_use.is_empty());
        let nodes = self.nodes.values().filter(|state| state.last_seen.attach_managed);
        let nodes = nodes.filter(|state| has_volumes(&&*state.last_seen));
        for (node, exists) in nodes.map(|state| (state.last_seen.clone(), state.node().is_some())).collect::<Vec<_>>() {
            for listed in node.volumes_attached.iter().filter(|_| exists) {
                let id = VolumeOnNode::of_volume(&listed.name, &node.name);
                self.change_named(&id, &listed.name, |state| state.published = Some(listed.device_path.clone()));
            }
            self.adopt_connections(&node);
            if self.plan_status(&node.name).is_some() {
                self.enqueue_node(&node.name);
            }
        }
        for id in self.volumes.keys().cloned().collect::<Vec<_>>() {
            self.presume_use(&id);
            self.volume_changed(&id);
        }
    }

    /// Makes no more decisions until it takes over again.
    pub(crate) fn stand_by(&mut self) {
        self.role = Role::Standby;
    }

    /// Names the volumes that the node has in use, and says whether it connects to any of them by itself.
    ///
    /// Such a volume has no other record, and the kubelet may still have it mounted. If a pod turns out to need it
    /// there, the kubelet may just as well be waiting for it, and the node takes its turn.
    pub(super) fn adopt_connections(&mut self, node: &Node) -> bool {
        let mut has_any = false;
        for name in &node.volumes_in_use {
            let id = VolumeOnNode::of_volume(name, &node.name);
            let is_connection = id.backing == Backing::StatusOnly;
            self.change_named(&id, name, |state| state.may_be_connected |= is_connection && state.published.is_none());
            has_any |= is_connection;
        }
        has_any
    }

    /// A standby lets go of a deleted node's connections when the leader does.
    pub(super) fn forget_expired_connections(&mut self, now: Instant) {
        let has_expired = |deleted_at| self.policy.force_detach && now >= deleted_at + UNMOUNT_TIMEOUT;
        let expired = self.nodes.iter().filter(|(_, state)| state.deleted_at.is_some_and(has_expired));
        for id in expired.flat_map(|(name, _)| self.volumes_on(name)).collect::<Vec<_>>() {
            self.volumes.get_mut(&id).into_iter().for_each(|state| state.may_be_connected = false);
            self.volume_changed(&id);
        }
    }

    /// Deleting a Node does not stop its machine, and one that has registered again may not have reported its mounts.
    fn presume_use(&mut self, id: &VolumeOnNode) {
        let (Some(state), node) = (self.volumes.get_mut(id), self.nodes.get(&id.node)) else { return };
        let is_connection = id.backing == Backing::StatusOnly;
        // Without an attachment or a Node, a pod is the only record that is left.
        state.may_be_connected |= is_connection && !state.needs.is_empty() && node.and_then(|it| it.node()).is_none();
        state.presumed_in_use |= match node.map(|node| &node.last_seen) {
            Some(node) if state.is_reported_in_use(id, node) => false,
            // Nothing records when a connection was made, so it may be older than the Node.
            _ if is_connection => true,
            node => state.attachment.watched().is_some_and(|attachment| {
                attachment.attached && node.is_none_or(|node| attachment.created < node.created)
            }),
        };
        state.seen = [state.attachment.watched().is_some_and(|it| !it.meta.deleting), state.published.is_some()];
    }

    /// Names the attachments for which `volume_of` gives the volume that their name is a hash of.
    fn identify_attachments(&mut self, volume_of: impl Fn(&VolumeAttachment) -> Option<Text>) {
        let identify = |id: &VolumeOnNode| {
            let volume = volume_of(self.volumes.get(id)?.attachment.watched()?)?;
            (VolumeOnNode::of_volume(&volume, &id.node) == *id).then(|| (id.clone(), volume))
        };
        for (id, volume) in self.unidentified.ids().filter_map(identify).collect::<Vec<_>>() {
            self.change_named(&id, &volume, |_| ());
        }
    }
}
