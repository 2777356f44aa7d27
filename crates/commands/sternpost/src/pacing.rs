//! How often the controllers' thread wakes.
//!
//! A wake-up finds the processor's caches cold, and costs more than the work of a message. So after a burst of them the
//! thread pauses between wake-ups, and one read, or one write, carries many messages. A quiet process answers at once.

use std::time::{Duration, Instant};

/// The pauses that a quiet process may skip.
const BURST: Duration = Duration::from_millis(128);
/// At work the period follows the server's latency, so it is long only while requests queue there anyway.
const SHORTEST_PERIOD: Duration = Duration::from_millis(4);
const LONGEST_PERIOD: Duration = Duration::from_millis(16);
/// While all that arrives asks for nothing, as the nodes' heartbeats do.
const PERIOD_AT_REST: Duration = Duration::from_millis(32);
pub(crate) const REST_AFTER: Duration = Duration::from_secs(1);
/// A wake-up with this much work is no rest, though it sends nothing. It may be reading a long list.
const BUSY: Duration = Duration::from_millis(2);

pub(crate) struct Pacing {
    woke_at: Instant,
    busy_at: Instant,
    /// When the wake-ups so far will have been paid for.
    paid_at: Instant,
}

impl Pacing {
    pub(crate) fn new(now: Instant) -> Self {
        Self { woke_at: now, busy_at: now, paid_at: now }
    }

    pub(crate) fn woke(&mut self, now: Instant) {
        self.woke_at = now;
    }

    /// How long to sleep before waiting for the next event. `latency` is that of the last second's requests, if any.
    pub(crate) fn pause(&mut self, now: Instant, latency: Option<Duration>) -> Duration {
        if now - self.woke_at >= BUSY {
            self.busy_at = now;
        }
        let period = match latency {
            Some(latency) => (latency / 2).clamp(SHORTEST_PERIOD, LONGEST_PERIOD),
            None if now - self.busy_at < REST_AFTER => SHORTEST_PERIOD,
            None => PERIOD_AT_REST,
        };
        self.paid_at = self.paid_at.max(now) + period;
        (self.paid_at - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The last pause, in milliseconds, if there are events for ten seconds with this `gap` between a pause and the next.
    fn settled_pause(gap: u64, work: u64, latency: Option<u64>) -> u128 {
        let start = Instant::now();
        let (mut pacing, mut now, mut pause) = (Pacing::new(start), start, Duration::ZERO);
        while now - start < Duration::from_secs(10) {
            now += pause + Duration::from_millis(gap);
            pacing.woke(now);
            now += Duration::from_millis(work);
            pause = pacing.pause(now, latency.map(Duration::from_millis));
        }
        pause.as_millis()
    }

    #[test]
    fn only_a_steady_stream_is_paced_and_a_quick_server_or_a_long_list_least() {
        assert_eq!([None, Some(100)].map(|latency| settled_pause(50, 0, latency)), [0, 0]);
        assert_eq!([1, 20, 100].map(|latency| settled_pause(0, 0, Some(latency))), [4, 10, 16]);
        assert_eq!([0, 3].map(|work| settled_pause(0, work, None)), [32, 1]);
    }
}
