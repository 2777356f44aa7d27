//! The one loop: it feeds handlers, and runs the syncs of one controller on one task.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex},
    task::{self, Poll, ready},
    time::Duration,
};

use client::lock;
use futures::{
    StreamExt,
    future::{AbortHandle, AbortRegistration, Abortable, BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use informer::{Context, WorkQueue};
use tokio::{sync::watch, time::sleep_until};
use tracing::Instrument;

use crate::{
    Controller, Key, Lifecycle, Queue, Requeue, Result, Signal, Source, SyncContext, Watches,
    context::{Shared, Writes},
    own_writes,
    shadowing::Shadow,
    stock_twin::StockTwin,
};

/// A write that is undone while the watch is broken leaves no event, so its key gets another look.
pub(crate) const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// Timers do not follow the time of day, so a long wait is taken in parts in case the clock is set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// How many events a leader handles, at most, before its keys have a turn.
const EVENT_BURST: usize = 1024;
/// The token of the catch-up that follows the election, or standing aside.
const TAKING_OVER: u64 = 0;

/// Subscribes at once, so that shared watches know all their readers before they list. The future never ends.
pub fn start<C: Controller, B: FnOnce(&mut Watches<'_, C>) -> C>(
    context: &Context,
    workers: usize,
    build: B,
) -> BoxFuture<'static, anyhow::Result<()>> {
    let mut watches = Watches { context, sources: Vec::new(), twin_writes: None };
    let keys = WorkQueue::named(C::QUEUE).with_workers(workers, |key: &C::Key| [key.pool(), key.flow()]);
    let queue = Queue::new(keys.with_backoff(C::BACKOFF), context.is_shadow().then(|| Shadow::new(C::NAME)));
    let state = Mutex::new((build(&mut watches), queue));
    let (sources, context) = (watches.sources, context.clone());
    let twin = C::STOCK_TWIN.filter(|_| !context.is_shadow() && context.is_alone().is_none());
    let twin = twin.map(|twin| Arc::new(StockTwin::new(&context, twin, watches.twin_writes)));
    let driver = Driver {
        is_alone: (twin.is_none() && context.is_alone().is_none()).then_some(true),
        twin,
        lifecycle: Lifecycle::new(&context, C::NAME, sources.len()),
        shared: Arc::new(Shared { context, state, resources: sources.iter().map(|it| it.resource()).collect() }),
        sources,
        next_source: 0,
    };
    // Boxed here, the loop and the syncs are compiled in the controller's crate, which is built for size.
    Box::pin(driver.run())
}

struct Driver<C: Controller> {
    shared: Arc<Shared<C>>,
    sources: Vec<Box<dyn Source<C>>>,
    next_source: usize,
    lifecycle: Lifecycle,
    twin: Option<Arc<StockTwin>>,
    /// Whether no stock twin or other replica is at work, once that is known.
    is_alone: Option<bool>,
}

impl<C: Controller> Driver<C> {
    async fn run(mut self) -> anyhow::Result<()> {
        let (shared, is_shadow) = (self.shared.clone(), self.shared.context.is_shadow());
        let mut syncs = FuturesUnordered::new();
        let tell_alone = watch::Sender::new(self.is_alone);
        let mut is_alone = shared.context.is_alone().unwrap_or_else(|| tell_alone.subscribe());
        is_alone.mark_changed();
        let may_stand_aside = self.is_alone.is_none();
        let twin = self.twin.clone();
        // In a set, the guard is polled only when it has been woken, and not for every event.
        let mut guard: FuturesUnordered<_> = twin.iter().map(|twin| twin.watch(&tell_alone)).collect();
        let mut events = 0_usize;
        loop {
            self.update_activity();
            let (sources, next_source) = (&mut self.sources, &mut self.next_source);
            let is_guarded = twin.is_some() && (self.is_alone.is_some() || self.lifecycle.may_act());
            let lapses_at = is_shadow.then(|| lock(&shared.state).1.comparison()?.next_due()).flatten();
            // A shadow judges each event before the next, which may be the cluster's answer to it. A leader folds a burst
            // of events into one sync, and gets to it when the sources are drained, or after `EVENT_BURST` events.
            tokio::select! {
                biased;
                () = self.lifecycle.elected() => self.catch_up(),
                _ = guard.next(), if is_guarded => {}
                Ok(()) = is_alone.changed(), if may_stand_aside => {
                    let before = std::mem::replace(&mut self.is_alone, *is_alone.borrow_and_update());
                    // The twin has stopped, but the watches may yet have to show its last writes.
                    if self.is_alone == Some(true) && before == Some(false) {
                        self.lifecycle.expect_catch_up();
                        self.catch_up();
                    }
                }
                Some((key, outcome, writes)) = syncs.next() => self.finish(key, outcome, writes),
                key = next_key(&shared), if is_shadow || events == EVENT_BURST => syncs.extend(self.begin(key)),
                (source, signal) = poll_fn(|cx| loop {
                    let (source, signal) = ready!(poll_sources(cx, &shared, sources, next_source));
                    events = events % EVENT_BURST + 1;
                    if is_shadow || events == EVENT_BURST || !matches!(signal, Signal::Handled) {
                        break Poll::Ready((source, signal));
                    }
                }) => self.follow(source, signal),
                key = next_key(&shared), if !is_shadow => syncs.extend(self.begin(key)),
                Some(()) = OptionFuture::from(lapses_at.map(sleep_until)) => {
                    lock(&shared.state).1.comparison().into_iter().for_each(shadow::Comparison::lapse_all);
                }
            }
        }
    }

    fn catch_up(&mut self) {
        let controller = &mut lock(&self.shared.state).0;
        self.sources.iter_mut().for_each(|source| source.catch_up(controller, None, TAKING_OVER));
    }

    fn follow(&mut self, source: usize, signal: Signal) {
        match signal {
            Signal::Handled => {}
            Signal::Synced => self.lifecycle.synced(),
            Signal::CaughtUp(TAKING_OVER) => self.lifecycle.caught_up(),
            Signal::CaughtUp(token) => {
                let queue = &mut lock(&self.shared.state).1;
                if let Some(key) = queue.own_writes.caught_up(source, token) {
                    queue.keys.cancel_delay(&key);
                    queue.add(key);
                }
            }
        }
    }

    fn update_activity(&mut self) {
        let (controller, queue) = &mut *lock(&self.shared.state);
        let is_active = self.lifecycle.may_act() && self.is_alone == Some(true);
        match (std::mem::replace(&mut queue.is_active, is_active), is_active) {
            (false, true) => controller.enqueue_all(queue),
            (true, false) => {
                queue.syncing.values().for_each(AbortHandle::abort);
                controller.stand_aside();
            }
            _ => {}
        }
    }

    /// The key's sync, unless it must first wait for its own writes.
    fn begin(&mut self, key: C::Key) -> Option<impl Future<Output = (C::Key, Result<Requeue>, Writes)> + use<C>> {
        let (controller, queue) = &mut *lock(&self.shared.state);
        if !queue.is_active {
            queue.keys.succeeded(&key);
            return None;
        }
        if let Some(wait) = self.twin.as_ref().and_then(|twin| twin.stands_aside_for(&key)) {
            queue.keys.release_until(&key, wait);
            return None;
        }
        let ask = |source: usize, version, token| self.sources[source].catch_up(controller, version, token);
        if queue.own_writes.holds_back(&key, ask) {
            queue.keys.release_until(&key, own_writes::PATIENCE);
            return None;
        }
        let span = tracing::info_span!("sync", controller = C::NAME, %key);
        let (abort, aborted) = AbortHandle::new_pair();
        queue.syncing.insert(key.clone(), abort);
        Some(sync(SyncContext::new(self.shared.clone(), key), aborted).instrument(span))
    }

    fn finish(&mut self, key: C::Key, outcome: Result<Requeue>, mut writes: Writes) {
        for resource in std::mem::take(&mut writes.unanswered) {
            self.shared.note_write(&mut writes, resource, None);
        }
        let queue = &mut lock(&self.shared.state).1;
        queue.syncing.remove(&key);
        if !writes.versions.is_empty() {
            queue.own_writes.wrote(key.clone(), writes.versions);
        }
        match outcome {
            Ok(Requeue::WithBackoff) => queue.keys.failed(&key),
            Ok(requeue) => {
                queue.keys.succeeded(&key);
                if writes.any {
                    queue.keys.wake_after(key.clone(), RECHECK_AFTER);
                }
                if let Requeue::After(delay) = requeue {
                    queue.add_after(key.clone(), delay.min(LONGEST_WAIT));
                }
                if let Some(shadow) = &mut queue.shadow {
                    shadow.synced(key, writes.intended);
                }
            }
            Err(error) => {
                // A conflict or a missing object only means that the watch is behind.
                if !queue.keys.is_failing(&key) && !error.is_conflict() && !error.is_not_found() {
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
) -> Poll<(usize, Signal)> {
    let (controller, queue) = &mut *lock(&shared.state);
    for offset in 0..sources.len() {
        let index = turn.wrapping_add(offset) % sources.len();
        if let Poll::Ready(signal) = sources[index].poll(cx, controller, queue) {
            *turn = turn.wrapping_add(1);
            return Poll::Ready((index, signal));
        }
    }
    Poll::Pending
}

async fn sync<C: Controller>(cx: SyncContext<C>, aborted: AbortRegistration) -> (C::Key, Result<Requeue>, Writes) {
    // Syncs that make no request would otherwise never yield.
    tokio::task::coop::consume_budget().await;
    let outcome = {
        let mut sync = pin!(Abortable::new(C::sync(&cx, &cx.key), aborted));
        poll_fn(|task| match sync.as_mut().poll(task) {
            Poll::Pending if !lock(&cx.writes).intended.is_empty() => Poll::Ready(Ok(Requeue::OnChange)),
            poll => poll.map(|outcome| outcome.unwrap_or(Ok(Requeue::OnChange))),
        })
        .await
    };
    let writes = std::mem::take(&mut *lock(&cx.writes));
    (cx.key, outcome, writes)
}
