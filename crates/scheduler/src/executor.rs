//! The task that owns the engine: it feeds it, lets it decide, and hands what it decides to [`Jobs`].

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use placement::Engine;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use crate::inputs::{Input, Inputs};
use crate::jobs::Jobs;

/// How much is done before other tasks get the thread: the watches, the writes and any other controller.
const MOST_INPUTS_AT_ONCE: usize = 1024;
const LONGEST_TURN: Duration = Duration::from_millis(2);

pub(crate) struct Executor {
    engine: Engine,
    inputs: Inputs,
    jobs: Jobs,
    started: Instant,
}

/// What a turn leaves to wait for, besides inputs and jobs.
enum Next {
    MoreWork,
    Deadline(Instant),
    Nothing,
}

impl Executor {
    pub(crate) fn new(engine: Engine, inputs: Inputs, jobs: Jobs) -> Self {
        Self { engine, inputs, jobs, started: Instant::now() }
    }

    pub(crate) async fn run(mut self, leading: impl Future<Output = ()>) -> anyhow::Result<()> {
        let mut leading = pin!(leading);
        let mut is_leading = false;
        while !(is_leading && self.inputs.are_synced()) {
            tokio::select! {
                input = self.inputs.next() => {
                    self.tell_time();
                    self.feed(input);
                }
                () = &mut leading, if !is_leading => is_leading = true,
            }
        }
        tracing::info!("the scheduler has read the cluster and is placing pods");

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
                outcome = self.jobs.next() => {
                    self.tell_time();
                    self.jobs.conclude(outcome?, &mut self.engine);
                }
                input = self.inputs.next() => {
                    self.tell_time();
                    self.feed(input);
                }
                () = &mut alarm, if matches!(next, Next::Deadline(_)) => {}
            }
        }
    }

    /// Takes in what has happened, and only then decides, so that decisions rest on the newest state.
    fn turn(&mut self) -> anyhow::Result<Next> {
        let began = self.tell_time();
        while let Some(outcome) = self.jobs.try_next() {
            self.jobs.conclude(outcome?, &mut self.engine);
        }
        let mut fed = 0;
        while fed < MOST_INPUTS_AT_ONCE
            && let Some(input) = tokio::task::unconstrained(self.inputs.next()).now_or_never()
        {
            self.feed(input);
            fed += 1;
        }
        self.dispatch();

        let next = loop {
            if fed == MOST_INPUTS_AT_ONCE || self.tell_time() - began > LONGEST_TURN {
                break Next::MoreWork;
            }
            if self.jobs.is_saturated() {
                break Next::Nothing;
            }
            let attempted = self.engine.schedule_next();
            self.dispatch();
            if !attempted {
                let deadline = self.engine.next_deadline().and_then(|deadline| self.started.checked_add(deadline));
                break deadline.map_or(Next::Nothing, Next::Deadline);
            }
        };
        self.jobs.write_statuses();
        Ok(next)
    }

    fn tell_time(&mut self) -> Instant {
        let now = Instant::now();
        self.engine.advance(now - self.started);
        now
    }

    fn feed(&mut self, input: Input) {
        if let Some(uid) = input.pod_no_longer_pending() {
            self.jobs.forget(uid);
        }
        input.apply(&mut self.engine);
    }

    fn dispatch(&mut self) {
        for action in self.engine.take_actions() {
            self.jobs.start(action);
        }
    }
}
