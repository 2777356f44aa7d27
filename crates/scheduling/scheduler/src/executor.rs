//! The task that owns the engine: it feeds it, lets it decide, and hands what it decides to [`InFlight`].

use std::pin::pin;
use std::time::Duration;

use controller::Lifecycle;
use futures::FutureExt;
use informer::Context;
use placement::{Action, Engine};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use crate::CONTROLLER;
use crate::foreign::ForeignBindings;
use crate::in_flight::{InFlight, Saturation};
use crate::inputs::{Input, Inputs};
use crate::metrics::METRICS;
use crate::shadowing::{Due, Shadow};

/// After this, other tasks get the thread: the watches, the writes and any other controller.
const LONGEST_TURN: Duration = Duration::from_millis(2);

pub(crate) struct Executor {
    lifecycle: Lifecycle,
    engine: Engine,
    inputs: Inputs,
    in_flight: InFlight,
    foreign_bindings: ForeignBindings,
    shadow: Option<Shadow>,
    started: Instant,
}

/// What a turn leaves to wait for, besides inputs and tasks.
enum Next {
    MoreWork,
    Deadline(Instant),
    Nothing,
}

impl Executor {
    pub(crate) fn new(context: &Context, engine: Engine, inputs: Inputs, in_flight: InFlight) -> Self {
        Self {
            lifecycle: Lifecycle::new(context, CONTROLLER, inputs.count()),
            engine,
            inputs,
            in_flight,
            foreign_bindings: ForeignBindings::new(context),
            shadow: context.is_shadow().then(Shadow::new),
            started: Instant::now(),
        }
    }

    pub(crate) async fn run(mut self) -> anyhow::Result<()> {
        while !self.lifecycle.may_act() {
            tokio::select! {
                biased;
                () = self.lifecycle.elected() => self.inputs.catch_up(),
                input = self.inputs.next() => self.absorb(input),
            }
        }
        let work = if self.shadow.is_some() { "comparing decisions" } else { "placing pods" };
        tracing::info!("the scheduler has read the cluster and is {work}");

        let mut alarm = pin!(sleep_until(self.started));
        loop {
            let next = self.turn()?;
            match next {
                Next::MoreWork => {
                    yield_now().await;
                    continue;
                }
                Next::Deadline(at) if at != alarm.deadline() => alarm.as_mut().reset(at),
                Next::Deadline(_) | Next::Nothing => {}
            }
            tokio::select! {
                biased;
                outcome = self.in_flight.next() => {
                    self.tell_time();
                    self.in_flight.conclude(outcome?, &mut self.engine);
                }
                input = self.inputs.next() => {
                    self.tell_time();
                    self.feed(input);
                }
                () = &mut alarm, if matches!(next, Next::Deadline(_)) => {}
                due = due(self.shadow.as_ref()) => {
                    if let Some(shadow) = &mut self.shadow {
                        shadow.attend(due, &mut self.engine);
                    }
                }
                // Polled only to answer liveness probes.
                () = self.lifecycle.elected() => {}
            }
        }
    }

    /// Keeps the engine up to date while this replica may not act yet.
    fn absorb(&mut self, input: Input) {
        match input {
            Input::Synced => self.lifecycle.synced(),
            Input::CaughtUp => self.lifecycle.caught_up(),
            change => {
                self.tell_time();
                change.apply(&mut self.engine);
                self.engine.take_notes().for_each(drop);
            }
        }
    }

    /// Takes in what has happened, and only then decides, so that decisions rest on the newest state.
    fn turn(&mut self) -> anyhow::Result<Next> {
        self.lifecycle.beat();
        let began = self.tell_time();
        let has_time = || began.elapsed() <= LONGEST_TURN;
        while has_time()
            && let Some(outcome) = self.in_flight.try_next()
        {
            self.in_flight.conclude(outcome?, &mut self.engine);
        }
        // Before any pod's deletion is fed in, or a shadow would wait for ever to compare a decision about it.
        self.dispatch(Duration::ZERO);
        // At least one input is taken, however many tasks have ended.
        while let Some(input) = tokio::task::unconstrained(self.inputs.next()).now_or_never() {
            self.feed(input);
            if !has_time() {
                break;
            }
        }
        self.dispatch(Duration::ZERO);

        let next = loop {
            let now = self.tell_time();
            if now - began > LONGEST_TURN {
                break Next::MoreWork;
            }
            let attempted = match self.in_flight.update_saturation(now) {
                Saturation::None => self.engine.schedule_next(),
                Saturation::PausedUntil(until) => break Next::Deadline(until),
                Saturation::ByGroup => self.engine.schedule_next_unless(&|pod| self.in_flight.is_backed_up(pod)),
            };
            self.dispatch(if attempted { now.elapsed() } else { Duration::ZERO });
            if !attempted {
                let deadline = self.engine.next_deadline().and_then(|deadline| self.started.checked_add(deadline));
                break deadline.map_or(Next::Nothing, Next::Deadline);
            }
        };
        self.in_flight.write_statuses();
        if self.shadow.is_none() {
            METRICS.set_gauges(&self.engine);
        }
        Ok(next)
    }

    fn tell_time(&mut self) -> Instant {
        let now = Instant::now();
        self.engine.advance(now - self.started);
        now
    }

    fn feed(&mut self, input: Input) {
        if let Some(uid) = input.pod_no_longer_pending() {
            self.in_flight.forget(uid);
        }
        let Input::Pod(change) = input else { return input.apply(&mut self.engine) };
        if let Some(shadow) = &mut self.shadow {
            shadow.pod_changed(&change);
        }
        let bound_by_another = self.engine.bound_by_another(&change).and_then(|pod| Some((change.old.clone()?, pod)));
        self.engine.pod_changed(change);
        match (bound_by_another, &mut self.shadow) {
            (Some((before, pod)), Some(shadow)) => shadow.pod_bound(&before, pod, &mut self.engine),
            (Some((_, pod)), None) => self.foreign_bindings.answer_binding(&pod, &mut self.engine),
            (None, _) => {}
        }
    }

    /// `unseen` is the time that has passed since the engine was last told it.
    fn dispatch(&mut self, unseen: Duration) {
        let Some(shadow) = &mut self.shadow else {
            self.engine.take_actions().for_each(|action| self.in_flight.start(action));
            self.in_flight.start_writes(&mut self.engine);
            return self.engine.take_notes().for_each(|note| METRICS.record(&note, unseen));
        };
        self.engine.take_notes().for_each(|note| shadow.note(note));
        for action in self.engine.take_actions() {
            match action {
                Action::Report(report) => shadow.refusal(&report),
                Action::SearchDevices { .. } => self.in_flight.start(action),
                _ => tracing::error!("a shadow was asked to act: {action:?}"),
            }
        }
    }
}

async fn due(shadow: Option<&Shadow>) -> Due {
    match shadow {
        Some(shadow) => shadow.due().await,
        None => std::future::pending().await,
    }
}
