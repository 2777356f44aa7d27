//! The controllers of nodes, and of the pods that they lose.
//!
//! A watch only raises a suspicion. Whatever harms a node or a pod is first confirmed with the server.

pub mod device_eviction;
pub mod eviction;
#[cfg(test)]
mod fixtures;
pub mod ipam;
pub mod lifecycle;
mod live;
pub mod pod_collector;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
