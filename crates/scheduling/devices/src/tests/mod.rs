//! Tests of the crate through its public interface, on objects written as JSON.

mod allocation;
mod bad_input;
pub(crate) mod fixtures;
mod interleavings;
mod reference;
mod reservations;
mod slow_searches;
