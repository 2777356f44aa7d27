//! Runs the rounds of foreground deletions, one at a time.

use std::time::Duration;

use client::TokenBucket;
use tokio::time::Instant;

use super::report::Reporter;
use crate::builder::{CatchUp, Unread};
use crate::{Collector, GraphBuilder, Phase, Round};

/// A round lists every resource, so a steady stream of deletions, as of expiring Jobs, shares one this often.
const ROUND_INTERVAL: Duration = Duration::from_secs(3);
const ROUND_BURST: u32 = 5;

enum State {
    Idle,
    Due(Instant),
    CatchingUp(Round, CatchUp),
}

pub(super) struct ForegroundRounds {
    /// A resource that has failed for this long is not waited for, or one dead API would hold every owner for good.
    patience: Duration,
    rate: TokenBucket,
    state: State,
}

impl ForegroundRounds {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, rate: TokenBucket::new(ROUND_INTERVAL, ROUND_BURST, Instant::now()), state: State::Idle }
    }

    /// Whether an owner has begun to wait since the last [`Self::advance`].
    pub(super) fn has_news(&self, collector: &Collector) -> bool {
        matches!(self.state, State::Idle) && collector.needs_round(Phase::Waiting)
    }

    /// The collector must have been given every change that the builder has produced.
    pub(super) fn advance(
        &mut self,
        collector: &mut Collector,
        builder: &mut GraphBuilder,
        reporter: &mut Reporter,
        now: Instant,
    ) {
        let is_dead = |unread: Unread| unread.has_failed_for(self.patience, now);
        self.state = match std::mem::replace(&mut self.state, State::Idle) {
            State::CatchingUp(round, call) if builder.unread(call).is_some_and(|mut unread| unread.all(is_dead)) => {
                builder.unread(call).into_iter().flatten().for_each(|unread| reporter.not_awaited(unread.scope));
                collector.finish_round(round, &[]);
                State::Idle
            }
            state => state,
        };
        if self.has_news(collector) {
            self.state = State::Due(now + self.rate.take(now));
        }
        if matches!(self.state, State::Due(at) if now >= at) {
            self.state = collector.begin_round(Phase::Waiting).map_or(State::Idle, |round| {
                let call = builder.catch_up(round.is_cluster_wide());
                State::CatchingUp(round, call)
            });
        }
    }
}
