//! The controllers of workloads.

pub mod deployment;
mod hash;
pub mod replica_set;
