//! The controllers of namespaces, quotas, roles and policies.

pub mod aggregation;
#[cfg(test)]
mod fixtures;
mod namespace;
mod policy;
mod quota;

pub use namespace::NamespaceOptions;
pub use policy::PolicyOptions;
pub use quota::{QuotaAccount, QuotaOptions};
