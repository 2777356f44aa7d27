//! Tests of the crate through its public interface, on objects written as JSON.

mod allocation;
mod bad_input;
mod conditions;
mod extended;
pub(crate) mod fixtures;
mod interleavings;
mod reference;
mod reservations;
mod sharing;
mod slow_searches;
mod taints;
