//! Decides what a migration does next. Synchronous, and given the time.
//!
//! A migration learns the [`Form`] that API servers write, lets them all adopt it, and rewrites every object. Once no
//! earlier write can still land, it lists until a pass finds nothing left, confirms that the form held throughout,
//! and only then trims a CRD's stored versions.

mod check;
mod form;
mod machine;
mod messages;
mod progress;
mod retry;
mod revisions;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;

pub(crate) use form::Form;
pub(crate) use machine::{Migration, REQUEST_TIMEOUT, Settings};
pub(crate) use messages::{
    Action, ActionResult, Cause, Failure, Fault, Listing, Object, Observation, OldManagers, Outcome, Page, Storage,
    Task, Ticket, Trim,
};
pub(crate) use progress::Progress;
pub(crate) use retry::{BACKOFF, retry_delay};
pub(crate) use tally::Tally;
