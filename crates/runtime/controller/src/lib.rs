//! The driver that runs controllers. A controller is its rules: handlers that enqueue keys, and a sync for a key.
//!
//! ```text
//! watches ──▶ handlers ──keys──▶ workqueue ──▶ sync(key) ──writes──▶ the server, or a shadow's comparison
//! ```
//!
//! The driver stands by, catches up, retries, holds a key back until the watches show its own writes, and answers the
//! probes. The [`Context`] decides where a controller runs: on a cluster, as its shadow, or on the simulator.

mod any_version;
mod context;
mod driver;
mod key;
mod lifecycle;
mod own_writes;
mod queue;
mod shadowing;
mod source;
mod stock_twin;
#[cfg(test)]
mod tests;
mod watches;
mod write;

use std::time::Duration;

pub use any_version::{AnyVersion, Served};
pub use client::{ApiResource, Discovery, Error, ErrorKind, Event, Flow, ObjectRef, Path, Propagation, Result};
pub use context::SyncContext;
pub use driver::start;
pub use informer::{Buckets, Context, Index, Indexed, Indexer, Position, Query, Store};
pub use key::{Key, ObjectKey};
pub use lifecycle::Lifecycle;
pub use queue::Queue;
pub use shadow::{ForeignWrites, IntendedWrite, Observation, Outcome};
pub use shadowing::{Comparison, Subject, Verb};
pub use source::{Signal, Source};
pub use stock_manager::{StockController, manages_field};
pub use stock_twin::{SECOND_CONTROLLER, TwinWrites};
pub use watches::{Watch, Watches};
pub use write::{Target, Write};

/// The state and rules of one controller.
pub trait Controller: Send + Sized + 'static {
    type Key: Key;

    /// Labels its probes, log lines and shadow metrics.
    const NAME: &'static str;
    /// Labels its workqueue's metrics, as in kube-controller-manager.
    const QUEUE: &'static str;
    /// The source of its events.
    const COMPONENT: &'static str = Self::NAME;
    /// Its twin in kube-controller-manager, if the two could do harm together. It must then watch pods.
    const STOCK_TWIN: Option<StockController> = None;
    /// A key's first and longest wait after a failed sync.
    const BACKOFF: [Duration; 2] = informer::DEFAULT_BACKOFF;

    /// Enqueues every key that may have work. It is called when this replica leads and its watches have caught
    /// up, and again after standing aside. Until then handlers run, and what they enqueue is dropped.
    fn enqueue_all(&mut self, queue: &mut Queue<Self::Key>);

    /// The stock twin has been seen, and every running sync is dropped.
    fn stand_aside(&mut self) {}

    /// Moves one key towards its wanted state. A key has one sync at a time, and an error retries it with backoff.
    fn sync(cx: &SyncContext<Self>, key: &Self::Key) -> impl Future<Output = Result<Requeue>> + Send;
}

/// Whether time alone can give a key more work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    OnChange,
    After(Duration),
    /// As after an error, for a failure that the sync has reported by itself.
    WithBackoff,
}

impl Requeue {
    /// For a key whose object differs on the server. It may change back while the watch is broken, and leave no event.
    pub const SOON: Self = Self::After(driver::RECHECK_AFTER);
}
