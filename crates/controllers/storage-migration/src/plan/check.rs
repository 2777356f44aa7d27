//! Whether the latest pass over a resource proves that it is migrated.
//!
//! An etcd restore takes rewrites back, and a pass that begins afterwards finds those objects again. So a pass is
//! proof if it found nothing to rewrite and no restore fell between its first page and the verdict. A restore stops
//! the API servers, which shows as a failed request or as a silence.

use std::time::{Duration, Instant};

/// Less than it takes to stop the API servers, restore etcd and start them.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Check {
    heard: Instant,
    /// Doubles whenever it is exceeded, so that a server which is merely slow lets a pass through.
    silence: Duration,
    interrupted: bool,
    found_objects: bool,
    /// Passes that found objects to rewrite.
    pub(super) rewriting_passes: u32,
}

impl Check {
    pub(super) fn new(now: Instant) -> Self {
        Self { heard: now, silence: SILENCE, interrupted: false, found_objects: false, rewriting_passes: 0 }
    }

    pub(super) fn begin(&mut self, at: Instant) {
        (self.heard, self.interrupted, self.found_objects) = (at, false, false);
    }

    pub(super) fn replied(&mut self, failed: bool, now: Instant) {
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
