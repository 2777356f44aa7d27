//! The one loop: it feeds handlers, and runs the syncs of one controller on one task.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::{self, Poll},
    time::Duration,
};

use client::lock;
use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use informer::Context;
use metrics::{Heartbeat, Readiness};
use tokio::sync::watch;
use tracing::Instrument;

use crate::{
    Controller, Key, Queue, Requeue, Result, Signal, Source, SyncContext, Watches,
    context::{Shared, Writes},
    own_writes,
    shadowing::Shadow,
    stock_twin::StockTwin,
};

/// A write that is undone while the watch is broken leaves no event, so its key gets another look.
pub(crate) const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// Timers do not follow the time of day, so a long wait is taken in parts in case the clock is set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// The token of the catch-up that follows the election.
const ELECTED: u64 = 0;

/// Subscribes at once, so that shared watches know all their readers before they list. The future never ends.
pub fn start<C: Controller, B: FnOnce(&mut Watches<'_, C>) -> C>(
    context: &Context,
    workers: usize,
    build: B,
) -> impl Future<Output = anyhow::Result<()>> + Send + use<C, B> {
    let mut watches = Watches { context, sources: Vec::new() };
    let state = Mutex::new((build(&mut watches), Queue::new(C::QUEUE, workers)));
    let (sources, context) = (watches.sources, context.clone());
    let awaited = sources.len();
    let twin = C::STOCK_TWIN.filter(|_| !context.is_shadow()).map(|twin| StockTwin::new(&context, twin));
    let driver = Driver {
        is_alone: twin.is_none(),
        shadow: context.is_shadow().then(|| Shadow::new(C::NAME)),
        shared: Arc::new(Shared { context, state, resources: sources.iter().map(|it| it.resource()).collect() }),
        sources,
        next_source: 0,
        readiness: Readiness::new(C::NAME),
        unsynced: awaited,
        behind: awaited,
    };
    driver.run(twin)
}

struct Driver<C: Controller> {
    shared: Arc<Shared<C>>,
    sources: Vec<Box<dyn Source<C>>>,
    next_source: usize,
    shadow: Option<Shadow<C::Key>>,
    readiness: Readiness,
    /// How many sources have yet to list, and to catch up with the election.
    unsynced: usize,
    behind: usize,
    /// Whether no stock twin is at work.
    is_alone: bool,
}

impl<C: Controller> Driver<C> {
    async fn run(mut self, twin: Option<StockTwin>) -> anyhow::Result<()> {
        let shared = self.shared.clone();
        let (mut leading, mut leads) = (pin!(shared.context.leading()), false);
        let (mut syncs, heartbeat) = (FuturesUnordered::new(), Heartbeat::new(C::NAME));
        let (tell_alone, mut is_alone) = watch::channel(self.is_alone);
        let mut guard = pin!(OptionFuture::from(twin.as_ref().map(|twin| Box::pin(twin.watch(&tell_alone)))));
        self.readiness.set(self.unsynced == 0);
        loop {
            let (sources, next_source, shadow) = (&mut self.sources, &mut self.next_source, self.shadow.as_ref());
            // A shadow judges each event before the next, which may be the cluster's answer to it. A leader folds a burst
            // of events into one sync, and gets to it when the sources have spent the task's budget.
            tokio::select! {
                biased;
                () = heartbeat.probed() => {}
                () = &mut leading, if !leads => {
                    leads = true;
                    self.sources.iter_mut().for_each(|source| source.catch_up(None, ELECTED));
                    self.update_activity();
                }
                _ = &mut guard, if twin.is_some() && self.behind == 0 => {}
                Ok(()) = is_alone.changed() => {
                    self.is_alone = *is_alone.borrow_and_update();
                    self.update_activity();
                }
                Some((key, outcome, writes)) = syncs.next() => self.finish(key, outcome, writes),
                key = next_key(&shared), if shadow.is_some() => syncs.extend(self.begin(key)),
                (source, signal) = poll_fn(|cx| poll_sources(cx, &shared, sources, next_source, shadow.is_some())) => {
                    self.follow(source, &signal);
                }
                key = next_key(&shared), if shadow.is_none() => syncs.extend(self.begin(key)),
                Some(target) = async { Some(shadow?.comparison.due().await) } => {
                    self.shadow.iter_mut().for_each(|shadow| shadow.comparison.lapse(&target));
                }
            }
        }
    }

    fn follow(&mut self, source: usize, signal: &Signal) {
        match *signal {
            Signal::Synced => {
                self.unsynced = self.unsynced.saturating_sub(1);
                self.readiness.set(self.unsynced == 0);
            }
            Signal::CaughtUp(ELECTED) => {
                self.behind = self.behind.saturating_sub(1);
                self.update_activity();
            }
            Signal::CaughtUp(token) => {
                let queue = &mut lock(&self.shared.state).1;
                if let Some(key) = queue.own_writes.caught_up(source, token) {
                    queue.keys.cancel_delay(&key);
                    queue.add(key);
                }
            }
            _ => {
                if let (Some(shadow), Some(resource)) = (&mut self.shadow, self.shared.resources[source]) {
                    shadow.observe(resource, signal);
                }
            }
        }
    }

    fn update_activity(&self) {
        let (controller, queue) = &mut *lock(&self.shared.state);
        let is_active = self.behind == 0 && self.is_alone;
        if !std::mem::replace(&mut queue.is_active, is_active) && is_active {
            controller.enqueue_all(queue);
        }
    }

    /// The key's sync, unless it must first wait for its own writes.
    fn begin(&mut self, key: C::Key) -> Option<impl Future<Output = (C::Key, Result<Requeue>, Writes)> + use<C>> {
        let queue = &mut lock(&self.shared.state).1;
        if !queue.is_active {
            queue.keys.succeeded(&key);
            return None;
        }
        if queue.own_writes.holds_back(&key, |source, version, token| self.sources[source].catch_up(version, token)) {
            queue.keys.release_until(&key, own_writes::PATIENCE);
            return None;
        }
        let span = tracing::info_span!("sync", controller = C::NAME, %key);
        Some(sync(SyncContext::new(self.shared.clone(), key.flow()), key).instrument(span))
    }

    fn finish(&mut self, key: C::Key, outcome: Result<Requeue>, writes: Writes) {
        let queue = &mut lock(&self.shared.state).1;
        if !writes.versions.is_empty() {
            queue.own_writes.wrote(key.clone(), writes.versions);
        }
        match outcome {
            Ok(requeue) => {
                queue.keys.succeeded(&key);
                if writes.any {
                    queue.keys.wake_after(key.clone(), RECHECK_AFTER);
                }
                if let Requeue::After(delay) = requeue {
                    queue.add_after(key.clone(), delay.min(LONGEST_WAIT));
                }
                if let Some(shadow) = &mut self.shadow {
                    shadow.synced(key, writes.intended);
                }
            }
            Err(error) => {
                // A conflict or a missing object only means that the watch is behind.
                if queue.keys.failures(&key) == 0 && !error.is_conflict() && !error.is_not_found() {
                    tracing::warn!(controller = C::NAME, %key, "will retry: {error}");
                } else {
                    tracing::debug!(controller = C::NAME, %key, "will retry: {error}");
                }
                queue.keys.failed(&key);
            }
        }
    }
}

async fn next_key<C: Controller>(shared: &Shared<C>) -> C::Key {
    poll_fn(|cx| lock(&shared.state).1.keys.poll_pop(cx)).await
}

/// Handles one event, taking the sources in turn.
fn poll_sources<C: Controller>(
    cx: &mut task::Context<'_>,
    shared: &Shared<C>,
    sources: &mut [Box<dyn Source<C>>],
    turn: &mut usize,
    wants_objects: bool,
) -> Poll<(usize, Signal)> {
    let (controller, queue) = &mut *lock(&shared.state);
    for offset in 0..sources.len() {
        let index = turn.wrapping_add(offset) % sources.len();
        if let Poll::Ready(signal) = sources[index].poll(cx, controller, queue, wants_objects) {
            *turn = turn.wrapping_add(1);
            return Poll::Ready((index, signal));
        }
    }
    Poll::Pending
}

async fn sync<C: Controller>(cx: SyncContext<C>, key: C::Key) -> (C::Key, Result<Requeue>, Writes) {
    // Syncs that make no request would otherwise never yield.
    tokio::task::coop::consume_budget().await;
    let outcome = {
        let mut sync = pin!(C::sync(&cx, &key));
        poll_fn(|task| match sync.as_mut().poll(task) {
            Poll::Pending if !lock(&cx.writes).intended.is_empty() => Poll::Ready(Ok(Requeue::OnChange)),
            poll => poll,
        })
        .await
    };
    (key, outcome, std::mem::take(&mut *lock(&cx.writes)))
}
