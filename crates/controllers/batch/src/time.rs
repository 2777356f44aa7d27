//! The API's times, which are whole seconds since the Unix epoch.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// Zero if `second` has come.
pub(crate) fn until(second: i64, now: Timestamp) -> Duration {
    SignedDuration::from_secs(second).saturating_sub(now.as_duration()).try_into().unwrap_or_default()
}
