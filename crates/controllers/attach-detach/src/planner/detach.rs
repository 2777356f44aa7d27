//! The way of an unwanted volume: wait for the kubelet, have the node's sync withdraw it, delete the attachment.

use super::node_state::{is_dead, is_out_of_service};
use super::time::{Clock, DRIVER_TIMEOUT, UNMOUNT_TIMEOUT};
use super::volume_state::{VolumeState, Withdrawal};
use super::{AttachmentWrite, Planner, Policy};
use crate::identity::VolumeOnNode;
use crate::key::VolumeKey;
use crate::metrics::Operation;
use model::Node;
use tokio::time::Instant;

/// Whether a node lets an unwanted volume go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DetachPermission {
    /// The volume is in use, and stays.
    Withheld,
    Given,
    /// The volume is in use, but the node is out of service or has had its time.
    Forced,
}

/// The one rule for detaching. It is put first to the watched node and then to the live one.
///
/// A deleted node is judged as it was last seen. One that was never seen is `None`, and counts as not ready.
pub(super) fn permission(
    policy: Policy,
    id: &VolumeOnNode,
    state: &VolumeState,
    node: Option<&Node>,
    clock: &mut Clock,
) -> DetachPermission {
    let mut overdue = || state.unwanted_since.is_some_and(|since| clock.reached(since + UNMOUNT_TIMEOUT));
    let ready = node.is_some_and(|node| node.ready);
    if !state.is_in_use(id, node) {
        DetachPermission::Given
    } else if node.is_some_and(is_out_of_service) || (policy.force_detach && !ready && overdue()) {
        DetachPermission::Forced
    } else {
        DetachPermission::Withheld
    }
}

impl Planner {
    pub(super) fn detach(
        &mut self,
        id: &VolumeOnNode,
        state: &mut VolumeState,
        clock: &mut Clock,
    ) -> Option<AttachmentWrite> {
        let is_withdrawn = std::mem::take(&mut state.withdrawal) == Withdrawal::Done;
        if !state.may_hold() {
            let since = state.unwanted_since.take();
            state.record_success(Operation::Detach, since, clock.now);
            return None;
        }
        state.unwanted_since.get_or_insert(clock.now);
        let dead = is_dead(self.node(&id.node));
        state.found_dead &= dead;
        if permission(self.policy, id, state, self.last_seen(&id.node), clock) == DetachPermission::Withheld {
            return None;
        }

        let asks_live_node = match state.attachment.deleting_since().filter(|_| !state.is_listed()) {
            Some(since) => {
                let is_stuck = detach_has_failed(id, state, since, clock) && dead;
                state.abandoned = is_stuck && state.found_dead;
                is_stuck && !state.found_dead
            }
            None if is_withdrawn => {
                let attachment = state.attachment.begin_delete();
                match attachment {
                    Some(_) => state.reported.attempt = Some(clock.now),
                    None => state.withdrawal = Withdrawal::Done,
                }
                return attachment.map(AttachmentWrite::Delete);
            }
            None => state.is_listed() || state.attachment.watched().is_some(),
        };
        if asks_live_node && state.listing_lands_by.is_none_or(|deadline| clock.reached(deadline)) {
            state.withdrawal = Withdrawal::Due;
            self.enqueue_node(&id.node);
        }
        None
    }

    pub(crate) fn awaits_withdrawal(&self, key: &VolumeKey) -> bool {
        self.volumes.get(&key.id).is_some_and(|state| state.withdrawal == Withdrawal::Due && state.key(&key.id) == *key)
    }
}

/// A failure that lasts counts again every so often, so that an alert on the rate of failures stays on.
fn detach_has_failed(id: &VolumeOnNode, state: &mut VolumeState, since: Instant, clock: &mut Clock) -> bool {
    let began = *state.reported.attempt.get_or_insert(since);
    let error = state.attachment.watched().and_then(|attachment| attachment.detach_error.as_deref());
    let Some(cause) = error.or_else(|| clock.reached(since + DRIVER_TIMEOUT).then_some("the driver does not answer"))
    else {
        return false;
    };
    let is_news = state.reported.cause.as_deref() != Some(cause);
    if is_news {
        let (attachment, node) = (id.attachment_name(), &*id.node);
        tracing::warn!(%attachment, volume = state.name.as_deref(), node, cause, "Cannot detach");
        state.reported.cause = Some(cause.to_owned());
    }
    if is_news || clock.reached(began + DRIVER_TIMEOUT) {
        state.end_attempt(Operation::Detach, false, clock.now);
        state.reported.attempt = Some(clock.now);
        clock.reached(clock.now + DRIVER_TIMEOUT);
    }
    true
}
