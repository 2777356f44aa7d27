//! What one replica knows of a Lease, and what it may write there. Synchronous, and free of I/O.
//!
//! Every write carries the resourceVersion that it was decided on, so stale knowledge costs only a conflict.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    Timings,
    lease::{Lease, RUNNING_CONTROLLERS, SEPARATE_CONTROLLERS, Spec},
    timings::whole_seconds,
};

pub(crate) struct Candidate {
    pub(crate) identity: String,
    pub(crate) timings: Timings,
    /// As last seen. It outlives the object, since a holder does not know at once that its Lease was deleted.
    lease: Lease,
    /// When the spec was last seen to change.
    changed_at: Duration,
    /// The controllers that any holder has left to Leases of their own. None returns, as that Lease may be held.
    pub(crate) separate: BTreeSet<String>,
    /// The controllers that our claims say we run.
    pub(crate) announced: BTreeSet<String>,
    /// What else they say of us, once it is known.
    pub(crate) description: Arc<OnceLock<String>>,
}

impl Candidate {
    pub(crate) fn new(identity: &str, name: &str, timings: Timings) -> Self {
        let mut lease = Lease::default();
        lease.metadata.name = name.into();
        let (separate, announced, description) = Default::default();
        Self { identity: identity.into(), timings, lease, changed_at: Duration::ZERO, separate, announced, description }
    }

    /// `None` means that the Lease does not exist.
    pub(crate) fn observe(&mut self, seen: Option<Lease>, now: Duration) {
        match seen {
            Some(lease) => {
                if lease.spec != self.lease.spec {
                    self.changed_at = now;
                }
                self.separate.extend(lease.metadata.separate_controllers().map(String::from));
                self.lease = lease;
            }
            None if self.exists() => {
                // The holder may have renewed it unseen, up to this moment.
                self.changed_at = now;
                let name = std::mem::take(&mut self.lease.metadata).name;
                self.lease.metadata.name = name;
            }
            None => {}
        }
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(crate) fn exists(&self) -> bool {
        !self.lease.metadata.resource_version.is_empty()
    }

    /// Empty if there is none.
    pub(crate) fn holder(&self) -> &str {
        &self.lease.spec.holder_identity
    }

    pub(crate) fn is_holder(&self) -> bool {
        self.holder() == self.identity
    }

    /// How long until we may claim the Lease, unless it changes. The holder's own duration counts, not ours.
    pub(crate) fn wait(&self, now: Duration) -> Duration {
        if self.holder().is_empty() || self.is_holder() {
            return Duration::ZERO;
        }
        let duration = Duration::from_secs(self.lease.spec.lease_duration_seconds.clamp(0, i32::MAX.into()) as u64);
        (self.changed_at + duration).saturating_sub(now)
    }

    /// The Lease as it is to be once we have taken or renewed it.
    pub(crate) fn claim(&self, time: Timestamp, longest_write: Duration) -> Lease {
        let mut lease = self.lease.clone();
        lease.metadata.set_controllers(SEPARATE_CONTROLLERS, &self.separate);
        lease.metadata.set_controllers(RUNNING_CONTROLLERS, &self.announced);
        lease.metadata.describe_holder(self.description.get());
        let spec = &mut lease.spec;
        if !self.is_holder() {
            spec.holder_identity.clone_from(&self.identity);
            spec.lease_transitions = spec.lease_transitions.saturating_add(spec.acquire_time.is_some().into());
            spec.acquire_time = Some(micro_time(time));
        }
        stamp(spec, self.timings.lease_seconds(longest_write), time);
        lease
    }

    /// The Lease as it is to be once we have given it up. While writes may be alive, it expires when they have ended.
    pub(crate) fn release(&self, time: Timestamp, writes_alive_for: Duration) -> Lease {
        let mut lease = self.lease.clone();
        if writes_alive_for.is_zero() {
            lease.spec.holder_identity.clear();
        }
        stamp(&mut lease.spec, whole_seconds(writes_alive_for).max(1), time);
        lease
    }

    /// Until when we may start writes, if a claim that was sent at `sent_at` succeeded.
    pub(crate) fn deadline(&self, sent_at: Duration) -> Duration {
        sent_at + self.timings.renew_deadline
    }
}

fn stamp(spec: &mut Spec, seconds: i64, time: Timestamp) {
    (spec.lease_duration_seconds, spec.renew_time) = (seconds, Some(micro_time(time)));
}

/// The server takes exactly six decimals.
fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}
