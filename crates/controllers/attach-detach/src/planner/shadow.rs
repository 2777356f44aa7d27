//! The shadow's decisions: the same rules as the leader's, put to the cluster as another controller leaves it.

use super::Planner;
use super::detach::{DetachPermission, permission};
use super::multi_attach::AttachState;
use super::time::Clock;
use super::volume_state::VolumeState;
use crate::identity::{Backing, VolumeOnNode};
use crate::key::VolumeKey;
use controller::{Comparison, IntendedWrite, Observation, Subject};
use std::borrow::Cow;

/// Whether the VolumeAttachment, and the entry in `volumesAttached`, should exist. `None` leaves one as it is.
type Intended = [Option<bool>; 2];

/// For each of those, the verb and the preposition of removing it and of making it.
const WORDS: [[(&str, &str); 2]; 2] =
    [[("detach", "from"), ("attach", "to")], [("remove", "from the status of"), ("add", "to the status of")]];

impl Planner {
    pub(crate) fn compare_volume(&mut self, key: &VolumeKey, comparison: &mut Comparison, clock: &mut Clock) {
        let id = &key.id;
        self.decide_on(key, clock, |planner, state, clock| {
            let listed = planner.node(&id.node).into_iter().flat_map(|node| &node.volumes_attached);
            let mut listed = listed.filter(|listed| Some(&listed.name) == state.name.as_ref());
            state.published = listed.next().map(|listed| listed.device_path.clone());
            let is = [state.attachment.watched().is_some_and(|it| !it.meta.deleting), state.published.is_some()];
            let (was, would) = (std::mem::replace(&mut state.seen, is), planner.intend(id, state, clock));
            for (record, words) in WORDS.iter().enumerate() {
                let verb = |exists: bool| Cow::Borrowed(words[usize::from(exists)].0);
                let (was, is, would) = (verb(was[record]), verb(is[record]), would[record].map(verb));
                comparison.track(Subject::of((id, record)), Observation { was, is, would }, |value| {
                    describe(id, state, words[usize::from(*value == verb(true))])
                });
            }
        });
    }

    fn intend(&mut self, id: &VolumeOnNode, state: &mut VolumeState, clock: &mut Clock) -> Intended {
        let in_use = state.is_in_use(id, self.last_seen(&id.node));
        match self.node(&id.node).map(|node| node.attach_managed) {
            Some(false) => {
                state.leave_to_kubelet(id, in_use);
                state.seen.map(Some)
            }
            Some(true) if state.is_needed(in_use) => {
                (state.unwanted_since, state.may_be_connected) = (None, false);
                self.intend_to_attach(id, state)
            }
            _ => {
                state.unwanted_since.get_or_insert(clock.now);
                let held =
                    permission(self.policy, id, state, self.last_seen(&id.node), clock) == DetachPermission::Withheld;
                // If the volume is detached all the same, its state stays to see whether the node's permission follows.
                state.may_be_connected = held;
                [(!held).then_some(false); 2]
            }
        }
    }

    fn intend_to_attach(&mut self, id: &VolumeOnNode, state: &mut VolumeState) -> Intended {
        let Some(need) = state.deciding_need() else { return [None; 2] };
        let (volume, is_unresolved) = (need.volume.clone(), need.is_unresolved);
        if id.backing == Backing::StatusOnly {
            return [None, self.has_turn(id, state, &volume, AttachState::Unpublished).then_some(true)];
        }
        let may_create = !is_unresolved && state.attachment.deleting_since().is_none();
        let attachment = (may_create && self.has_turn(id, state, &volume, AttachState::Unpublished)).then_some(true);
        let listing = if state.attachment.is_attached() {
            self.has_turn(id, state, &volume, AttachState::Published).then_some(true)
        } else {
            self.policy.verify.then_some(false)
        };
        [attachment, listing]
    }
}

fn describe(id: &VolumeOnNode, state: &VolumeState, (verb, preposition): (&str, &str)) -> IntendedWrite {
    let volume = state.name.as_ref().map_or_else(|| id.attachment_name().to_string(), ToString::to_string);
    let action = format!("{verb} {volume} {preposition} node {}", id.node);
    match state.deciding_need() {
        Some(need) => IntendedWrite::new(action, format_args!("{}/{}", need.pod.namespace, need.pod.name)),
        None => IntendedWrite::new(action, &id.node),
    }
}
