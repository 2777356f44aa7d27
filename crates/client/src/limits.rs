//! What keeps us from flooding the server: an optional rate, and a cap on requests in flight.

use std::{sync::Mutex, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use crate::lock;

/// A sustained rate of requests a second, and how many may go at once after a pause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    qps: f64,
    burst: u32,
}

impl Rate {
    /// `None`, meaning no limit, unless `qps` is positive.
    pub fn new(qps: f64, burst: u32) -> Option<Self> {
        (qps > 0.0).then_some(Self { qps, burst: burst.max(1) })
    }

    pub fn scaled(self, qps_by: u32, burst_by: u32) -> Self {
        Self { qps: self.qps * f64::from(qps_by), burst: self.burst.saturating_mul(burst_by) }
    }
}

/// A token bucket that lends: a taker is told how long to wait for its token.
#[derive(Clone, Debug)]
pub struct TokenBucket {
    interval: Duration,
    capacity: Duration,
    full_at: Instant,
}

impl TokenBucket {
    /// Starts full, and gains a token every `interval`.
    pub fn new(interval: Duration, burst: u32, now: Instant) -> Self {
        Self { interval, capacity: interval * burst, full_at: now }
    }

    /// Takes a token, and returns the wait until it is due.
    pub fn take(&mut self, now: Instant) -> Duration {
        self.full_at = self.full_at.max(now) + self.interval;
        (self.full_at - now).saturating_sub(self.capacity)
    }

    /// Takes a token only if one is there now.
    pub(crate) fn try_take(&mut self, now: Instant) -> bool {
        let mut after = self.clone();
        let available = after.take(now).is_zero();
        if available {
            *self = after;
        }
        available
    }
}

impl From<Rate> for TokenBucket {
    fn from(rate: Rate) -> Self {
        const SLOWEST_SECONDS: f64 = 86_400.0;
        Self::new(Duration::from_secs_f64(rate.qps.recip().min(SLOWEST_SECONDS)), rate.burst, Instant::now())
    }
}

const MOST_IN_FLIGHT: usize = 64;
const FEWEST_IN_FLIGHT: usize = 4;
/// The 429s of one burst arrive together, and count once.
const SHRINK_EVERY: Duration = Duration::from_millis(500);

/// The cap on requests in flight. It halves on a 429 and grows by one after each capful of other answers.
pub(crate) struct InFlight {
    slots: Semaphore,
    cap: Mutex<Cap>,
}

struct Cap {
    size: usize,
    /// Slots that are in use and must not come back, because the cap shrank.
    owed: usize,
    answers: usize,
    shrunk_at: Option<Instant>,
}

pub(crate) struct Slot<'a>(&'a InFlight);

impl InFlight {
    pub(crate) fn new() -> Self {
        let cap = Cap { size: MOST_IN_FLIGHT, owed: 0, answers: 0, shrunk_at: None };
        Self { slots: Semaphore::new(MOST_IN_FLIGHT), cap: Mutex::new(cap) }
    }

    pub(crate) async fn enter(&self) -> Slot<'_> {
        self.slots.acquire().await.expect("the semaphore is never closed").forget();
        Slot(self)
    }

    /// Whether there is enough going on that work which can wait should.
    pub(crate) fn is_busy(&self) -> bool {
        self.slots.available_permits() * 4 < lock(&self.cap).size * 3
    }

    pub(crate) fn throttled(&self) {
        let mut cap = lock(&self.cap);
        if cap.shrunk_at.is_none_or(|at| at.elapsed() >= SHRINK_EVERY) {
            let size = (cap.size / 2).max(FEWEST_IN_FLIGHT);
            let lost = cap.size - size;
            let owed = cap.owed + lost - self.slots.forget_permits(lost);
            *cap = Cap { size, owed, answers: 0, shrunk_at: Some(Instant::now()) };
        }
    }

    pub(crate) fn answered(&self) {
        let mut cap = lock(&self.cap);
        cap.answers += 1;
        if cap.answers >= cap.size && cap.size < MOST_IN_FLIGHT {
            (cap.size, cap.answers) = (cap.size + 1, 0);
            self.slots.add_permits(1);
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut cap = lock(&self.0.cap);
        match cap.owed.checked_sub(1) {
            Some(owed) => cap.owed = owed,
            None => self.0.slots.add_permits(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn fill(in_flight: &InFlight) -> Vec<Slot<'_>> {
        std::iter::from_fn(|| tokio::task::unconstrained(in_flight.enter()).now_or_never()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_cap_halves_once_per_burst_of_429s_and_recovers() {
        let in_flight = InFlight::new();
        let held = fill(&in_flight);
        assert_eq!(held.len(), MOST_IN_FLIGHT);
        held.iter().for_each(|_| in_flight.throttled());
        drop(held);
        assert_eq!(fill(&in_flight).len(), MOST_IN_FLIGHT / 2);
        for _ in 0..10 {
            tokio::time::advance(SHRINK_EVERY).await;
            in_flight.throttled();
        }
        assert_eq!(fill(&in_flight).len(), FEWEST_IN_FLIGHT);
        (0..10_000).for_each(|_| in_flight.answered());
        assert_eq!(fill(&in_flight).len(), MOST_IN_FLIGHT);
    }

    #[test]
    fn a_bucket_allows_its_burst_then_its_rate() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut bucket = TokenBucket::new(second, 2, now);
        assert_eq!([(); 4].map(|()| bucket.take(now).as_secs()), [0, 0, 1, 2]);
        assert!(!bucket.try_take(now + 2 * second));
        assert!(bucket.try_take(now + 3 * second));
        assert_eq!([(); 3].map(|()| bucket.try_take(now + 100 * second)), [true, true, false]);
    }
}
