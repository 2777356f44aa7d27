//! The controllers of namespaces, quotas, roles and policies.

pub mod aggregation;
#[cfg(test)]
mod fixtures;
mod namespace;
mod quota;
mod wire;

pub use namespace::NamespaceOptions;
pub use quota::QuotaOptions;
