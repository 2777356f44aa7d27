//! The binary's flags and lifecycle, and the client and informer beneath every controller.
//!
//! Each test here starts one control plane, which its scenarios share.

mod connections;
mod credentials;
mod events;
mod flags;
mod lifecycle;
mod requests;
mod restore;
mod support;
mod watches;

use testbed::ControlPlane;

#[tokio::test]
async fn client_and_informer() {
    let plane = &ControlPlane::start().await;
    tokio::join!(requests::run(plane), credentials::run(plane), connections::run(plane), events::run(plane));
    watches::run(plane).await;
}

#[tokio::test]
async fn binary() {
    let plane = &ControlPlane::start().await;
    lifecycle::run(plane).await;
    restore::run(plane).await;
}
