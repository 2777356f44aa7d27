//! When to run discovery.

use std::time::Duration;

use tokio::time::Instant;

const PERIOD: Duration = Duration::from_secs(30);
/// Lets a burst of changes share one run.
const SETTLE: Duration = Duration::from_millis(100);
const FIRST_FOLLOW_UP: Duration = Duration::from_secs(1);

pub(super) struct Schedule {
    pub(super) due: Instant,
    pause: Duration,
}

impl Schedule {
    pub(super) fn new(now: Instant) -> Self {
        Self { due: now, pause: PERIOD }
    }

    /// Discovery trails the change that caused this, so a few more runs follow at growing intervals.
    pub(super) fn expect_change(&mut self, now: Instant) {
        self.due = self.due.min(now + SETTLE);
        self.pause = FIRST_FOLLOW_UP;
    }

    /// One more run, though not so soon that a request that keeps failing could make discovery spin.
    pub(super) fn doubt(&mut self, now: Instant) {
        self.due = self.due.min(now + FIRST_FOLLOW_UP);
    }

    pub(super) fn started(&mut self, now: Instant) {
        self.due = now + self.pause;
        self.pause = (self.pause * 4).min(PERIOD);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_followed_up_and_then_the_period_returns() {
        let mut now = Instant::now();
        let mut schedule = Schedule::new(now);
        schedule.started(now);
        schedule.expect_change(now);
        let gaps = [(); 6].map(|()| {
            let gap = schedule.due - std::mem::replace(&mut now, schedule.due);
            schedule.started(now);
            gap.as_millis()
        });
        assert_eq!(gaps, [100, 1000, 4000, 16_000, 30_000, 30_000]);
    }
}
