//! What came of a request about a VolumeAttachment. The driver retries the key after a failure.

use super::attach::report_failure;
use super::attachment::Deletion;
use super::{Clock, Planner};
use crate::identity::VolumeOnNode;
use crate::key::VolumeKey;
use crate::metrics::Operation;
use controller::{Error, ErrorKind, Result};
use model::Uid;
use model::storage::VolumeAttachment;
use tokio::time::Instant;

impl Planner {
    pub(crate) fn create_failed(&mut self, key: &VolumeKey, error: &Error, now: Instant) {
        let Some(state) = self.volumes.get_mut(&key.id) else { return };
        state.attachment.is_creating = false;
        if error.kind() == ErrorKind::AlreadyExists {
            state.attachment.create_may_land(now);
        } else {
            if error.may_have_happened() {
                state.attachment.create_may_land(now + self.policy.write_timeout);
            }
            state.end_attempt(Operation::Attach, false, now);
            report_failure(&mut self.effects, state, error.message());
        }
        self.write_ended(key);
    }

    /// An attachment that was already gone counts as deleted.
    pub(crate) fn delete_ended(&mut self, key: &VolumeKey, uid: &Uid, result: &Result<()>, now: Instant) {
        let Some(state) = self.volumes.get_mut(&key.id) else { return };
        let outcome = match result {
            Ok(()) => Some(Deletion::Since(now)),
            Err(error) => {
                state.end_attempt(Operation::Detach, false, now);
                error.may_have_happened().then(|| Deletion::LandsBy(now + self.policy.write_timeout))
            }
        };
        state.attachment.end_delete(uid, outcome);
        self.write_ended(key);
    }

    /// Enqueuing the key that wrote would cut its backoff short.
    fn write_ended(&mut self, key: &VolumeKey) {
        match self.volumes.get(&key.id) {
            Some(state) if state.key(&key.id) == *key => self.update_index(&key.id),
            _ => self.volume_changed(&key.id),
        }
    }

    /// Whether a write whose reply was lost can no longer land, so that a read can tell what became of it.
    pub(crate) fn lost_write_has_expired(&self, key: &VolumeKey, now: Instant) -> bool {
        let state = self.volumes.get(&key.id).filter(|state| state.key(&key.id) == *key);
        state.is_some_and(|state| state.attachment.lost_write_has_expired(&mut Clock::new(now)))
    }

    pub(crate) fn attachment_read(&mut self, id: &VolumeOnNode, mut live: Option<VolumeAttachment>, sent: Instant) {
        let Some(state) = self.volumes.get_mut(id) else { return };
        if let Some(other) = live.take_if(|live| live.node_name != id.node) {
            let cause = format!("attachment {} belongs to node {}", other.meta.name, other.node_name);
            report_failure(&mut self.effects, state, &cause);
        }
        state.attachment.read(live.as_ref(), sent);
    }
}
