//! Keeps a failure that repeats from filling the log.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

/// Longer than the longest backoff, so a cause that persists is never news again.
const MEMORY: Duration = Duration::from_secs(3600);
/// Owner references can name any number of kinds. Past this many causes at once, further ones go unlogged.
const MAX_CAUSES: usize = 1000;

pub(crate) struct LogLimiter<C>(HashMap<C, Instant>);

impl<C> Default for LogLimiter<C> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<C: Eq + Hash> LogLimiter<C> {
    pub(crate) fn is_new(&mut self, cause: C) -> bool {
        let now = Instant::now();
        if let Some(last) = self.0.get_mut(&cause) {
            return now - std::mem::replace(last, now) > MEMORY;
        }
        self.0.retain(|_, last| now - *last <= MEMORY);
        self.0.len() < MAX_CAUSES && self.0.insert(cause, now).is_none()
    }
}
