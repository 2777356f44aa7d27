use std::time::Duration;

use anyhow::ensure;

/// client-go lengthens a retry period by up to this share of it, and demands as much of the renew deadline.
pub(crate) const JITTER: f64 = 1.2;
const LONGEST_LEASE: Duration = Duration::from_secs(i32::MAX as u64);
/// Less would leave a write no time to succeed.
const SHORTEST_MARGIN: Duration = Duration::from_millis(500);

/// Durations that agree with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
}

impl Timings {
    pub fn new(lease_duration: Duration, renew_deadline: Duration, retry_period: Duration) -> anyhow::Result<Self> {
        ensure!(!retry_period.is_zero(), "the retry period must be more than zero");
        ensure!(
            lease_duration <= LONGEST_LEASE,
            "the lease duration ({lease_duration:?}) is more than a Lease can hold"
        );
        ensure!(
            lease_duration.saturating_sub(renew_deadline) >= SHORTEST_MARGIN,
            "the lease duration ({lease_duration:?}) must exceed the renew deadline ({renew_deadline:?}) by at least \
             {SHORTEST_MARGIN:?}, since a leader's last writes must end between the two"
        );
        ensure!(
            renew_deadline.as_secs_f64() > retry_period.as_secs_f64() * JITTER,
            "the renew deadline ({renew_deadline:?}) must be more than {JITTER} times the retry period ({retry_period:?})"
        );
        Ok(Self { lease_duration, renew_deadline, retry_period })
    }

    /// From a leader's last chance to start a write until another may lead.
    pub(crate) fn margin(&self) -> Duration {
        self.lease_duration - self.renew_deadline
    }

    /// The duration to state on the Lease, so that it outlasts a write that takes this long and starts at the deadline.
    pub(crate) fn lease_seconds(&self, longest_write: Duration) -> i64 {
        whole_seconds(self.lease_duration.max(self.renew_deadline + longest_write))
    }
}

/// Rounded up, so that others wait no less than we count on.
pub(crate) fn whole_seconds(duration: Duration) -> i64 {
    duration.min(LONGEST_LEASE).as_secs_f64().ceil() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timings([lease, renew, retry]: [u64; 3]) -> anyhow::Result<Timings> {
        Timings::new(Duration::from_millis(lease), Duration::from_millis(renew), Duration::from_millis(retry))
    }

    #[test]
    fn contradictions_are_named() {
        for (millis, cause) in [
            ([10_000, 10_000, 2000], "must exceed the renew deadline"),
            ([5000, 10_000, 2000], "must exceed the renew deadline"),
            ([10_100, 10_000, 2000], "by at least 500ms"),
            ([15_000, 2400, 2000], "1.2 times the retry period"),
            ([15_000, 0, 2000], "1.2 times the retry period"),
            ([15_000, 10_000, u64::MAX], "1.2 times the retry period"),
            ([15_000, 10_000, 0], "more than zero"),
            ([u64::MAX, 10_000, 2000], "more than a Lease can hold"),
        ] {
            let error = timings(millis).unwrap_err().to_string();
            assert!(error.contains(cause), "{millis:?}: {error}");
        }
    }

    #[test]
    fn part_of_a_second_counts_as_a_whole_one() {
        assert_eq!(timings([15_000, 10_000, 2000]).unwrap().lease_seconds(Duration::from_secs(5)), 15);
        assert_eq!(timings([15_000, 10_000, 2000]).unwrap().lease_seconds(Duration::from_secs(50)), 60);
        assert_eq!(timings([2500, 1000, 100]).unwrap().lease_seconds(Duration::ZERO), 3);
    }
}
