//! Keeps a failure that repeats from filling the log.

use std::{collections::HashMap, hash::Hash, sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::lock;

/// Causes can come from the cluster in any number. Past this many at once, further ones go unlogged.
const MAX_CAUSES: usize = 1000;

/// Lets each cause through once in an interval, which by default is an hour.
pub struct LogLimiter<C = ()> {
    interval: Duration,
    logged: Mutex<HashMap<C, Instant>>,
}

impl<C> Default for LogLimiter<C> {
    fn default() -> Self {
        Self::every(Duration::from_secs(3600))
    }
}

impl<C> LogLimiter<C> {
    pub fn every(interval: Duration) -> Self {
        Self { interval, logged: Mutex::default() }
    }

    /// Makes every cause news again, as after a success. Says whether any had been logged.
    pub fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.logged)).is_empty()
    }
}

impl<C: Eq + Hash> LogLimiter<C> {
    /// Whether to log this cause now.
    pub fn allows(&self, cause: C) -> bool {
        let (mut logged, now) = (lock(&self.logged), Instant::now());
        if logged.get(&cause).is_some_and(|at| now - *at < self.interval) {
            return false;
        }
        logged.retain(|_, at| now - *at < self.interval);
        logged.len() < MAX_CAUSES && logged.insert(cause, now).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_passes_once_in_an_interval_and_causes_are_bounded() {
        let limiter = LogLimiter::default();
        assert_eq!((0..2 * MAX_CAUSES).chain([0]).filter(|cause| limiter.allows(*cause)).count(), MAX_CAUSES);
        assert!(limiter.clear() && !limiter.clear() && limiter.allows(0));
        let eager = LogLimiter::every(Duration::ZERO);
        assert!(eager.allows(()) && eager.allows(()));
    }
}
