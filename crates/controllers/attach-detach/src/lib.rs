//! Attaches volumes to the nodes whose pods need them, and detaches them when that is safe.
//!
//! ```text
//! watches ──▶ demand (pods, claims, volumes, drivers) ──wants──▶ planner ──requests──▶ executor
//!    └────────────────── nodes, attachments ───────────────────▶    ▲────── replies ──────┘
//! ```
//!
//! `demand` and `planner` make up `state`, which does no I/O and never reads a clock. `controller` is the one task
//! that owns it, and `guard` stops that task if kube-controller-manager turns out to be attaching too.

mod controller;
mod demand;
mod dispatch;
mod executor;
mod guard;
mod identity;
mod inspect;
mod meters;
mod options;
mod planner;
mod protocol;
mod resolve;
mod shadowing;
#[cfg(test)]
mod simulation;
mod state;
mod stop_mark;
#[cfg(test)]
mod tests;
mod view;
mod watches;

pub use controller::start;
pub use inspect::{Handling, Inspection, Outlook, Presence, inspect};
pub use options::Options;
pub use state::Object;

const CONTROLLER: &str = "attach-detach";
