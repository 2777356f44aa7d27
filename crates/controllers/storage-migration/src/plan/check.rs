//! Whether the latest pass over a resource proves that it is migrated.
//!
//! An etcd restore takes rewrites back, and a pass that begins afterwards finds those objects again. So a pass is
//! proof if it found nothing to rewrite and no restore fell between its first page and the result. A restore stops
//! the API servers, which shows as a failed request or as a silence.

use std::time::{Duration, Instant};

use super::{Cause, Fault, retry_delay};

/// Less than it takes to stop the API servers, restore etcd and start them.
const SILENCE: Duration = Duration::from_secs(3);
/// How many passes a healthy server may interrupt. The pauses between them add up to about six minutes.
const MAX_INTERRUPTED: u32 = 30;
/// How many passes are tried, however short `give_up_after` is.
const MIN_INTERRUPTED: u32 = 5;

#[derive(Debug)]
pub(super) struct Check {
    /// When the pass may ask for its first page.
    begins: Instant,
    heard: Instant,
    /// Doubles whenever it is exceeded, so that a server which is merely slow lets a pass through.
    silence: Duration,
    interrupted: bool,
    found_objects: bool,
    /// Passes that found objects to rewrite.
    pub(super) rewriting_passes: u32,
    /// Why requests of this pass failed. `Request` only if a healthy server failed them all.
    cause: Option<Cause>,
    pub(super) last_error: Option<String>,
    /// Passes in which a request failed, and those of them in which the server stayed healthy.
    failed_passes: u32,
    failed_while_healthy: u32,
    /// When the first pass failed since the last one that did not.
    failing_since: Option<Instant>,
}

impl Check {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            begins: now,
            heard: now,
            silence: SILENCE,
            interrupted: false,
            found_objects: false,
            rewriting_passes: 0,
            cause: None,
            last_error: None,
            failed_passes: 0,
            failed_while_healthy: 0,
            failing_since: None,
        }
    }

    /// Ends a pass, and returns when the next may begin or why there is none.
    pub(super) fn begin(&mut self, now: Instant, give_up_after: Option<Duration>) -> Result<Instant, String> {
        self.begins = now;
        if let Some(cause) = self.cause.take() {
            self.failed_passes = self.failed_passes.saturating_add(1);
            self.failed_while_healthy += u32::from(cause == Cause::Request);
            let failing = now.saturating_duration_since(*self.failing_since.get_or_insert(now));
            let is_overdue =
                self.failed_passes >= MIN_INTERRUPTED && give_up_after.is_some_and(|limit| failing >= limit);
            if is_overdue || self.failed_while_healthy >= MAX_INTERRUPTED {
                let (passes, error) = (self.failed_passes, self.last_error.as_deref().unwrap_or_default());
                return Err(format!("failed requests interrupted {passes} checking passes; last error: {error}"));
            }
            self.begins += retry_delay(self.failed_passes);
        } else {
            self.failing_since = None;
        }
        (self.heard, self.interrupted, self.found_objects) = (self.begins, false, false);
        Ok(self.begins)
    }

    pub(super) fn replied(&mut self, fault: Option<&Fault>, now: Instant) {
        if now < self.begins {
            return;
        }
        if let Some(fault) = fault {
            self.cause = self.cause.filter(|cause| *cause != Cause::Request).or(Some(fault.cause));
            self.last_error = Some(fault.message.clone());
        }
        let failed = fault.is_some();
        if self.is_proof() && !failed && now.saturating_duration_since(self.heard) > self.silence {
            self.silence = self.silence.saturating_mul(2);
            self.interrupted = true;
        }
        self.interrupted |= failed;
        self.heard = self.heard.max(now);
    }

    pub(super) fn found_object(&mut self) {
        self.rewriting_passes += u32::from(!self.found_objects);
        self.found_objects = true;
    }

    pub(super) fn is_proof(&self) -> bool {
        !self.interrupted && !self.found_objects
    }
}
