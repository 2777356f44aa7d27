//! When a binding that may still take effect is repeated, and when none can land any more.
//!
//! A repeat settles a lost reply at once, but one that fails in the same way starts the wait over. So the repeats are
//! limited, or a pod that can never be bound would keep its room for ever.

use std::time::Duration;

use tokio::time::Instant;

/// Soon after the first failure, this many bindings with an unknown result are sent without a dry run.
const PLAIN_SENDS: u32 = 4;
const PLAIN_SENDS_WITHIN: Duration = Duration::from_secs(5);
const MAX_SENDS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Repeat {
    Now,
    /// A dry run cannot land, so its failure does not lengthen the wait.
    AfterDryRun,
    Never,
}

pub(super) struct Doubt {
    write_timeout: Duration,
    since: Instant,
    unknown_results: u32,
    may_land_until: Option<Instant>,
}

impl Doubt {
    pub(super) fn new(write_timeout: Duration, now: Instant) -> Self {
        Self { write_timeout, since: now, unknown_results: 0, may_land_until: None }
    }

    pub(super) fn note_unknown_result(&mut self, now: Instant) {
        self.unknown_results += 1;
        self.may_land_until = Some(now + self.write_timeout);
    }

    /// Whether any of our bindings may have taken effect.
    pub(super) fn exists(&self) -> bool {
        self.may_land_until.is_some()
    }

    /// `None` once no binding can land.
    pub(super) fn remaining(&self, now: Instant) -> Option<Duration> {
        self.may_land_until.filter(|until| now < *until).map(|until| until - now)
    }

    pub(super) fn repeat(&self, now: Instant) -> Repeat {
        match self.unknown_results {
            ..PLAIN_SENDS if now < self.since + PLAIN_SENDS_WITHIN => Repeat::Now,
            ..MAX_SENDS => Repeat::AfterDryRun,
            _ => Repeat::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(50);

    /// Every binding takes `latency` to fail. Gives how many were sent, and the seconds until the room is free.
    fn fail_for_ever(latency: Duration, dry_run_passes: bool) -> (u32, u64) {
        let start = Instant::now();
        let (mut doubt, mut now, mut last_failure) = (Doubt::new(TIMEOUT, start), start, start);
        doubt.note_unknown_result(now);
        while doubt.remaining(now).is_some() {
            assert!(now < start + 20 * TIMEOUT, "the room is never freed");
            now += Duration::from_secs(1);
            let repeat = doubt.repeat(now);
            if repeat == Repeat::Now || (repeat == Repeat::AfterDryRun && dry_run_passes) {
                now += latency;
                last_failure = now;
                doubt.note_unknown_result(now);
            }
        }
        assert!(now >= last_failure + TIMEOUT, "the room is freed while a binding can land");
        (doubt.unknown_results, (now - start).as_secs())
    }

    #[test]
    fn bindings_that_always_fail_free_the_room_once_the_last_cannot_land() {
        assert_eq!(fail_for_ever(Duration::ZERO, false), (4, 53));
        assert_eq!(fail_for_ever(Duration::ZERO, true), (6, 55));
        assert_eq!(fail_for_ever(TIMEOUT, false), (2, 101));
    }
}
