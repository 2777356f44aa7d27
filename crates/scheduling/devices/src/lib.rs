//! Dynamic resource allocation: which devices a pod's ResourceClaims get, and on which node. Nothing here does I/O.
//!
//! ```text
//! Pod ──▶ ResourceClaim ──requests──▶ DeviceClass
//!               └──allocation──▶ device ◀── ResourceSlice ──▶ a node, some nodes or all
//!                                  ▲
//!                           DeviceTaintRule
//! ```
//!
//! One task owns a [`Devices`] and feeds it every [`DeviceChange`]. For each attempt to place a pod, it calls:
//!
//! 1. [`Devices::prepare`], which is cheap.
//! 2. [`Devices::search`], and has the [`Search`] run elsewhere, since it may take long. It yields [`Findings`].
//! 3. [`Devices::reserve`] for the chosen node, or [`Devices::post_filter`] if there is none.
//! 4. [`Devices::written`] once the [`Writes`] have ended, well or not, or [`Devices::release`] if they never start.

mod allocation;
mod allocator;
mod classes;
mod demand;
mod extended;
mod inventory;
mod progress;
mod records;
mod search;
mod selector;
mod state;
#[cfg(test)]
mod tests;
mod writes;

pub use demand::{Prepared, Rejection};
pub use extended::NewClaim;
pub use progress::{Awaited, Observed};
pub use records::{DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice};
pub use search::{DeviceFit, Findings, Progress, Search};
pub use state::{DeviceChange, Devices, NOTHING_TO_DEALLOCATE, PostFilter, Stale, Usage, Wake};
pub use writes::{BINDING_TIMEOUT, ClaimPatch, ClaimWrite, Deallocation, Overtaken, Receipt, Writes};

/// Whether the pod has claims, or requests a resource that a class could provide.
pub fn may_want_devices(pod: &model::Pod) -> bool {
    !pod.claims.is_empty() || !pod.requests.extended.is_empty()
}
