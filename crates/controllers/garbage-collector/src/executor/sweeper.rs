//! Runs the rounds of orphan deletions, one at a time, and is the only writer of the ledger.

use std::time::Duration;

use futures::future::BoxFuture;
use informer::Context;
use tokio::time::Instant;

use super::record;
use super::report::Reporter;
use crate::builder::CatchUp;
use crate::{Collector, GraphBuilder, Ledger, Phase, Round, Scope};

/// The least time that the watches get, even if the owners have spent their patience behind an earlier round.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// The gap between attempts to read the ledger, or to drop entries from it.
const PAUSE: Duration = Duration::from_secs(3);

/// A sweep without a round only drops entries from the ledger.
enum State {
    Idle,
    CatchingUp { round: Option<Round>, call: CatchUp, deadline: Instant },
    Saving { round: Option<Round>, unread: Vec<Scope>, saved: BoxFuture<'static, anyhow::Result<Ledger>> },
}

pub(super) struct Sweeper {
    context: Context,
    /// How long an owner waits for unreadable resources before they are recorded.
    patience: Duration,
    state: State,
    /// Since when some owner has been waiting for the next round.
    wanted_since: Option<Instant>,
    next_chore: Instant,
}

impl Sweeper {
    pub(super) fn new(context: Context, patience: Duration) -> Self {
        Self { context, patience, state: State::Idle, wanted_since: None, next_chore: Instant::now() }
    }

    /// Whether an owner has begun to wait since the last [`Sweeper::advance`].
    pub(super) fn has_news(&self, collector: &Collector) -> bool {
        self.wanted_since.is_none() && collector.needs_round(Phase::Orphaning)
    }

    /// The collector must have been given every change that the builder has produced.
    pub(super) fn advance(&mut self, collector: &mut Collector, builder: &mut GraphBuilder, now: Instant) {
        self.state = match std::mem::replace(&mut self.state, State::Idle) {
            State::CatchingUp { round, call, deadline }
                if builder.unread(call).is_some_and(|mut unread| now >= deadline || unread.next().is_none()) =>
            {
                self.conclude(round, call, collector, builder)
            }
            state => state,
        };
        self.wanted_since = collector.needs_round(Phase::Orphaning).then(|| self.wanted_since.unwrap_or(now));
        if matches!(self.state, State::Idle) {
            self.state = self.begin(collector, builder, now);
        }
    }

    /// Waits for a read or write of the ledger to end. Cancel-safe; pass the result to [`Sweeper::finish`].
    pub(super) async fn saved(&mut self) -> anyhow::Result<Ledger> {
        match &mut self.state {
            State::Saving { saved, .. } => saved.await,
            _ => std::future::pending().await,
        }
    }

    pub(super) fn finish(&mut self, saved: anyhow::Result<Ledger>, collector: &mut Collector, reporter: &mut Reporter) {
        let State::Saving { round, unread, .. } = std::mem::replace(&mut self.state, State::Idle) else { return };
        let held_up = round.as_ref().filter(|_| !unread.is_empty()).map_or(&[][..], Round::owners);
        match saved {
            Ok(ledger) => {
                if !self.context.is_shadow() {
                    reporter.recorded(held_up, &unread);
                }
                collector.set_ledger(ledger);
            }
            Err(error) => reporter.record_failed(held_up, &unread, &error),
        }
        if let Some(round) = round {
            collector.finish_round(round, &unread);
        }
    }

    fn begin(&mut self, collector: &mut Collector, builder: &mut GraphBuilder, now: Instant) -> State {
        let shortest = SHORTEST_ROUND.min(self.patience);
        if collector.ledger().is_some()
            && let Some(since) = self.wanted_since.take()
            && let Some(round) = collector.begin_round(Phase::Orphaning)
        {
            let call = builder.catch_up(round.is_cluster_wide());
            let deadline = (since + self.patience).max(now + shortest);
            return State::CatchingUp { round: Some(round), call, deadline };
        }
        if now < self.next_chore {
            return State::Idle;
        }
        self.next_chore = now + PAUSE;
        if collector.ledger().is_none() {
            let client = self.context.process_client().clone();
            let saved = Box::pin(async move { record::read(&client).await });
            State::Saving { round: None, unread: Vec::new(), saved }
        } else if collector.ledger().is_some_and(Ledger::is_empty) || collector.settled(&builder.readable()).is_empty()
        {
            State::Idle
        } else {
            State::CatchingUp { round: None, call: builder.catch_up(true), deadline: now + shortest }
        }
    }

    fn conclude(
        &self,
        round: Option<Round>,
        call: CatchUp,
        collector: &mut Collector,
        builder: &GraphBuilder,
    ) -> State {
        let unread = builder.unread_scopes(call).unwrap_or_default();
        let added = round.as_ref().map(|round| round.entries(&unread)).unwrap_or_default();
        let dropped = collector.settled(&builder.read(call));
        if added.is_empty() && dropped.is_empty() {
            round.into_iter().for_each(|round| collector.finish_round(round, &unread));
            return State::Idle;
        }
        if self.context.is_shadow() {
            let imagined = collector.ledger().cloned().unwrap_or_default().without(&dropped).with(&added);
            return State::Saving { round, unread, saved: Box::pin(async move { Ok(imagined?) }) };
        }
        let client = self.context.process_client().clone();
        let saved = async move { record::edit(&client, |stored| stored.without(&dropped).with(&added)).await };
        State::Saving { round, unread, saved: Box::pin(saved) }
    }
}
