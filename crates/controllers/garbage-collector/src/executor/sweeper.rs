//! Runs the rounds of orphan deletions, one at a time, and is the only writer of the ledger.

use std::time::Duration;

use futures::future::BoxFuture;
use informer::Context;
use tokio::time::Instant;

use super::report::Reporter;
use super::{record, unserved};
use crate::builder::{CatchUp, Unread};
use crate::{Collector, GraphBuilder, Ledger, Phase, Round, Scope};

/// The least time that the watches get, even if the owners have spent their patience behind an earlier round.
const SHORTEST_ROUND: Duration = Duration::from_secs(5);
/// The gap between attempts to read the ledger, to drop entries from it, or to repeat a write that failed.
const PAUSE: Duration = Duration::from_secs(3);

/// A sweep without a round only drops entries from the ledger.
enum State {
    Idle,
    CatchingUp { round: Option<Round>, call: CatchUp, deadline: Instant },
    Saving(BoxFuture<'static, Saved>),
}

pub(super) struct Saved {
    round: Option<Round>,
    unread: Vec<Scope>,
    ledger: anyhow::Result<Ledger>,
}

pub(super) struct Sweeper {
    context: Context,
    /// How long an owner waits for unreadable resources before they are recorded. What has already failed for this
    /// long is not waited for.
    patience: Duration,
    state: State,
    /// Since when some owner has been waiting for the next round.
    wanted_since: Option<Instant>,
    next_round: Instant,
    next_chore: Instant,
}

impl Sweeper {
    pub(super) fn new(context: Context, patience: Duration) -> Self {
        let now = Instant::now();
        Self { context, patience, state: State::Idle, wanted_since: None, next_round: now, next_chore: now }
    }

    /// Whether an owner has begun to wait since the last [`Sweeper::advance`].
    pub(super) fn has_news(&self, collector: &Collector) -> bool {
        self.wanted_since.is_none() && collector.needs_round(Phase::Orphaning)
    }

    /// The collector must have been given every change that the builder has produced.
    pub(super) fn advance(&mut self, collector: &mut Collector, builder: &mut GraphBuilder, now: Instant) {
        let is_dead = |unread: Unread| unread.has_failed_for(self.patience, now);
        self.state = match std::mem::replace(&mut self.state, State::Idle) {
            State::CatchingUp { round, call, deadline }
                if builder.unread(call).is_some_and(|mut unread| now >= deadline || unread.all(is_dead)) =>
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
    pub(super) async fn saved(&mut self) -> Saved {
        match &mut self.state {
            State::Saving(saved) => saved.await,
            _ => std::future::pending().await,
        }
    }

    pub(super) fn finish(&mut self, saved: Saved, collector: &mut Collector, reporter: &mut Reporter) {
        let Saved { round, unread, ledger } = saved;
        self.state = State::Idle;
        let entries = round.as_ref().map(|round| round.entries(&unread)).unwrap_or_default();
        let scopes: Vec<_> = unread.iter().filter(|scope| entries.has_scope(scope)).cloned().collect();
        let owners = round.iter().flat_map(Round::owners);
        let held_up: Vec<_> = owners.filter(|(id, _)| entries.lists(&id.uid)).cloned().collect();
        match ledger {
            Ok(ledger) => {
                if !self.context.is_shadow() {
                    reporter.recorded(&held_up, &scopes);
                }
                collector.set_ledger(ledger);
            }
            Err(error) => {
                reporter.record_failed(&held_up, &scopes, &error);
                self.next_round = Instant::now() + PAUSE;
            }
        }
        if let Some(round) = round {
            collector.finish_round(round, &unread);
        }
    }

    fn begin(&mut self, collector: &mut Collector, builder: &mut GraphBuilder, now: Instant) -> State {
        let shortest = SHORTEST_ROUND.min(self.patience);
        if collector.ledger().is_some()
            && now >= self.next_round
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
        let Some(ledger) = collector.ledger() else {
            let client = self.context.process_client().clone();
            let read = async move { Saved { round: None, unread: Vec::new(), ledger: record::read(&client).await } };
            return State::Saving(Box::pin(read));
        };
        builder.forget_deleted_crds(ledger);
        if ledger.is_empty() || collector.settled(&builder.readable()).is_empty() {
            State::Idle
        } else {
            State::CatchingUp { round: None, call: builder.catch_up(true), deadline: now + shortest }
        }
    }

    fn conclude(
        &self,
        mut round: Option<Round>,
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
            return State::Saving(Box::pin(
                async move { Saved { round, unread, ledger: imagined.map_err(Into::into) } },
            ));
        }
        let crds = unread.iter().filter(|scope| builder.is_omitted_crd(scope)).cloned().collect();
        let context = self.context.clone();
        State::Saving(Box::pin(async move {
            if let Some(round) = &mut round {
                round.exempt(unserved::exemptions(context.client(), crds, round.owners().to_vec()).await);
            }
            let added = round.as_ref().map(|round| round.entries(&unread)).unwrap_or_default();
            let ledger = record::edit(context.process_client(), |stored| stored.without(&dropped).with(&added)).await;
            Saved { round, unread, ledger }
        }))
    }
}
