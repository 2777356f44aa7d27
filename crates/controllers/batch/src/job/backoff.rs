//! How long a failed pod's replacement waits, as in `pkg/controller/job/backoff_utils.go`.

use std::{collections::HashSet, time::Duration};

use jiff::Timestamp;
use model::{Pod, Uid};

use crate::time::until;

const FIRST_DELAY_SECONDS: i64 = 10;
const MAX_DELAY_SECONDS: i64 = 600;

/// A Job's failures since its last success. A pod that is deleted leaves no other trace of when it failed.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
    last_failure: i64,
    /// The ended pods of the last sync, which may come again if that sync failed.
    seen: HashSet<Uid>,
}

impl Backoff {
    pub(super) fn observe<'a>(&mut self, ended: impl Iterator<Item = &'a Pod>, now: Timestamp) {
        let (before, mut ends) = (std::mem::take(&mut self.seen), Vec::new());
        for pod in ended {
            self.seen.insert(pod.meta.uid.clone());
            if !before.contains(&pod.meta.uid) {
                // A node's clock may be ahead.
                ends.push((pod.job().ended.min(now.as_second()), pod.job().has_succeeded()));
            }
        }
        ends.sort_unstable();
        for (time, succeeded) in ends {
            self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
            self.last_failure = time;
        }
    }

    pub(super) fn remaining(&self, now: Timestamp) -> Duration {
        remaining(self.failures, self.last_failure, now)
    }
}

/// For a Job with `backoffLimitPerIndex`, where the failed pod carries the count.
pub(super) fn remaining_for_index(failed: &Pod, now: Timestamp) -> Duration {
    remaining(failed.job().earlier_attempts().saturating_add(1), failed.job().ended, now)
}

fn remaining(failures: u32, last_failure: i64, now: Timestamp) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
    let delay = FIRST_DELAY_SECONDS.saturating_mul(2_i64.saturating_pow(doublings)).min(MAX_DELAY_SECONDS);
    until(last_failure.saturating_add(delay), now)
}
