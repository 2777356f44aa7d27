//! The task that owns the state: it feeds in events and replies, and hands out the actions that result.

use crate::executor::{LONGEST_WRITE, execute};
use crate::guard::StopMark;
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
use model::Name;
use shadow::ForeignWrites;
use std::collections::VecDeque;
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

/// Half of what the client allows, so that a burst of attaches leaves room for other controllers.
const MOST_IN_FLIGHT: usize = 32;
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
        state: State::new(options.policy(context.write_timeout().min(LONGEST_WRITE)), options.portworx_unregistered),
        heartbeat: Heartbeat::new(CONTROLLER),
        readiness: Readiness::new(CONTROLLER),
    };
    Ok(controller.run(leads_from_the_start, StopMark::new(context.process_client(), lease_namespace)))
}

struct Controller {
    context: Context,
    watches: Watches,
    state: State,
    heartbeat: Heartbeat,
    readiness: Readiness,
}

impl Controller {
    async fn run(mut self, leads_from_the_start: bool, mark: StopMark) -> anyhow::Result<()> {
        if self.context.is_shadow() {
            return self.shadow().await;
        }
        let foreign = meters::register(self.context.client().gate());
        self.stand_by(self.context.leading()).await;
        let mut lists_are_new = leads_from_the_start;
        loop {
            let was_stopped = self.stand_by(mark.until_clear()).await;
            if was_stopped || !lists_are_new {
                self.watches.catch_up();
            }
            while !self.watches.are_current() {
                self.follow().await;
            }
            tracing::info!("Attach-detach has taken over the cluster's attachments");
            self.state.lead(Instant::now());
            let attachment = self.work(&foreign).await;
            self.stand_by(mark.set(&format!("kube-controller-manager created VolumeAttachment {attachment}"))).await;
            lists_are_new = false;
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

    /// Acts until the stock controller is seen, and returns the attachment that it created.
    async fn work(&mut self, foreign: &ForeignWrites) -> Name {
        let mut queued = VecDeque::<Request>::new();
        let mut in_flight = FuturesUnordered::new();
        let stop = CancellationToken::new();
        let (mut census, mut census_due) = (Census::default(), Some(Instant::now()));
        let attachment = 'work: loop {
            for action in self.state.plan(Instant::now()) {
                match action {
                    Action::Send(request) => queued.push_back(request),
                    Action::Notify(pod, notice) => self.record(pod, &notice),
                    Action::Yield(attachment) => break 'work attachment,
                }
            }
            self.state.take_remarks().into_iter().for_each(|remark| meters::record(remark, foreign));
            if census_due.take_if(|due| *due <= Instant::now()).is_some() {
                census.take(self.state.census());
            }
            while in_flight.len() < MOST_IN_FLIGHT
                && let Some(request) = queued.pop_front()
            {
                in_flight.push(execute_unless_stopped(self.context.client().clone(), request, stop.clone()));
            }
            let deadline = self.state.next_deadline().into_iter().chain(census_due).min();
            tokio::select! {
                () = self.watches.deliver(&mut self.state) => {
                    census_due.get_or_insert_with(|| Instant::now() + CENSUS_DELAY);
                }
                Some(reply) = in_flight.next() => self.state.replied(reply, Instant::now()),
                () = sleep_until(deadline) => {}
                () = self.heartbeat.probed() => {}
            }
        };

        census.take(std::iter::empty());
        stop.cancel();
        let unsent = queued.into_iter().map(|request| request.failed(Failure::Refused(STOP.into())));
        for reply in in_flight.collect::<Vec<_>>().await.into_iter().chain(unsent) {
            self.state.replied(reply, Instant::now());
        }
        // The pods need not hear of those failures.
        self.state.plan(Instant::now());
        attachment
    }

    fn record(&self, PodRef { namespace, name, uid }: PodRef, notice: &Notice) {
        let pod = ObjectRef { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid };
        let event = if notice.is_warning() { Event::warning } else { Event::normal };
        self.context.recorder().core("attachdetach-controller", event(pod, notice.reason(), notice.message()));
    }
}

async fn execute_unless_stopped(client: Client, request: Request, stop: CancellationToken) -> Reply {
    tokio::select! {
        biased;
        () = stop.cancelled() => request.failed(Failure::Lost(STOP.into())),
        reply = execute(client, request.clone()) => reply,
    }
}

async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
