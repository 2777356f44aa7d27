//! Storage version migration against a real API server. What is stored is read from etcd itself.

mod command;
mod controller;
mod kinds;
mod two_servers;
mod version_gc;

use testbed::ControlPlane;

const STERNPOST: &str = env!("CARGO_BIN_EXE_sternpost");

#[tokio::test]
async fn with_the_alpha_apis() {
    let plane = ControlPlane::builder()
        .feature_gates("StorageVersionMigrator=true,StorageVersionAPI=true")
        .runtime_config("storagemigration.k8s.io/v1alpha1=true,internal.apiserver.k8s.io/v1alpha1=true")
        // Later pages then come from etcd on every release, so that compaction expires their tokens.
        .flag("--watch-cache=false")
        .start()
        .await;
    controller::scenarios(&plane).await;
}

#[tokio::test]
async fn without_the_alpha_apis() {
    let plane = ControlPlane::start().await;
    tokio::join!(command::scenarios(&plane), controller::starts_when_an_api_appears(&plane));
    command::what_a_restore_takes_back_is_redone(&plane).await;
}
