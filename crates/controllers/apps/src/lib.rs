//! The controllers of workloads.

pub mod daemon_set;
pub mod deployment;
mod hash;
mod history;
pub mod replica_set;
pub mod stateful_set;

pub use history::equivalence::templates_mean_the_same;
