//! The task that owns the state: it feeds in events and replies, and hands out the actions that result.

use crate::dispatch::{Dispatcher, Ticket};
use crate::executor::execute;
use crate::guard::{Evidence, Guard, STOCK};
use crate::meters::{self, Census};
use crate::protocol::{Action, Failure, Notice, Remark, Reply, Request};
use crate::state::State;
use crate::view::PodRef;
use crate::watches::Watches;
use crate::{CONTROLLER, Options, shadowing};
use client::{Client, Event, ObjectRef};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use informer::Context;
use metrics::{Heartbeat, Readiness};
use shadow::ForeignWrites;
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

/// How many volumes and nodes are decided on before other tasks have their turn.
const DECISIONS_AT_ONCE: usize = 64;
/// How long after a change the volumes are counted.
const CENSUS_DELAY: Duration = Duration::from_secs(10);
/// Why the requests that are out when the guard trips fail.
const STOP: &str = "the controller stopped";

/// Subscribes to the cluster, and returns the controller, which never ends.
pub fn start(
    context: &Context,
    options: &Options,
    lease_namespace: &str,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    if options.attach_detach_reconcile_sync_period.is_some() {
        tracing::warn!("--attach-detach-reconcile-sync-period has no effect: attachments are verified as they change");
    }
    let leads_from_the_start = context.leading().now_or_never().is_some();
    let controller = Controller {
        context: context.clone(),
        watches: Watches::subscribe(context),
        state: State::new(options.policy(context.write_timeout()), options.portworx_unregistered),
        heartbeat: Heartbeat::new(CONTROLLER),
        readiness: Readiness::new(CONTROLLER),
    };
    Ok(controller.run(leads_from_the_start, Guard::new(context, lease_namespace)))
}

struct Controller {
    context: Context,
    watches: Watches,
    state: State,
    heartbeat: Heartbeat,
    readiness: Readiness,
}

impl Controller {
    async fn run(mut self, leads_from_the_start: bool, guard: Guard) -> anyhow::Result<()> {
        if self.context.is_shadow() {
            return self.shadow().await;
        }
        let foreign = meters::register(self.context.client().gate());
        self.stand_by(self.context.leading()).await;
        let mut may_be_behind = !leads_from_the_start;
        loop {
            may_be_behind |= self.stand_by(guard.mark.until_clear()).await;
            if std::mem::replace(&mut may_be_behind, true) {
                self.watches.catch_up();
            }
            while !self.watches.are_current() {
                self.follow().await;
            }
            if self.stand_by(guard.until_alone(self.state.planner.last_created_by_stock())).await {
                continue;
            }
            let evidence = self.stand_by(guard.watch()).await;
            tracing::info!("Attach-detach has taken over the cluster's attachments");
            self.state.lead(Instant::now());
            if let Evidence::Write(write) = self.work(&foreign, &guard, evidence).await {
                self.stand_by(guard.mark.set(&write)).await;
            }
        }
    }

    /// Keeps the state up to date, without acting on it, until `wait` is over.
    async fn stand_by<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        loop {
            tokio::select! {
                outcome = &mut wait => return outcome,
                () = self.follow() => {}
            }
        }
    }

    async fn follow(&mut self) {
        tokio::select! {
            () = self.watches.deliver(&mut self.state) => {}
            () = self.heartbeat.probed() => {}
        }
        self.state.plan(Instant::now());
        if self.watches.are_current() {
            self.readiness.set(true);
        }
    }

    async fn shadow(&mut self) -> anyhow::Result<()> {
        let mut records = shadowing::records();
        while !self.watches.are_current() {
            self.follow().await;
        }
        self.state.shadow(Instant::now());
        // What is there at the start is nobody's recent doing.
        let mut first = true;
        loop {
            self.state.plan(Instant::now());
            for remark in self.state.take_remarks() {
                if let Remark::Forecast(mut forecast) = remark {
                    forecast.was = if first { forecast.is } else { forecast.was };
                    shadowing::compare(&mut records, &forecast);
                }
            }
            first = false;
            let deadline = self.state.next_deadline();
            tokio::select! {
                () = self.watches.deliver(&mut self.state) => {}
                key = records.due() => records.lapse(&key),
                () = sleep_until(deadline) => {}
                () = self.heartbeat.probed() => {}
            }
        }
    }

    /// Acts until the stock controller is seen, by the planner or through `evidence`.
    async fn work(
        &mut self,
        foreign: &ForeignWrites,
        guard: &Guard,
        evidence: impl Future<Output = Evidence>,
    ) -> Evidence {
        let (mut dispatcher, mut in_flight) = (Dispatcher::default(), FuturesUnordered::new());
        let (client, stop, mut evidence) = (self.context.client().clone(), CancellationToken::new(), pin!(evidence));
        let send = |(ticket, request)| execute_unless_stopped(client.clone(), ticket, request, stop.clone());
        let (mut census, mut census_due) = (Census::default(), Some(Instant::now()));
        let evidence = 'work: loop {
            for action in self.state.plan_at_most(DECISIONS_AT_ONCE, Instant::now()) {
                match action {
                    Action::Send(request) => dispatcher.push(request),
                    Action::Notify(pod, notice) => {
                        if matches!(notice, Notice::Attached { .. }) {
                            guard.attaches.note(jiff::Timestamp::now());
                        }
                        self.record(pod, &notice);
                    }
                    Action::Yield(write) => break 'work Evidence::Write(write),
                }
            }
            self.state.take_remarks().into_iter().for_each(|remark| meters::record(remark, foreign));
            if census_due.take_if(|due| *due <= Instant::now()).is_some() {
                census.take(self.state.census());
            }
            in_flight.extend(std::iter::from_fn(|| dispatcher.pop()).map(send));
            let is_unfinished = self.state.planner.has_undecided();
            if is_unfinished {
                tokio::task::yield_now().await;
            }
            let deadline = self.state.next_deadline().into_iter().chain(census_due).min();
            tokio::select! {
                evidence = &mut evidence => break evidence,
                () = self.watches.deliver(&mut self.state) => {
                    census_due.get_or_insert_with(|| Instant::now() + CENSUS_DELAY);
                }
                Some((ticket, reply)) = in_flight.next() => {
                    dispatcher.done(ticket);
                    self.state.replied(reply, Instant::now());
                }
                () = std::future::ready(()), if is_unfinished => {}
                () = sleep_until(deadline) => {}
                () = self.heartbeat.probed() => {}
            }
        };

        self.state.planner.stand_by();
        census.take(std::iter::empty());
        stop.cancel();
        while let Some((ticket, reply)) = in_flight.next().await {
            dispatcher.done(ticket);
            self.state.replied(reply, Instant::now());
            in_flight.extend(std::iter::from_fn(|| dispatcher.pop()).map(send));
        }
        // The pods need not hear of those failures.
        self.state.plan(Instant::now());
        evidence
    }

    fn record(&self, PodRef { namespace, name, uid }: PodRef, notice: &Notice) {
        let pod = ObjectRef { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid };
        let event = if notice.is_warning() { Event::warning } else { Event::normal };
        self.context.recorder().core(STOCK.event_source, event(pod, notice.reason(), notice.message()));
    }
}

async fn execute_unless_stopped(
    client: Client,
    ticket: Ticket,
    request: Request,
    stop: CancellationToken,
) -> (Ticket, Reply) {
    if stop.is_cancelled() {
        return (ticket, request.failed(Failure::Refused(STOP.into())));
    }
    let reply = stop.run_until_cancelled(execute(client, request.clone(), ticket.kind)).await;
    (ticket, reply.unwrap_or_else(|| request.failed(Failure::Lost(STOP.into()))))
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
