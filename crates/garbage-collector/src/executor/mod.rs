//! The one task that owns the collector: it feeds it from the watches and makes its requests.

mod api;
mod calls;
mod record;
mod report;
mod shadowing;
mod sweeper;

use std::pin::pin;
use std::time::Duration;

use client::ErrorKind;
use futures::FutureExt;
use informer::{Context, WorkQueue};
use metrics::{Heartbeat, Readiness};
use model::Uid;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use self::calls::{Answer, Calls};
use self::report::Reporter;
use self::shadowing::Shadow;
use self::sweeper::Sweeper;
use crate::collector::Intent;
use crate::viewer::Viewing;
use crate::{CONTROLLER, Collector, Effects, GraphBuilder, Options, Reply, Step, Update};

/// How long work waits for watches that neither catch up nor fail. Going on without them deletes nothing wrongly: a
/// delete rests on live reads, and an orphan deletion on a round of its own.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// The resolution of the sweeper's deadlines and of noticing a stalled request.
const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Executor {
    context: Context,
    builder: GraphBuilder,
    collector: Collector,
    queue: WorkQueue<Uid>,
    calls: Calls,
    sweeper: Sweeper,
    reporter: Reporter,
    shadow: Option<Shadow>,
    viewings: mpsc::Receiver<Viewing>,
    heartbeat: Heartbeat,
    readiness: Readiness,
    /// Then the first lists are newer than the election.
    leads_from_the_start: bool,
}

impl Executor {
    pub(crate) fn new(context: &Context, options: &Options) -> Self {
        Self {
            context: context.clone(),
            builder: GraphBuilder::new(context),
            collector: Collector::default(),
            queue: WorkQueue::named("garbage_collector_attempt_to_delete"),
            calls: Calls::new(context.client().clone(), options.concurrent_gc_syncs.get()),
            sweeper: Sweeper::new(context.clone(), options.gc_orphan_wait),
            reporter: Reporter::new(context.recorder().clone()),
            shadow: context.is_shadow().then(Shadow::new),
            viewings: options.viewer.connect(),
            heartbeat: Heartbeat::new(CONTROLLER),
            readiness: Readiness::new(CONTROLLER),
            leads_from_the_start: context.leading().now_or_never().is_some(),
        }
    }

    pub(crate) async fn run(mut self) -> ! {
        self.watch_until(sleep(SYNC_TIMEOUT), GraphBuilder::is_settled).await;
        self.readiness.set(true);
        if !self.leads_from_the_start {
            self.watch_until(self.context.leading(), |_| false).await;
            self.builder.catch_up(true);
            self.watch_until(sleep(SYNC_TIMEOUT), GraphBuilder::has_caught_up).await;
            self.reporter.took_over(self.builder.unread().as_deref());
        }
        let unsynced: Vec<_> = self.builder.unsynced().map(ToString::to_string).collect();
        tracing::info!(objects = self.collector.graph().vertices().count(), ?unsynced, "collecting garbage");
        self.collector.review();

        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let can_begin = self.collector.ledger().is_some() && self.calls.slots.has_idle_worker(Instant::now());
            let mut progress = false;
            tokio::select! {
                update = self.builder.next() => progress = self.absorb(update),
                Some(answer) = self.calls.next() => self.resume(answer),
                uid = self.queue.next(), if can_begin => {
                    let step = self.collector.begin(&uid);
                    self.follow(uid, step);
                }
                saved = self.sweeper.saved() => self.sweeper.finish(saved, &mut self.collector, &mut self.reporter),
                _ = tick.tick() => progress = true,
                uid = Shadow::due(self.shadow.as_ref()) => {
                    self.shadow.iter_mut().for_each(|shadow| shadow.lapse(&self.collector, &uid));
                }
                Some(viewing) = self.viewings.recv() => viewing.show(self.collector.graph()),
                () = self.heartbeat.probed() => {}
            }
            if progress || self.sweeper.has_news(&self.collector) {
                self.sweeper.advance(&mut self.collector, &mut self.builder, Instant::now());
            }
            self.dispatch_effects();
        }
    }

    /// Keeps the graph up to date, and writes nothing, until `end` resolves or `enough` holds.
    async fn watch_until(&mut self, end: impl Future<Output = ()>, enough: fn(&GraphBuilder) -> bool) {
        let mut end = pin!(end);
        while !enough(&self.builder) {
            tokio::select! {
                update = self.builder.next() => {
                    self.absorb(update);
                }
                Some(viewing) = self.viewings.recv() => viewing.show(self.collector.graph()),
                () = self.heartbeat.probed() => {}
                () = &mut end => return,
            }
            self.collector.take_effects();
        }
    }

    fn absorb(&mut self, Update { catalog, changes, progress }: Update) -> bool {
        if let Some(catalog) = catalog {
            self.collector.set_catalog(catalog);
        }
        for change in changes {
            self.shadow.iter_mut().for_each(|shadow| shadow.observe(&self.collector, &change));
            self.collector.apply(change);
        }
        progress
    }

    fn resume(&mut self, Answer { uid, request, task, result }: Answer) {
        self.reporter.answered(&request, &result);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownPath) {
            self.builder.doubt_discovery();
        }
        let step = self.collector.resume(task, result.unwrap_or(Reply::Failed));
        self.follow(uid, step);
        for parked in self.calls.slots.unpark(&request.target.resource) {
            self.queue.add(parked);
        }
    }

    fn follow(&mut self, uid: Uid, step: Step) {
        match step {
            Step::Send(request, task) => {
                if let Some((shadow, intent)) = self.shadow.as_mut().zip(Intent::of(&request.verb)) {
                    shadow.would(&self.collector, &uid, intent);
                    self.queue.succeeded(&uid);
                } else if !self.calls.send(&uid, request, task) {
                    self.queue.succeeded(&uid);
                }
            }
            Step::Done => self.queue.succeeded(&uid),
            Step::Recheck => {
                self.queue.succeeded(&uid);
                self.queue.add_after(uid, RECHECK_AFTER);
            }
            Step::Retry => self.queue.failed(&uid),
        }
    }

    fn dispatch_effects(&mut self) {
        let Effects { due, notices } = self.collector.take_effects();
        due.into_iter().for_each(|uid| self.queue.add(uid));
        notices.into_iter().for_each(|notice| self.reporter.notice(notice));
    }
}
