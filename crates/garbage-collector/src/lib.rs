//! The garbage collector: deletes objects whose owners are gone, and completes foreground and orphan deletions.
//!
//! ```text
//! watches ──▶ Graph ──UIDs──▶ Task ──Request──▶ API server
//!                              │  ◀───Reply────
//!                              ▼
//!                           Verdict
//! ```
//!
//! [`Graph`] and [`Verdict`] stand alone. [`Collector`] joins them and does no I/O.

mod catalog;
mod collector;
#[cfg(test)]
mod fixtures;
mod graph;
mod ledger;
mod request;
mod verdict;

pub use catalog::{Catalog, Coordinates, ResourceType, Target, Unresolvable};
pub use collector::{Collector, Effects, Notice, Round, Step, Task};
pub use graph::{Graph, Object, Phase, Vertex};
pub use ledger::{Ledger, Scope, Unrecordable};
pub use request::{Edit, Live, Preconditions, Propagation, Reply, Request, Verb};
pub use verdict::{Dependents, Standing, Verdict};
