//! The collector as a controller: its state, and the sync of each kind of key.

mod ledger_store;
mod objects;
mod report;
mod rounds;
mod unserved;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use client::{Client, TokenBucket};
use controller::{Context, Controller, Queue, Requeue, Result, SyncContext};
use model::Shared;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::report::Reporter;
use crate::Options;
use crate::builder::GraphBuilder;
use crate::catalog::ResourceType;
use crate::collector::Collector;
use crate::key::Key;

type Cx = SyncContext<GarbageCollector>;

pub(crate) struct GarbageCollector {
    pub(crate) builder: GraphBuilder,
    pub(crate) collector: Collector,
    /// Wakes the rounds when the builder has come further.
    pub(crate) progress: Arc<Notify>,
    reporter: Reporter,
    /// The stock role may not create the ledger's ConfigMap, so this has the credentials of the process.
    ledger_client: Client,
    is_in_stock_place: bool,
    /// The ledger has not been read, or a write that failed may have changed it.
    is_ledger_stale: bool,
    workers: usize,
    /// How many syncs have given up their worker to wait for an owner in each resource.
    stalled_reads: HashMap<Shared<ResourceType>, usize>,
    /// How long a round waits for resources that cannot be read.
    unread_wait: Duration,
    foreground_rate: TokenBucket,
    /// Since when some owner has been waiting for the next orphan round.
    orphans_waiting_since: Option<Instant>,
}

impl GarbageCollector {
    pub(crate) fn new(context: &Context, options: &Options) -> Self {
        Self {
            builder: GraphBuilder::new(context),
            collector: Collector::default(),
            progress: Arc::default(),
            reporter: Reporter::new(),
            ledger_client: context.process_client().clone(),
            is_in_stock_place: context.is_alone().is_some(),
            is_ledger_stale: true,
            workers: options.concurrent_gc_syncs.get(),
            stalled_reads: HashMap::new(),
            unread_wait: options.gc_orphan_wait,
            foreground_rate: TokenBucket::new(rounds::INTERVAL, rounds::BURST, Instant::now()),
            orphans_waiting_since: None,
        }
    }

    pub(crate) fn enqueue_due(&mut self, queue: &mut Queue<Key>) {
        for key in std::mem::take(&mut self.collector.due) {
            if key == Key::OrphanRound && queue.is_active() {
                self.orphans_waiting_since.get_or_insert_with(Instant::now);
            }
            queue.add(key);
        }
    }
}

impl Controller for GarbageCollector {
    type Key = Key;

    const NAME: &'static str = "garbage-collector";
    const QUEUE: &'static str = "garbage_collector_attempt_to_delete";
    const COMPONENT: &'static str = "garbage-collector-controller";

    /// The objects follow once the orphan round has read the ledger.
    fn enqueue_all(&mut self, queue: &mut Queue<Key>) {
        let unsynced: Vec<_> = self.builder.unsynced().map(ToString::to_string).collect();
        tracing::info!(objects = self.collector.graph.vertices().count(), ?unsynced, "collecting garbage");
        queue.add(Key::OrphanRound);
        queue.add(Key::ForegroundRound);
    }

    /// Failures are logged by cause and not by key, since one cause may fail a whole cascade.
    async fn sync(cx: &Cx, key: &Key) -> Result<Requeue> {
        Ok(match key {
            Key::Object(id, _) => objects::sync_object(cx, id).await,
            Key::VirtualOwner(id, _) => objects::sync_virtual_owner(cx, id).await,
            // Boxed, so that the sync of each object is not as large as a round's.
            Key::ForegroundRound => Box::pin(rounds::foreground(cx)).await,
            Key::OrphanRound => Box::pin(rounds::orphan(cx)).await,
        })
    }
}

/// Asks or changes the collector, then enqueues the keys that this gave work and reports its warnings.
fn collector<T>(cx: &Cx, change: impl FnOnce(&mut Collector) -> T) -> T {
    cx.update(|state, queue| {
        let result = change(&mut state.collector);
        state.enqueue_due(queue);
        state.collector.warnings.drain(..).for_each(|warning| state.reporter.bad_reference(cx, warning));
        result
    })
}
