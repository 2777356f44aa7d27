//! The controllers of volumes and claims.

pub mod binder;
mod details;
pub mod ephemeral;
pub mod expander;
#[cfg(test)]
mod fixtures;
mod gauge;
mod object;
pub mod protection;
pub mod resource_claim;
