//! Keeps callers from filling the log.

use std::{sync::Mutex, time::Duration};

use client::lock;
use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    /// Logs a warning, unless it did so a moment ago.
    pub(crate) fn warn(&self, message: std::fmt::Arguments) {
        let mut last = lock(&self.0);
        if last.is_none_or(|last| last.elapsed() >= QUIET) {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}
