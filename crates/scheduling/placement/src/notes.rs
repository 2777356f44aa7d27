//! What the engine has done, for metrics and for shadow mode. Unlike an action, a note calls for nothing.

use std::sync::Arc;
use std::time::Duration;

use model::{Pod, Text};

use crate::{Candidate, Plugin};

/// `waited` is the time since the pod left the queue for its latest attempt, as far as the engine has been told.
#[derive(Debug)]
pub enum Note {
    Queued(Stage, Trigger),
    /// One more or one fewer pod waits because of this plugin.
    Blocked {
        profile: Text,
        plugin: Plugin,
        change: i64,
    },
    /// An attempt has chosen a node, or found that it cannot.
    Decided {
        profile: Text,
        result: AttemptResult,
        waited: Duration,
    },
    /// A pod was refused, or lost the node that it was given.
    Failed {
        profile: Text,
        result: AttemptResult,
        waited: Duration,
    },
    /// The watch shows a pod on the node that it was given.
    Bound {
        profile: Text,
        waited: Duration,
        attempts: u32,
        since_first_attempt: Duration,
    },
    /// Preemption was considered. It may have found no victims.
    Preemption {
        victims: usize,
    },
    /// Only from a [rehearsing](crate::Engine::rehearsing) engine.
    WouldBind {
        pod: Arc<Pod>,
        node: Text,
    },
    WouldPreempt {
        pod: Arc<Pod>,
        candidate: Candidate,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    Scheduled,
    Unschedulable,
    Error,
}

/// Where a pending pod waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Active,
    Backoff,
    Unschedulable,
    Gated,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Active, Self::Backoff, Self::Unschedulable, Self::Gated];
}

/// What moved a pod to another [`Stage`], under kube-scheduler's name for it where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trigger(pub &'static str);

impl Trigger {
    pub(crate) const POD_ADDED: Self = Self("UnschedulablePodAdd");
    pub(crate) const POD_UPDATED: Self = Self("UnschedulablePodUpdate");
    pub(crate) const FAILED: Self = Self("ScheduleAttemptFailure");
    pub(crate) const BACKOFF_ENDED: Self = Self("BackoffComplete");
    pub(crate) const PARKED_TOO_LONG: Self = Self("UnschedulableTimeout");
    pub(crate) const EXTENDER_INPUT: Self = Self("ExtenderInputChange");
    pub(crate) const FORCED: Self = Self("ForceActivate");
}
