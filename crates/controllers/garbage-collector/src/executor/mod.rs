//! The one task that owns the collector: it feeds it from the watches and makes its requests.

mod api;
mod foreground;
mod record;
mod report;
mod retries;
mod shadowing;
mod sweeper;
mod unserved;
mod workers;

use std::pin::pin;
use std::time::Duration;

use client::{ErrorKind, Flow};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use informer::{Context, WorkQueue};
use metrics::{Heartbeat, Readiness};
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use self::foreground::ForegroundRounds;
use self::report::Reporter;
use self::retries::Retries;
use self::shadowing::Shadow;
use self::sweeper::Sweeper;
use self::workers::Workers;
use crate::collector::Intent;
use crate::viewer::Viewing;
use crate::{CONTROLLER, Collector, Effects, GraphBuilder, ObjectId, Options, Reply, Request, Step, Task, Update};

/// How long work waits for watches that neither catch up nor fail. Going on without them deletes nothing wrongly: a
/// delete rests on live reads, and the end of an orphan or foreground deletion on a round of its own.
const SYNC_TIMEOUT: Duration = Duration::from_secs(30);
const RECHECK_AFTER: Duration = Duration::from_secs(10);
/// The resolution of the rounds' deadlines and of noticing a stalled request.
const TICK: Duration = Duration::from_secs(1);
/// How many objects are queued or begun before other tasks get a turn.
const BATCH: usize = 256;

struct Answer {
    id: ObjectId,
    request: Request,
    task: Task,
    result: client::Result<Reply>,
}

pub(crate) struct Executor {
    context: Context,
    builder: GraphBuilder,
    collector: Collector,
    queue: WorkQueue<ObjectId>,
    workers: Workers,
    retries: Retries,
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    foreground: ForegroundRounds,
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
            workers: Workers::new(options.concurrent_gc_syncs.get()),
            retries: Retries::default(),
            answers: FuturesUnordered::new(),
            foreground: ForegroundRounds::new(options.gc_orphan_wait),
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
            let call = self.builder.catch_up(true);
            self.watch_until(sleep(SYNC_TIMEOUT), |builder| builder.has_caught_up(call)).await;
            self.reporter.took_over(self.builder.unread_scopes(call).as_deref());
        }
        let unsynced: Vec<_> = self.builder.unsynced().map(ToString::to_string).collect();
        tracing::info!(objects = self.collector.graph().vertices().count(), ?unsynced, "collecting garbage");
        self.collector.review();

        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut progress = false;
            tokio::select! {
                update = self.builder.next() => progress = self.absorb(update),
                Some(answer) = self.answers.next() => self.resume(answer),
                id = self.queue.next(), if self.collector.ledger().is_some() => self.share_out(id),
                () = yield_now(), if self.workers.may_pop() => {}
                saved = self.sweeper.saved() => self.sweeper.finish(saved, &mut self.collector, &mut self.reporter),
                _ = tick.tick() => {
                    self.workers.notice_stalls(Instant::now());
                    self.retries.forget_idle_flows(Instant::now());
                    progress = true;
                }
                id = Shadow::due(self.shadow.as_ref()) => {
                    self.shadow.iter_mut().for_each(|shadow| shadow.lapse(&self.collector, &id));
                }
                Some(viewing) = self.viewings.recv() => viewing.show(self.collector.graph()),
                () = self.heartbeat.probed() => {}
            }
            if progress || self.sweeper.has_news(&self.collector) {
                self.sweeper.advance(&mut self.collector, &mut self.builder, Instant::now());
            }
            if progress || self.foreground.has_news(&self.collector) {
                self.foreground.advance(&mut self.collector, &mut self.builder, &mut self.reporter, Instant::now());
            }
            self.begin_tasks();
            self.dispatch_effects();
        }
    }

    /// Keeps the graph up to date, and writes nothing, until `end` resolves or `enough` holds.
    async fn watch_until(&mut self, end: impl Future<Output = ()>, enough: impl Fn(&GraphBuilder) -> bool) {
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

    /// Hands this object to the workers, with others that are ready.
    fn share_out(&mut self, first: ObjectId) {
        let ready: Vec<_> = std::iter::once(first).chain(std::iter::from_fn(|| self.queue.pop())).take(BATCH).collect();
        for id in ready {
            let flow = self.flow(&id);
            self.workers.push(id, flow);
        }
    }

    fn flow(&self, id: &ObjectId) -> Flow {
        Flow::of((&id.group, &id.kind, self.collector.namespace(id)))
    }

    fn begin_tasks(&mut self) {
        for _ in 0..BATCH {
            let Some(id) = self.workers.pop() else { return };
            let step = self.collector.begin(&id);
            self.follow(id, step);
        }
    }

    fn resume(&mut self, Answer { id, request, task, result }: Answer) {
        self.reporter.answered(&request, &result);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownPath) {
            self.builder.doubt_discovery();
        }
        let step = self.collector.resume(task, result.unwrap_or(Reply::Failed));
        self.follow(id, step);
    }

    fn follow(&mut self, id: ObjectId, mut step: Step) {
        while let Step::Send(request, task) = step {
            step = if let Some((shadow, intent)) = self.shadow.as_mut().zip(Intent::of(&request.verb)) {
                shadow.would(&self.collector, &id, intent);
                Step::Done
            } else if self.workers.admit(&id, &request.target.resource, Instant::now()) {
                let client = self.context.client().clone();
                return self.answers.push(Box::pin(async move {
                    let result = api::send(&client, &request).await;
                    Answer { id, request, task, result }
                }));
            } else {
                self.collector.resume(task, Reply::Failed)
            };
        }
        self.workers.done(&id);
        self.queue.succeeded(&id);
        if matches!(step, Step::Retry) {
            let wait = self.retries.failed(&id, self.flow(&id), Instant::now());
            return self.queue.add_after(id, wait);
        }
        self.retries.succeeded(&id);
        if matches!(step, Step::Recheck) {
            self.queue.add_after(id, RECHECK_AFTER);
        }
    }

    fn dispatch_effects(&mut self) {
        let Effects { due, notices } = self.collector.take_effects();
        due.into_iter().for_each(|id| self.queue.add(id));
        notices.into_iter().for_each(|notice| self.reporter.notice(notice));
    }
}
