//! The controllers of namespaces, quotas, roles and policies.
