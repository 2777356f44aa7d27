//! The scheduling engine. It is synchronous, is told the time, and returns what to do as plain data.
//!
//! ```text
//! changes ──▶ World ──events──▶ Queue ──pod──▶ Attempt ──▶ place, fail, preempt or ask ──▶ actions
//!               ▲                 ▲                                                          │
//!               └─────────────────┴──────────────────── replies ◀────────────────────────────┘
//! ```
//!
//! An attempt always decides on the state of that moment. One that needs an answer from outside (an extender, a device
//! search) ends, and is made again from the top with the answer in hand.

mod attempt;
mod budgets;
mod cluster;
mod config;
mod engine;
mod explain;
mod failed_evictions;
mod hints;
mod nominations;
mod notes;
mod plugins;
mod protocol;
mod queue;
mod rejection;
mod selector_index;
mod sieve;
mod workloads;
mod world;

pub use config::{Config, DefaultSpread, Extender, FitArgs, Plugin, Profile, ScoringStrategy};
pub use engine::Engine;
pub use explain::{Cause, Explanation, Finding, NodeReport, Rating};
pub use notes::{AttemptResult, Note, Stage, Trigger};
pub use protocol::{
    Action, ActionResult, Candidate, EvictionFailure, ExtenderVerdict, ObjectChange, Report, Status, Ticket, WriteGroup,
};
