//! Records events without ever making a controller wait.
//!
//! An event is folded into its series at once, queued, and written in the background whenever the client is not busy
//! with something more urgent.

mod correlate;
mod deliver;
mod encode;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use model::{Meta, Name, Text, Uid};
use tokio::{sync::Notify, time::Instant};

use self::correlate::Correlator;
use crate::{Client, lock};

/// Room for an event about every pod of the largest supported cluster. Beyond it, new events are dropped.
const QUEUE_LIMIT: usize = 200_000;

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    pub api_version: Text,
    pub kind: Text,
    /// Empty for a cluster-scoped object, whose events go to `default`.
    pub namespace: Text,
    pub name: Name,
    pub uid: Uid,
}

impl ObjectRef {
    pub fn new(api_version: &str, kind: &str, meta: &Meta) -> Self {
        let (namespace, name, uid) = (meta.namespace.clone(), meta.name.clone(), meta.uid.clone());
        Self { api_version: api_version.into(), kind: kind.into(), namespace, name, uid }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Event {
    regarding: ObjectRef,
    related: Option<Box<ObjectRef>>,
    warning: bool,
    reason: &'static str,
    message: Box<str>,
}

impl Event {
    pub fn normal(regarding: ObjectRef, reason: &'static str, message: impl Into<Box<str>>) -> Self {
        Self { regarding, related: None, warning: false, reason, message: message.into() }
    }

    pub fn warning(regarding: ObjectRef, reason: &'static str, message: impl Into<Box<str>>) -> Self {
        Self { warning: true, ..Self::normal(regarding, reason, message) }
    }

    /// Names a second object, such as the pod that preempted this one.
    pub fn related(self, related: ObjectRef) -> Self {
        Self { related: Some(Box::new(related)), ..self }
    }
}

/// An event as it stands after its latest occurrence.
#[derive(Clone, Debug)]
struct Entry {
    event: Event,
    source: Text,
    /// Only `events.k8s.io` events have one.
    action: Option<&'static str>,
    /// Unix nanoseconds. `first` is unique in this process and is part of the event's name.
    first: i64,
    last: i64,
    count: u32,
    failures: u8,
}

/// Queues events for writing. Clones share one queue.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    /// Under `--shadow`.
    drops_all: bool,
    state: Mutex<State>,
    queued: Notify,
    drained: Notify,
}

#[derive(Default)]
struct State {
    correlator: Correlator,
    queue: VecDeque<Entry>,
    latest_stamp: i64,
    writing: bool,
    flushing: bool,
    dropped: u64,
}

impl Recorder {
    /// Starts the task that writes through `client`, on a rate budget of its own.
    pub fn start(client: &Client) -> Self {
        let drops_all = client.gate().is_shadow();
        let shared =
            Arc::new(Shared { drops_all, state: Mutex::default(), queued: Notify::new(), drained: Notify::new() });
        tokio::spawn(deliver::run(shared.clone(), client.with_own_budget()));
        Self(shared)
    }

    /// Records a `core/v1` event from `component`, as kube-controller-manager's controllers do. Repeats raise its
    /// count, many similar ones are combined, and a flood about one object is thinned.
    pub fn core(&self, component: &str, event: Event) {
        self.record(component.into(), None, event);
    }

    /// Records an `events.k8s.io/v1` event from `controller`, as the scheduler does. Repeats form a series, and a
    /// message over 1024 bytes is cut.
    pub fn v1(&self, controller: &str, action: &'static str, event: Event) {
        self.record(controller.into(), Some(action), event);
    }

    /// Stops yielding to other requests, and resolves when everything recorded has been written. For shutdown.
    pub async fn flush(&self) {
        {
            let mut state = lock(&self.0.state);
            state.flushing = true;
            let unwritten = state.correlator.take_unwritten();
            state.queue.extend(unwritten);
        }
        self.0.queued.notify_one();
        loop {
            let drained = self.0.drained.notified();
            if lock(&self.0.state).is_drained() {
                return;
            }
            drained.await;
        }
    }

    fn record(&self, source: Text, action: Option<&'static str>, event: Event) {
        if self.0.drops_all {
            return;
        }
        let mut state = lock(&self.0.state);
        if state.queue.len() >= QUEUE_LIMIT {
            state.dropped += 1;
            return;
        }
        let stamp = unix_nanos().max(state.latest_stamp + 1);
        state.latest_stamp = stamp;
        let entry = Entry { event, source, action, first: stamp, last: stamp, count: 1, failures: 0 };
        if let Some(entry) = state.correlator.observe(entry, Instant::now()) {
            state.queue.push_back(entry);
            self.0.queued.notify_one();
        }
    }
}

impl State {
    fn is_drained(&self) -> bool {
        self.queue.is_empty() && !self.writing
    }
}

fn unix_nanos() -> i64 {
    i64::try_from(jiff::Timestamp::now().as_nanosecond()).unwrap_or_default()
}
