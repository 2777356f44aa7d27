//! Leader election on a Lease that client-go's candidates may share. It knows nothing of any controller.
//!
//! ```text
//! a renewal is sent      renew deadline            lease duration
//!        ├─── writes may start ───┼─── margin: they end ───┼─── others may take over
//! ```
//!
//! The leader counts from when it sent its last successful renewal, and the others from when they saw it, which is
//! later. No clock is compared with another machine's. An [`Election`] keeps a [`client::WriteGate`] open for the first
//! span. A write may take longer than the second, so while writes are slow each renewal states a longer duration.

mod candidate;
mod elector;
mod group;
mod lease;
mod timings;

pub use elector::identity;
pub use group::{Election, Membership};
pub use lease::{HOLDER, LeaseName, RUNNING_CONTROLLERS, SEPARATE_CONTROLLERS, own_lease_name};
pub use timings::Timings;
