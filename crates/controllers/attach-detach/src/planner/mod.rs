//! Decides what to attach, publish and detach. Upstream's rules are in `reconciler/reconciler.go`.
//!
//! ```text
//! pods ──need──▶ VolumeState (one volume on one node) ◀── VolumeAttachment
//!                  │                           │
//!        MultiAttachIndex (one volume)    NodeState (one node) ◀── Node
//!        who holds it, who waits          its one list, `volumesAttached`
//! ```
//!
//! Handlers and syncs change this state, and each change enqueues the keys whose decisions it may alter.

mod attach;
mod attachment;
mod detach;
mod handlers;
mod inspect;
mod multi_attach;
mod node_state;
mod node_status;
mod replace;
mod replies;
mod shadow;
mod takeover;
mod time;
mod unidentified;
mod volume_state;

pub(crate) use node_status::StatusPatch;
pub(crate) use time::{Clock, REPORT_TIMEOUT};

use crate::events::AttachEvent;
use crate::identity::{Backing, VolumeOnNode};
use crate::key::{Key, Stage, VolumeKey};
use crate::metrics::{ForeignWrite, VolumeCount};
use crate::volume::{PodNeed, PodRef, Volume};
use model::storage::VolumeAttachment;
use model::{Name, Node, Text};
use multi_attach::MultiAttachIndex;
use node_state::NodeState;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;
use unidentified::Unidentified;
use volume_state::VolumeState;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// Detach a volume that is in use on a node that is not ready, once no pod has wanted it for six minutes.
    pub(crate) force_detach: bool,
    /// Withdraw a published volume whose VolumeAttachment no longer says that it is attached.
    pub(crate) verify: bool,
    /// How long a write whose reply was lost can still land.
    pub(crate) write_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Standby,
    Leader,
    /// Takes the cluster as it is at every turn, and only says what it would do.
    Shadow,
}

/// What a change or a decision calls for, other than a write.
pub(crate) enum Effect {
    Enqueue(Key),
    Event(PodRef, AttachEvent),
    /// With the name of the VolumeAttachment or node.
    ForeignWrite(ForeignWrite, Name),
}

pub(crate) enum AttachmentWrite {
    Create(Arc<Volume>),
    Delete(Arc<VolumeAttachment>),
}

pub(crate) struct Planner {
    policy: Policy,
    role: Role,
    volumes: BTreeMap<VolumeOnNode, Box<VolumeState>>,
    unidentified: Unidentified,
    multi_attach: MultiAttachIndex,
    nodes: HashMap<Text, NodeState>,
    pub(crate) effects: Vec<Effect>,
}

impl Planner {
    pub(crate) fn new(policy: Policy) -> Self {
        let (volumes, unidentified, multi_attach, nodes, effects) = Default::default();
        Self { policy, role: Role::Standby, volumes, unidentified, multi_attach, nodes, effects }
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// Decides for one volume on one node. The write that it returns counts as sent.
    pub(crate) fn plan_volume(&mut self, key: &VolumeKey, clock: &mut Clock) -> Option<AttachmentWrite> {
        let state = self.volumes.get_mut(&key.id).filter(|_| self.role == Role::Leader)?;
        // The driver has held this key until the watch showed what its last sync created.
        if key.stage == Stage::Create && std::mem::take(&mut state.attachment.is_creating) && state.needs.is_empty() {
            self.volume_changed(&key.id);
        }
        self.decide_on(key, clock, |planner, state, clock| planner.decide(&key.id, state, clock))?
    }

    fn decide(&mut self, id: &VolumeOnNode, state: &mut VolumeState, clock: &mut Clock) -> Option<AttachmentWrite> {
        state.abandoned = false;
        let in_use = state.is_in_use(id, self.last_seen(&id.node));
        let managed = self.node(&id.node).map(|node| node.attach_managed);
        state.set_wanted(managed == Some(true) && state.is_needed(in_use));
        // The sync that comes at that deadline reads the attachment.
        if state.attachment.lost_write_has_expired(clock) {
            clock.reached(clock.now + time::WATCH_DELAY);
        }
        let is_detached = id.backing == Backing::Csi && self.policy.verify && !state.attachment.is_attached();
        if is_detached && state.published.take().is_some() {
            state.may_be_mounted = true;
            tracing::warn!(volume = state.name.as_deref(), node = &*id.node, "Volume is no longer attached");
            self.enqueue_node(&id.node);
        }
        state.may_be_mounted &= in_use;
        let is_foreign = std::mem::take(&mut state.is_foreign);
        if managed == Some(false) {
            state.leave_to_kubelet(id, in_use);
            return None;
        }
        if is_foreign && (!state.wanted || state.reported.multi_attach) {
            let name = id.attachment_name().to_string().into();
            self.effects.push(Effect::ForeignWrite(ForeignWrite::Attachment, name));
        }
        if state.wanted { self.attach(id, state, clock) } else { self.detach(id, state, clock) }
    }

    /// Makes a `decision`, if this is the volume's key at present and the volume is ours to decide on.
    fn decide_on<T>(
        &mut self,
        key: &VolumeKey,
        clock: &mut Clock,
        decision: impl FnOnce(&mut Self, &mut VolumeState, &mut Clock) -> T,
    ) -> Option<T> {
        let id = &key.id;
        self.volumes.get(id).filter(|state| state.key(id) == *key)?;
        let mut state = self.volumes.remove(id)?;
        state.waiting = false;
        if state.presumed_in_use && self.nodes.get(&id.node).is_some_and(|node| node.has_had_time_to_report(clock)) {
            state.presumed_in_use = false;
        }
        let outcome = (id.backing != Backing::Foreign).then(|| decision(self, &mut state, clock));
        self.volumes.insert(id.clone(), state);
        self.update_index(id);
        self.forget_if_unused(id);
        outcome
    }

    /// To be called after any change to a volume's state that is not a decision.
    fn volume_changed(&mut self, id: &VolumeOnNode) {
        self.update_index(id);
        if self.role == Role::Standby { self.forget_if_unused(id) } else { self.enqueue_volume(id) }
    }

    /// A hold counts at once, since another node may be decided on before this one is.
    fn update_index(&mut self, id: &VolumeOnNode) {
        let Some(state) = self.volumes.get_mut(id) else { return };
        let (Some(name), held) = (&state.name, state.attach_state()) else { return };
        if std::mem::replace(&mut state.indexed, (held, state.waiting)) != (held, false) || state.waiting {
            for other in self.multi_attach.update(name, id, held, state.waiting.then_some(state.turn)) {
                self.enqueue_volume(&other);
            }
        }
    }

    fn forget_if_unused(&mut self, id: &VolumeOnNode) {
        if let Some(state) = self.volumes.get_mut(id).filter(|state| state.needs.is_empty() && !state.may_hold()) {
            state.waiting = false;
            self.update_index(id);
            self.volumes.remove(id);
            self.unidentified.remove(id);
            self.forget_node_if_unused(&id.node);
        }
    }

    fn forget_node_if_unused(&mut self, name: &Text) {
        if self.node(name).is_none() && self.volumes.range(VolumeOnNode::all_on(name)).next().is_none() {
            self.nodes.remove(name);
        }
    }

    fn enqueue_volume(&mut self, id: &VolumeOnNode) {
        self.effects.extend(self.volumes.get(id).map(|state| Effect::Enqueue(Key::Volume(state.key(id)))));
    }

    fn enqueue_node(&mut self, name: &Text) {
        if self.role == Role::Leader {
            self.effects.push(Effect::Enqueue(Key::Node(name.clone())));
        }
    }

    fn node(&self, name: &Text) -> Option<&Node> {
        self.nodes.get(name)?.node().map(Arc::as_ref)
    }

    /// The Node, even if it has been deleted.
    fn last_seen(&self, name: &Text) -> Option<&Node> {
        self.nodes.get(name).map(|state| &*state.last_seen)
    }

    fn volumes_on(&self, node: &Text) -> Vec<VolumeOnNode> {
        self.volumes.range(VolumeOnNode::all_on(node)).map(|(id, _)| id.clone()).collect()
    }

    pub(crate) fn counts(&self) -> impl Iterator<Item = VolumeCount<'_>> {
        self.volumes.iter().filter_map(|(id, state)| {
            let attached = state.published.is_some() || state.attachment.watched().is_some_and(|it| it.attached);
            Some(VolumeCount { volume: state.name.as_ref()?, node: &id.node, pods: state.needs.len(), attached })
        })
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.volumes.is_empty()
            && self.unidentified.is_empty()
            && self.multi_attach == MultiAttachIndex::default()
            && self.nodes.values().all(|state| state.node().is_some())
    }
}

fn notify(effects: &mut Vec<Effect>, state: &VolumeState, event: impl Fn(&PodNeed) -> AttachEvent) {
    effects.extend(state.needs.iter().map(|need| Effect::Event(need.pod.clone(), event(need))));
}
