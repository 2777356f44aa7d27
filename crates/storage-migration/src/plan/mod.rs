//! Decides what a migration does next. Synchronous, and given the time.
//!
//! A migration learns the [`Form`] that API servers write, lets them all adopt it, rewrites every object, confirms
//! that the form held throughout, and only then trims a CRD's stored versions.

mod form;
mod machine;
mod messages;
mod progress;
mod revisions;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;

pub(crate) use form::Form;
pub(crate) use machine::{Migration, Settings};
pub(crate) use messages::{
    Action, Failure, Fault, Listing, Object, Observation, Outcome, Page, Reply, Storage, Task, Ticket, Trim,
};
pub(crate) use progress::Progress;
pub(crate) use tally::Tally;

use std::time::Duration;

/// The pause before a request is repeated after `failures` failures in a row.
pub(crate) fn retry_delay(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.min(8)).min(Duration::from_secs(15))
}
