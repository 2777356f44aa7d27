//! Attaches volumes to the nodes whose pods need them, and detaches them when that is safe.
//! Upstream's is `pkg/controller/volume/attachdetach`.
//!
//! ```text
//! pods, claims, volumes, drivers ──▶ desired state ──▶ planner ──keys──▶ sync of a volume on a node: its VolumeAttachment
//! nodes, attachments ────────────────────────────────▶    ▲             sync of a node: its `volumesAttached`
//!                                                         └─────────────────┘ decisions, and what came of them
//! ```
//!
//! Keys interact, since a volume waits for other nodes and a node lists many volumes. So every decision is the
//! planner's, which does no I/O and is told the time.

mod controller;
mod desired_state;
mod events;
mod identity;
mod inspect;
mod key;
mod metrics;
mod options;
mod planner;
mod resolve;
mod state;
mod sync;
#[cfg(test)]
mod tests;
mod volume;

pub use self::controller::start;
pub use self::metrics::register_metrics;
pub use inspect::{Handling, Inspection, NextStep, NodeReport, inspect};
pub use options::Options;
pub use state::Object;
