//! The workload controllers on the real server, and the simulator that their other tests run on.

mod replica_sets;
mod simulator;

use testbed::ControlPlane;

#[tokio::test]
async fn apps() {
    let plane = &ControlPlane::start().await;
    simulator::answers_as_the_real_server_does(plane).await;
    replica_sets::run(plane).await;
}
