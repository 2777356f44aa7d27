//! Replicas of the binary, their Leases, and the identities that they act under.
//!
//! Timings are either far longer than the test, so that nothing can happen by expiry, or are waited out.

mod accounts;
mod groups;
mod handover;
mod losing;
mod rig;

use testbed::{ControlPlane, objects, paths};

#[tokio::test]
async fn election() {
    let plane = &ControlPlane::start().await;
    plane.api().create(paths::NODES, objects::node("a")).await;
    tokio::join!(handover::run(plane), groups::run(plane), losing::run(plane), accounts::run(plane));
}
