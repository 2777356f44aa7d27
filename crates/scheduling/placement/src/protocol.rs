//! What the engine asks to be done, and how it is told the results.

use std::sync::Arc;
use std::time::Duration;

use model::{Node, Pod, Text, Uid};

/// A change to one object: added (no `old`), updated, or deleted (no `new`). Both sides have the same UID.
#[derive(Debug)]
pub struct ObjectChange<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

/// Ties an [`ActionResult`] to its [`Action`]. A result that comes after the pod has moved on is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) pod: Uid,
    pub(crate) serial: u64,
}

impl Ticket {
    pub fn pod(&self) -> &Uid {
        &self.pod
    }
}

/// Pods whose writes pass the same admission webhooks, and so are slow together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WriteGroup {
    namespace: Text,
    has_volumes: bool,
    has_claims: bool,
}

impl WriteGroup {
    pub fn of(pod: &Pod) -> Self {
        let (has_volumes, has_claims) = (!pod.volumes.is_empty(), devices::may_want_devices(pod));
        Self { namespace: pod.meta.namespace.clone(), has_volumes, has_claims }
    }
}

/// Every action that has a ticket must get exactly one reply. Only a question for extenders or about devices may go
/// unanswered, once its pod is no longer pending or has asked another.
#[derive(Debug)]
pub enum Action {
    /// Start binding the pod's volumes. Answer with [`ActionResult::Written`].
    WriteVolumes {
        ticket: Ticket,
        pod: Arc<Pod>,
        writes: Vec<volumes::Write>,
    },
    /// Write the claims and pass their receipt to [`Engine::claims_written`](crate::Engine::claims_written), then bind
    /// the pod. Answer with [`ActionResult::Written`], and with a failure only when the pod is certainly not bound.
    Bind {
        ticket: Ticket,
        pod: Arc<Pod>,
        node: Text,
        claims: Option<Box<devices::Writes>>,
    },
    /// Search for devices, for at most `timeout` a node. Answer with [`ActionResult::Devices`].
    SearchDevices {
        ticket: Ticket,
        search: Box<devices::Search>,
        timeout: Duration,
    },
    Deallocate(devices::Deallocation),
    /// Tell the user that the pod was not placed.
    Report(Report),
    /// Mark and delete the victims. Answer with [`ActionResult::Evicted`].
    Evict {
        ticket: Ticket,
        preemptor: Arc<Pod>,
        node: Text,
        victims: Vec<Arc<Pod>>,
    },
    /// Tell the user that a victim which was not yet bound has lost its place, and waits again.
    ReportRequeued {
        victim: Arc<Pod>,
        preemptor: Arc<Pod>,
        node: Text,
    },
    /// Set or clear `status.nominatedNodeName`.
    Nominate {
        pod: Arc<Pod>,
        node: Option<Text>,
    },
    /// Run the extenders' filters, then their scores. Answer with [`ActionResult::Extenders`].
    AskExtenders {
        ticket: Ticket,
        pod: Arc<Pod>,
        nodes: Vec<Arc<Node>>,
    },
    /// Let the extenders narrow the choice of victims. Answer with [`ActionResult::Victims`].
    AskAboutVictims {
        ticket: Ticket,
        pod: Arc<Pod>,
        candidates: Vec<Candidate>,
    },
}

#[derive(Debug)]
pub enum ActionResult {
    /// A failure is the whole message for the pod.
    Written(Result<(), String>),
    Devices(devices::Findings),
    /// The victims that could not be deleted. One that was already gone counts as deleted.
    Evicted {
        failed: Vec<(Uid, EvictionFailure)>,
    },
    /// A node that was sent and has no verdict is refused without a reason.
    Extenders(Result<Vec<(Text, ExtenderVerdict)>, String>),
    /// The nodes that remain, each with its victims.
    Victims(Result<Vec<(Text, Vec<Uid>)>, String>),
}

/// Why a victim was not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionFailure {
    /// Admission failed, or the write was denied or timed out. Another victim may fare better.
    Blocked,
    /// The cause says nothing about the victim, as when the server is busy or away.
    Unrelated,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExtenderVerdict {
    /// With the sum of the extenders' weighted scores.
    Accepted(i64),
    Refused {
        reason: Text,
        unresolvable: bool,
    },
}

/// A node that the pod would fit on without the victims.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub node: Text,
    /// The most important first. There are none if only an extender knows who is in the way.
    pub victims: Vec<Arc<Pod>>,
    pub budget_violations: usize,
}

/// A `FailedScheduling` event, and the status that goes with it.
#[derive(Debug)]
pub struct Report {
    pub pod: Arc<Pod>,
    pub message: Text,
    /// None if the pod's status needs no change.
    pub status: Option<Status>,
}

/// `PodScheduled=False` with the report's message.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// `Unschedulable` or `SchedulerError`.
    pub reason: &'static str,
    pub observed_generation: i64,
    pub nominated_node: Option<Text>,
}
