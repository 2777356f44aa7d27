//! Leader election on a Lease that client-go's candidates may share. It knows nothing of any controller.
//!
//! ```text
//! a renewal is sent      renew deadline            lease duration
//!        ├─── writes may start ───┼─── margin: they end ───┼─── others may take over
//! ```
//!
//! The leader counts from when it sent its last successful renewal, and the others from when they saw it, which is
//! later. No clock is compared with another machine's. An [`Elector`] keeps a [`client::WriteGate`] open for the first
//! span, and the gate gives each write a timeout that fits in the second.

mod candidate;
mod elector;
mod lease;
mod timings;

pub use elector::{Elector, identity};
pub use lease::LeaseName;
pub use timings::Timings;
