//! The controllers of workloads.

pub mod replica_set;
