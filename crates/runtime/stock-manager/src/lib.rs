//! Recognises a kube-controller-manager that runs a given controller. It only reads, and knows no controller itself.
//!
//! | Evidence | Tells |
//! |---|---|
//! | [`ManagerPods`]: the command line of its pod | Before any write, where the pod is visible |
//! | [`leader_since`]: the process that made an earlier write still holds the stock Lease | Before any write |
//! | [`StockEvents`]: its field manager on a new event, which the namespace's editors can forge | Once it acts, even if its write changed nothing |
//! | [`manages_field`]: its field manager on an object | Once it changes that field |

mod command_line;
mod events;
mod field_managers;
mod lease;
mod pods;

pub use command_line::arguments;
pub use events::StockEvents;
pub use field_managers::manages_field;
pub use lease::{has_leader, leader_since};
pub use pods::{ManagerPods, PodsSay};

/// The name of the program, and so of its field manager, its container and its Lease.
const MANAGER: &str = "kube-controller-manager";
const NAMESPACE: &str = "kube-system";
/// Ends a sternpost's identity. One that holds the manager's Lease gives way to `sternpost-*` Leases, so it is no twin.
pub const STERNPOST_SUFFIX: &str = "_sternpost";

/// One of kube-controller-manager's controllers.
#[derive(Clone, Copy, Debug)]
pub struct StockController {
    /// Every name that `--controllers` takes for it.
    pub names: &'static [&'static str],
    /// Whether `*` includes it.
    pub on_by_default: bool,
    /// The `source.component` of its events.
    pub event_source: &'static str,
}
