//! What other writers do to the cluster, held against what a controller would do.
//!
//! Under `--shadow` the other writer is the real controller, and each of ours keeps a [`Comparison`]. A leader expects
//! no other writer, and tells its [`ForeignWrites`] when it sees one.

mod comparison;
mod foreign;
mod score;
#[cfg(test)]
mod tests;

pub use comparison::{Comparison, IntendedWrite, Observation, PATIENCE};
pub use foreign::ForeignWrites;
pub use score::{Outcome, log_summary};
