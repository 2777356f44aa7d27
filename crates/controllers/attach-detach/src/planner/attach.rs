//! The way of a wanted volume: wait for other nodes, create the attachment, wait for the driver, publish.

use super::multi_attach::AttachState;
use super::time::{Clock, DRIVER_TIMEOUT};
use super::volume_state::{VolumeState, Withdrawal};
use super::{AttachmentWrite, Effect, Planner, notify};
use crate::events::AttachEvent;
use crate::identity::{Backing, VolumeOnNode, csi_parts};
use crate::metrics::Operation;
use crate::volume::Volume;
use model::Text;

impl Planner {
    pub(super) fn attach(
        &mut self,
        id: &VolumeOnNode,
        state: &mut VolumeState,
        clock: &mut Clock,
    ) -> Option<AttachmentWrite> {
        (state.unwanted_since, state.withdrawal) = (None, Withdrawal::No);
        if state.published.is_some() {
            return None;
        }
        state.awaited_since.get_or_insert(clock.now);
        let need = state.deciding_need()?;
        let (volume, is_unresolved) = (need.volume.clone(), need.is_unresolved);

        if id.backing == Backing::StatusOnly {
            // Two nodes that may both be connected must not wait for each other.
            state.may_be_connected = false;
            if self.has_turn(id, state, &volume, AttachState::Unpublished) {
                self.publish(id, state, clock);
            }
        } else if state.attachment.is_attached() {
            // A second attachment is not of our making, but the volume can still be kept from a second mount.
            if self.has_turn(id, state, &volume, AttachState::Published) {
                self.publish(id, state, clock);
            }
        } else if state.attachment.watched().is_some() {
            self.await_driver(state, &volume, clock);
            return self.replace_if_stuck(id, state, &volume, clock);
        } else if !is_unresolved && self.has_turn(id, state, &volume, AttachState::Unpublished) {
            state.attachment.is_creating = true;
            (state.reported.wait, state.reported.pending) = (None, None);
            state.reported.attempt = Some(clock.now);
            return Some(AttachmentWrite::Create(volume));
        }
        None
    }

    fn publish(&mut self, id: &VolumeOnNode, state: &mut VolumeState, clock: &Clock) {
        tracing::info!(volume = state.name.as_deref(), node = &*id.node, "Attached");
        let since = state.awaited_since.take();
        state.record_success(Operation::Attach, since, clock.now);
        state.published = Some(Text::default());
        state.reported = Default::default();
        (state.turn, state.turns_lost) = (None, 0);
        self.enqueue_node(&id.node);
        notify(&mut self.effects, state, |need| AttachEvent::Attached { volume: need.volume.label.clone() });
    }

    /// Whether no other node holds the volume at `least` so firmly. If one does, this one waits for it.
    pub(super) fn has_turn(
        &mut self,
        id: &VolumeOnNode,
        state: &mut VolumeState,
        volume: &Volume,
        least: AttachState,
    ) -> bool {
        if !volume.exclusive {
            return true;
        }
        self.identify_attachments_of(state, volume);
        let exists = state.attachment.watched().is_some();
        let holders = self.multi_attach.other_holders(&volume.name, &id.node, least);
        let Some(holder) = holders.first() else {
            state.waiting = !exists && self.multi_attach.has_waiter_before(&volume.name, state.turn);
            return !state.waiting;
        };
        state.waiting = true;
        if !std::mem::replace(&mut state.reported.multi_attach, true) {
            let (name, node, other) = (&*volume.name, &*id.node, &*holder.node);
            if exists {
                tracing::error!(volume = name, node, other, "A single-node volume has attachments on two nodes");
            } else {
                tracing::info!(volume = name, node, other, "Waiting for another node to give up the volume");
            }
            let users = holders.iter().filter_map(|holder| self.volumes.get(holder)).flat_map(|holder| &holder.needs);
            notify(&mut self.effects, state, |need| {
                let (near, far): (Vec<_>, Vec<_>) =
                    users.clone().partition(|user| user.pod.namespace == need.pod.namespace);
                let mut same_namespace: Vec<_> = near.into_iter().map(|user| user.pod.name.clone()).collect();
                same_namespace.sort();
                AttachEvent::MultiAttach { volume: need.volume.label.clone(), same_namespace, others: far.len() }
            });
        }
        false
    }

    /// Finds the volume's attachments among those that no pod or node status accounts for.
    fn identify_attachments_of(&mut self, state: &mut VolumeState, volume: &Volume) {
        let mut found = self.unidentified.with_source(volume);
        if std::mem::replace(&mut state.searched, self.unidentified.generation) != self.unidentified.generation {
            found.extend(self.unidentified.named_after(volume));
        }
        for id in found {
            self.change_named(&id, &volume.name, |_| ());
        }
    }

    /// Tells the pods what the driver says when that changes, and why they still wait every so often.
    fn await_driver(&mut self, state: &mut VolumeState, volume: &Volume, clock: &mut Clock) {
        let cause = match state.attachment.deleting_since() {
            Some(_) => Some("volume attachment is being deleted"),
            None => state.attachment.watched().and_then(|attachment| attachment.attach_error.as_deref()),
        };
        let is_news = cause.is_some() && cause != state.reported.cause.as_deref();
        let since = *state.reported.wait.get_or_insert(clock.now);
        state.reported.attempt.get_or_insert(since);
        if !is_news && !clock.reached(since + DRIVER_TIMEOUT) {
            return;
        }
        let cause = cause.map(str::to_owned).unwrap_or_else(|| {
            let (driver, handle) = csi_parts(&volume.name).unwrap_or_default();
            format!("timed out waiting for external-attacher of {driver} CSI driver to attach volume {handle}")
        });
        report_failure(&mut self.effects, state, &cause);
        state.end_attempt(Operation::Attach, false, clock.now);
        state.reported.attempt = Some(clock.now);
        state.reported.cause = Some(cause);
        state.reported.wait = Some(clock.now);
        clock.reached(clock.now + DRIVER_TIMEOUT);
    }
}

pub(super) fn report_failure(effects: &mut Vec<Effect>, state: &VolumeState, cause: &str) {
    tracing::warn!(volume = state.name.as_deref(), cause, "Cannot attach");
    notify(effects, state, |need| AttachEvent::Failed { volume: need.volume.label.clone(), cause: cause.to_owned() });
}
