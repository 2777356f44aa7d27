//! An optional limit on the rate of requests.

use std::time::Duration;

use tokio::time::Instant;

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

    pub fn is_full(&self, now: Instant) -> bool {
        self.full_at <= now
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

#[cfg(test)]
mod tests {
    use super::*;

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
