//! Tells a stock twin by its writes to cluster-scoped objects, which no namespace's editor can forge.
//!
//! A twin that is always a little late writes nothing but events. So after such an event the controller gives the twin
//! a head start with its next write. A real twin makes that write, and a forger cannot.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use client::{WriteGate, lock};
use informer::Context;
use jiff::Timestamp;
use metrics::Gauge;
use tokio::{sync::Notify, time::Instant};

use super::stop_mark::StopMark;

/// Ample for a stock controller to notice a change and make its write. Time for slow writes comes on top.
const HEAD_START: Duration = Duration::from_secs(15);

/// What a controller tells the driver of its stock twin. Clones share their state.
#[derive(Clone)]
pub struct TwinWrites(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) mark: StopMark,
    pub(super) stopped: Gauge,
    pub(super) seen: Mutex<Seen>,
    pub(super) changed: Notify,
    gate: WriteGate,
}

#[derive(Default)]
pub(super) struct Seen {
    /// A write that has yet to be recorded on the Lease.
    pub(super) write: Option<String>,
    /// The time of the twin's latest write from before the controller acted.
    pub(super) earlier: Option<Timestamp>,
    pub(super) head_start: HeadStart,
}

#[derive(Clone, Copy, Default)]
pub(super) enum HeadStart {
    #[default]
    None,
    Due,
    Until(Instant),
}

impl TwinWrites {
    pub(crate) fn new(context: &Context, namespace: &str, lease: &'static str, stopped: Gauge) -> Self {
        let (mark, gate) = (StopMark::new(context.process_client(), namespace, lease), context.client().gate().clone());
        Self(Arc::new(Shared { mark, stopped, gate, seen: Mutex::default(), changed: Notify::new() }))
    }

    /// The twin did `what` while this controller was acting, which then stands aside until the operator says.
    pub fn saw(&self, what: impl std::fmt::Display) {
        lock(&self.0.seen).write.get_or_insert_with(|| format!("kube-controller-manager {what}"));
        self.0.changed.notify_one();
    }

    /// The twin wrote at this time, before this controller acted. It still runs if the manager that led then still does.
    pub fn saw_earlier(&self, at: Timestamp) {
        let earlier = &mut lock(&self.0.seen).earlier;
        if earlier.is_none_or(|latest| latest < at) {
            *earlier = Some(at);
            self.0.changed.notify_one();
        }
    }

    /// How long to put off a write that a twin would make too. The first call after its event begins the head start.
    pub fn head_start(&self) -> Option<Duration> {
        let head_start = &mut lock(&self.0.seen).head_start;
        let until = match *head_start {
            HeadStart::None => return None,
            HeadStart::Due => Instant::now() + HEAD_START + self.0.gate.expected_write(),
            HeadStart::Until(until) => until,
        };
        let left = until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        *head_start = left.map_or(HeadStart::None, |_| HeadStart::Until(until));
        left
    }

    pub(super) fn saw_event(&self) {
        let head_start = &mut lock(&self.0.seen).head_start;
        if !matches!(*head_start, HeadStart::Until(until) if until > Instant::now()) {
            *head_start = HeadStart::Due;
        }
    }
}
