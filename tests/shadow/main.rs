//! The controllers while they may not write: in shadow beside the real kube-controller-manager, and as standbys.

mod beside_stock;
mod chores;
mod replica;
mod standby;

use testbed::objects::DRIVER;
use testbed::{Attacher, ControlPlane};

const GATES: &str = "StorageVersionMigrator=true,StorageVersionAPI=true";
/// kube-controller-manager knows them by the same names.
const CONTROLLERS: &str = "garbagecollector,attachdetach,ttl,ttl-after-finished,storage-version-migrator-controller,\
                           storage-version-gc";

#[tokio::test]
async fn shadow_and_standby() {
    let plane = ControlPlane::builder()
        .feature_gates(GATES)
        .runtime_config("storagemigration.k8s.io/v1alpha1=true,internal.apiserver.k8s.io/v1alpha1=true")
        .start()
        .await;
    let _attacher = Attacher::start(plane.api(), DRIVER);
    beside_stock::a_shadow_writes_nothing_and_keeps_score(&plane).await;
    standby::a_standby_writes_nothing_and_catches_up_before_it_leads(&plane).await;
}
