//! Dynamic resource allocation: which devices a pod's ResourceClaims get, and on which node. Nothing here does I/O.
//!
//! ```text
//! Pod ──▶ ResourceClaim ──requests──▶ DeviceClass
//!               └──allocation──▶ device ◀── ResourceSlice ──▶ a node, some nodes or all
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
mod demand;
mod inventory;
mod records;
mod search;
mod selector;
mod state;
#[cfg(test)]
mod tests;
mod writes;

pub use demand::{Prepared, Rejection};
pub use records::{DeviceClass, ResourceClaim, ResourceSlice};
pub use search::{DeviceFit, Findings, Progress, Search};
pub use state::{DeviceChange, Devices, NOTHING_TO_DEALLOCATE, PostFilter, Stale, Wake};
pub use writes::{ClaimPatch, ClaimWrite, Deallocation, Overtaken, Receipt, Writes};
