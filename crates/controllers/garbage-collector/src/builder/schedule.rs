//! When to run discovery.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const PERIOD: Duration = Duration::from_secs(30);
/// Lets a burst of changes share one run.
const SETTLE: Duration = Duration::from_millis(100);
const FIRST_FOLLOW_UP: Duration = Duration::from_secs(1);

pub(super) struct Schedule {
    due: Pin<Box<Sleep>>,
    pause: Duration,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { due: Box::pin(sleep(Duration::ZERO)), pause: PERIOD }
    }

    /// Discovery trails the change that caused this, so a few more runs follow at growing intervals.
    pub(super) fn expect_change(&mut self) {
        self.run_within(SETTLE);
        self.pause = FIRST_FOLLOW_UP;
    }

    /// One more run, though not so soon that a request that keeps failing could make discovery spin.
    pub(super) fn doubt(&mut self) {
        self.run_within(FIRST_FOLLOW_UP);
    }

    /// Ready when a run is to start.
    pub(super) fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.due.as_mut().poll(cx));
        self.due.as_mut().reset(Instant::now() + self.pause);
        self.pause = (self.pause * 4).min(PERIOD);
        Poll::Ready(())
    }

    fn run_within(&mut self, time: Duration) {
        let at = Instant::now() + time;
        if at < self.due.deadline() {
            self.due.as_mut().reset(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_is_followed_up_and_then_the_period_returns() {
        let mut schedule = Schedule::new();
        poll_fn(|cx| schedule.poll_due(cx)).await;
        schedule.expect_change();
        for gap in [100, 1000, 4000, 16_000, 30_000, 30_000] {
            let start = Instant::now();
            poll_fn(|cx| schedule.poll_due(cx)).await;
            assert_eq!(start.elapsed().as_millis(), gap);
        }
    }
}
