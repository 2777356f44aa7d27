//! The controllers of workloads.

mod pods;
pub mod replica_set;
mod selector_index;
