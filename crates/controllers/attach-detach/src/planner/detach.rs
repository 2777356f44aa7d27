//! The way of an unwanted volume: wait for the kubelet, have the host withdraw it, delete the attachment.

use super::slot::{Release, Slot};
use super::time::{Clock, DRIVER_TIMEOUT, UNMOUNT_TIMEOUT};
use super::{Planner, Policy};
use crate::identity::SlotId;
use crate::protocol::Operation;
use crate::view::NodeView;
use std::time::Instant;

/// Whether a node lets an unwanted volume go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DetachPermission {
    /// The volume is in use, and stays.
    Withheld,
    Given,
    /// The volume is in use, but the node is out of service or has had its time.
    Overruled,
}

/// The one rule for detaching. It is put first to the watched node and then to the live one.
///
/// A deleted node is judged as it was last seen. One that was never seen is `None`, and counts as not ready.
pub(super) fn permission(
    policy: Policy,
    id: &SlotId,
    slot: &Slot,
    node: Option<&NodeView>,
    clock: &mut Clock,
) -> DetachPermission {
    let mut overdue = || slot.unwanted_since.is_some_and(|since| clock.reached(since + UNMOUNT_TIMEOUT));
    let (out_of_service, ready) = node.map_or((false, false), |node| (node.out_of_service, node.ready));
    if !slot.is_in_use(id, node) {
        DetachPermission::Given
    } else if out_of_service || (policy.force_detach && !ready && overdue()) {
        DetachPermission::Overruled
    } else {
        DetachPermission::Withheld
    }
}

/// Whether nothing can be running on a node, by the word of whoever tainted or deleted it.
pub(super) fn is_dead(node: Option<&NodeView>) -> bool {
    node.is_none_or(|node| node.out_of_service)
}

impl Planner {
    pub(super) fn detach(&mut self, id: &SlotId, slot: &mut Slot, clock: &mut Clock) {
        let cleared = std::mem::take(&mut slot.release) == Release::Cleared;
        if !slot.may_hold() {
            let since = slot.unwanted_since.take();
            return self.remark_on_success(slot, Operation::Detach, since, clock.now);
        }
        slot.unwanted_since.get_or_insert(clock.now);
        let host = self.hosts.entry(id.node.clone()).or_default();
        let dead = is_dead(host.node());
        slot.found_dead &= dead;
        if permission(self.policy, id, slot, host.last_seen(), clock) == DetachPermission::Withheld {
            return;
        }

        let listed = slot.published.is_some() || slot.lingering;
        if let Some(since) = slot.tracker.deleting_since().filter(|_| !listed) {
            if !self.detach_has_failed(id, slot, since, clock) || !dead {
                return;
            }
            slot.abandoned = slot.found_dead;
            if !slot.abandoned {
                if cleared {
                    // The live node was well, so the watch is behind.
                    slot.backoff.fail(clock.now);
                }
                self.ask_live_node(id, slot, clock);
            }
        } else if cleared && slot.tracker.exists() && slot.tracker.is_idle() {
            slot.reported.attempt = Some(clock.now);
            self.delete(id, slot);
        } else if cleared {
            slot.release = Release::Cleared;
        } else if listed || (slot.tracker.exists() && slot.tracker.is_idle()) {
            self.ask_live_node(id, slot, clock);
        }
    }

    fn ask_live_node(&mut self, id: &SlotId, slot: &mut Slot, clock: &mut Clock) {
        if slot.listing_lands_by.is_none_or(|deadline| clock.reached(deadline)) && slot.backoff.allows(clock) {
            slot.release = Release::Due;
            self.host_agenda.add(&id.node);
        }
    }

    /// A failure that lasts counts again every so often, so that an alert on the rate of failures stays on.
    fn detach_has_failed(&mut self, id: &SlotId, slot: &mut Slot, since: Instant, clock: &mut Clock) -> bool {
        let began = *slot.reported.attempt.get_or_insert(since);
        let error = slot.tracker.current().and_then(|attachment| attachment.detach_error.as_deref());
        let Some(cause) =
            error.or_else(|| clock.reached(since + DRIVER_TIMEOUT).then_some("the driver does not answer"))
        else {
            return false;
        };
        let is_news = slot.reported.cause.as_deref() != Some(cause);
        if is_news {
            let (attachment, node) = (id.attachment_name(), &*id.node);
            tracing::warn!(%attachment, volume = slot.volume.as_deref(), node, cause, "Cannot detach");
            slot.reported.cause = Some(cause.to_owned());
        }
        if is_news || clock.reached(began + DRIVER_TIMEOUT) {
            self.remarks.extend(slot.end_attempt(Operation::Detach, false, clock.now));
            slot.reported.attempt = Some(clock.now);
            clock.reached(clock.now + DRIVER_TIMEOUT);
        }
        true
    }
}
