//! Rewrites stored objects in the form that API servers write now, and tidies StorageVersions.
//!
//! ```text
//! migrator (StorageVersionMigrations) ─┐
//!                                      ├─▶ engine (requests) ◀─▶ plan (decisions, no I/O)
//! command  (`sternpost migrate`) ──────┘
//! ```
//!
//! Both ask `servers` before and after, which reads the API servers' metrics to see what key they write with.
//!
//! [`version_gc`] stands apart. It removes departed API servers from the StorageVersions that a migration waits on.

pub mod command;
mod engine;
pub mod migrator;
mod plan;
mod servers;
pub mod version_gc;

use resource_names as names;
