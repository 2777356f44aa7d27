//! A node's side of the handshake with the kubelet. Upstream's is in `statusupdater/node_status_updater.go`.
//!
//! The kubelet lists a volume in `volumesInUse`, then looks for it in `volumesAttached`, and only then mounts it. So a
//! volume that is in neither list at one instant stays unmounted. To reach such an instant, the node is read live and
//! the volume is withdrawn on condition that the node has not changed since.

use super::detach::{DetachPermission, permission};
use super::node_state::{is_dead, is_out_of_service, same_volumes};
use super::time::Clock;
use super::volume_state::Withdrawal;
use super::{Planner, Role};
use crate::identity::VolumeOnNode;
use crate::metrics;
use model::{AttachedVolume, Node, Text};
use std::sync::Arc;
use tokio::time::Instant;

/// Replaces a node's `status.volumesAttached`.
pub(crate) struct StatusPatch {
    /// The version that the patch was decided on.
    pub(crate) node: Arc<Node>,
    pub(crate) attached: Vec<AttachedVolume>,
}

impl StatusPatch {
    pub(crate) fn added(&self) -> impl Iterator<Item = &AttachedVolume> {
        self.attached.iter().filter(|volume| !self.node.volumes_attached.contains(volume))
    }
}

impl Planner {
    /// Whether someone else has changed the node's list since this was last asked.
    pub(crate) fn take_overwritten(&mut self, name: &Text) -> bool {
        self.nodes.get_mut(name).is_some_and(|state| std::mem::take(&mut state.is_overwritten))
    }

    /// The patch that makes the watched node list what is published, unless it does.
    pub(crate) fn plan_status(&self, name: &Text) -> Option<StatusPatch> {
        let node = self.nodes.get(name)?.node().filter(|node| node.attach_managed && self.role == Role::Leader)?;
        self.patch_for(node.clone(), &[])
    }

    /// `leaving` is sorted.
    fn patch_for(&self, node: Arc<Node>, leaving: &[VolumeOnNode]) -> Option<StatusPatch> {
        let volumes = self.volumes.range(VolumeOnNode::all_on(&node.name));
        let staying = volumes.filter(|(id, _)| leaving.binary_search(id).is_err()).map(|(_, state)| state);
        let mut attached: Vec<_> = staying
            .filter_map(|it| Some(AttachedVolume { name: it.name.clone()?, device_path: it.published.clone()? }))
            .collect();
        attached.sort_by(|a, b| a.name.cmp(&b.name));
        (!same_volumes(&attached, &node.volumes_attached)).then_some(StatusPatch { node, attached })
    }

    /// The volumes that are due now. A read of the node that is sent after this speaks for them alone.
    pub(crate) fn begin_withdrawal(&mut self, name: &Text) -> Vec<VolumeOnNode> {
        let volumes = self.volumes.range_mut(VolumeOnNode::all_on(name));
        let due = volumes.filter(|(_, state)| state.withdrawal == Withdrawal::Due);
        due.map(|(id, state)| {
            state.withdrawal = Withdrawal::Begun;
            id.clone()
        })
        .collect()
    }

    /// Puts the rule for detaching to the `live` node. Returns the volumes that pass, and the patch if it lists any.
    pub(crate) fn plan_withdrawal(
        &mut self,
        name: &Text,
        mut leaving: Vec<VolumeOnNode>,
        live: Option<Node>,
        now: Instant,
    ) -> (Vec<VolumeOnNode>, Option<StatusPatch>) {
        let watched = self.nodes.get(name);
        // Only the watch can show what a deleted node last had in use, even if another has taken its name.
        let can_tell = match &live {
            Some(live) => live.attach_managed && watched.is_none_or(|it| it.last_seen.meta.uid == live.meta.uid),
            None => watched.is_none_or(|it| it.node().is_none()),
        };
        let node = live.as_ref().or(watched.map(|it| &*it.last_seen));
        leaving.retain(|id| {
            let Some(state) = self.volumes.get_mut(id).filter(|_| can_tell && self.role == Role::Leader) else {
                return false;
            };
            state.found_dead = is_dead(live.as_ref());
            // One that is already being detached asks only whether the node is dead.
            let is_detaching = state.attachment.deleting_since().is_some() && !state.is_listed();
            if state.withdrawal == Withdrawal::No || (is_detaching && !state.found_dead) {
                return false;
            }
            match permission(self.policy, id, state, node, &mut Clock::new(now)) {
                DetachPermission::Withheld => return false,
                _ if is_detaching => {}
                DetachPermission::Given => tracing::info!(volume = state.name.as_deref(), node = &**name, "Detaching"),
                DetachPermission::Forced => {
                    tracing::warn!(volume = state.name.as_deref(), node = &**name, "Detaching a volume in use");
                    state.may_be_mounted = true;
                    metrics::record_forced_detach(node.is_some_and(is_out_of_service));
                }
            }
            true
        });
        let patch = live.filter(|_| !leaving.is_empty()).and_then(|live| self.patch_for(Arc::new(live), &leaving));
        (leaving, patch)
    }

    pub(crate) fn withdrawn(&mut self, volumes: &[VolumeOnNode]) {
        for id in volumes {
            let Some(state) = self.volumes.get_mut(id) else { continue };
            (state.published, state.may_be_connected, state.withdrawal) = (None, false, Withdrawal::Done);
            self.volume_changed(id);
        }
    }

    pub(crate) fn status_sent(&mut self, patch: &StatusPatch) {
        self.nodes.get_mut(&patch.node.name).into_iter().for_each(|state| state.note_sent(&patch.attached));
    }

    /// The patch may yet land, and list again what has been withdrawn meanwhile.
    pub(crate) fn status_lost(&mut self, patch: &StatusPatch, is_conditional: bool, now: Instant) {
        // Withdrawing a volume that the node lists changes the node, and a conditional patch then cannot land.
        let listed: Vec<_> = if is_conditional { patch.added().collect() } else { patch.attached.iter().collect() };
        for id in listed.into_iter().map(|volume| VolumeOnNode::of_volume(&volume.name, &patch.node.name)) {
            let Some(state) = self.volumes.get_mut(&id) else { continue };
            (state.listing_lands_by, state.withdrawal) = (Some(now + self.policy.write_timeout), Withdrawal::No);
            self.volume_changed(&id);
        }
    }
}
