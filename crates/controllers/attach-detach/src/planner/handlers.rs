//! What the watches show. Nothing here decides; it records, and enqueues what it touched.

use super::attachment::Deletion;
use super::node_state::{NodeState, is_out_of_service};
use super::volume_state::{VolumeState, Withdrawal};
use super::{Effect, Planner, Role};
use crate::identity::{Backing, VolumeOnNode, csi_parts};
use crate::metrics::ForeignWrite;
use crate::volume::PodNeed;
use model::storage::VolumeAttachment;
use model::{Node, Text, Uid};
use std::sync::Arc;
use tokio::time::Instant;

/// What decides for the node's volumes.
fn conditions(node: &Node) -> impl PartialEq {
    (node.attach_managed, node.ready, is_out_of_service(node), &node.volumes_in_use)
}

impl Planner {
    pub(crate) fn manages(&self, node: &Text) -> bool {
        self.node(node).is_some_and(|node| node.attach_managed)
    }

    pub(crate) fn node_changed(&mut self, node: Arc<Node>, now: Instant) {
        let name = &node.name;
        match self.nodes.get_mut(name).filter(|state| state.last_seen.meta.uid == node.meta.uid) {
            Some(state) => {
                let is_same = conditions(&state.last_seen) == conditions(&node);
                let is_relisted = state.last_seen.volumes_attached != node.volumes_attached;
                let is_overwritten =
                    state.update(node.clone(), now) && node.attach_managed && self.role == Role::Leader;
                if is_overwritten {
                    state.is_overwritten = true;
                    self.enqueue_node(name);
                    if self.plan_status(name).is_some() {
                        self.effects.push(Effect::ForeignWrite(ForeignWrite::NodeStatus, node.meta.name.clone()));
                    }
                }
                if is_same && !is_relisted {
                    return;
                } else if !is_same || self.role == Role::Shadow {
                    self.revisit_volumes_on(name);
                }
            }
            None => self.node_registered(&node, now),
        }
        if self.role == Role::Shadow {
            for listed in &node.volumes_attached {
                self.change_named(&VolumeOnNode::of_volume(&listed.name, name), &listed.name, |_| ());
            }
        } else if self.plan_status(name).is_some() {
            self.enqueue_node(name);
        }
    }

    fn node_registered(&mut self, node: &Arc<Node>, now: Instant) {
        // The machine may be the same, and a watch that listed again may have skipped the former Node's last report.
        if let Some(former) = self.nodes.insert(node.name.clone(), NodeState::new(node.clone(), now)) {
            for (id, state) in self.volumes.range_mut(VolumeOnNode::all_on(&node.name)) {
                state.presumed_in_use =
                    state.is_listed() || state.attachment.is_attached() || state.is_in_use(id, Some(&former.last_seen));
            }
        }
        self.revisit_volumes_on(&node.name);
    }

    pub(crate) fn node_removed(&mut self, node: &Node, now: Instant) {
        // Nothing else records these, and the standby may come to lead.
        if self.role == Role::Standby && node.attach_managed && self.adopt_connections(node) {
            self.forget_expired_connections(now);
        }
        self.nodes.get_mut(&node.name).into_iter().for_each(|state| state.delete(now));
        self.revisit_volumes_on(&node.name);
        self.forget_node_if_unused(&node.name);
    }

    pub(super) fn revisit_volumes_on(&mut self, name: &Text) {
        for id in self.volumes_on(name) {
            let node = self.nodes.get(name).map(|state| &state.last_seen);
            if let Some((state, node)) = self.volumes.get_mut(&id).zip(node) {
                state.presumed_in_use = state.presumed_in_use && !state.is_reported_in_use(&id, node);
            }
            self.volume_changed(&id);
        }
    }

    pub(crate) fn attachment_changed(&mut self, attachment: &Arc<VolumeAttachment>, exists: bool, now: Instant) {
        let id = VolumeOnNode::of_attachment(&attachment.meta.name, &attachment.node_name);
        let state = self.volumes.entry(id.clone()).or_insert_with(|| VolumeState::new(&attachment.attacher));
        if self.role == Role::Leader && id.backing == Backing::Csi {
            if state.attachment.watched().is_none() {
                state.is_foreign = !state.attachment.may_be_created();
            } else if (attachment.meta.deleting || !exists)
                && state.attachment.deletion == Deletion::No
                && !state.needs.is_empty()
            {
                self.effects.push(Effect::ForeignWrite(ForeignWrite::Detachment, attachment.meta.name.clone()));
            }
        }
        state.attachment.watch_showed(exists.then(|| attachment.clone()), now);
        if state.name.is_none() {
            self.unidentified.insert(&id, attachment);
        }
        self.volume_changed(&id);
    }

    /// Records that a pod needs a volume, in place of what that pod asked of it before.
    pub(crate) fn add_need(&mut self, node: &Text, need: PodNeed) {
        let (name, is_wanted) = (need.volume.name.clone(), !need.is_unresolved && self.manages(node));
        let is_added = self.change_named(&VolumeOnNode::of_volume(&name, node), &name, |state| {
            // The pod may have gone again before the volume's next sync, and the node's sync may come first.
            if is_wanted {
                (state.unwanted_since, state.withdrawal) = (None, Withdrawal::No);
            }
            state.migrated = need.volume.migrated;
            state.needs.retain(|other| other.pod.uid != need.pod.uid);
            state.needs.reserve_exact(1);
            state.needs.push(need);
        });
        if !is_added {
            tracing::warn!(volume = &*name, node = &**node, "Another volume has the same attachment name");
        }
    }

    pub(crate) fn remove_need(&mut self, node: &Text, volume: &Text, pod: &Uid) {
        let id = VolumeOnNode::of_volume(volume, node);
        if let Some(state) = self.volumes.get_mut(&id) {
            state.needs.retain(|need| need.pod.uid != *pod);
            self.volume_changed(&id);
        }
    }

    /// Changes a state that is now known to be the volume `name`'s. Returns false, and does not, if it is that of
    /// another volume whose handle and driver spell the same text.
    pub(super) fn change_named(
        &mut self,
        id: &VolumeOnNode,
        name: &Text,
        change: impl FnOnce(&mut VolumeState),
    ) -> bool {
        let new = || VolumeState::new(csi_parts(name).unwrap_or_default().0);
        let state = self.volumes.entry(id.clone()).or_insert_with(new);
        let is_its_own = state.name.get_or_insert_with(|| name.clone()) == name;
        if is_its_own {
            change(state);
            self.unidentified.remove(id);
            self.volume_changed(id);
        }
        is_its_own
    }
}
