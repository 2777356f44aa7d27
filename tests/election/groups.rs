//! Replicas that run different parts of what shares a Lease.

use testbed::{ControlPlane, Proxy, When, paths, until};

use super::rig::{EAGER, Scene, holder};

scenarios! {
    replicas_that_share_a_profile_take_turns,
    a_split_group_leaves_no_controller_idle,
}

async fn replicas_that_share_a_profile_take_turns(plane: &ControlPlane) {
    let scene = Scene::new(plane, "profiles").await;
    let replica = async |names| scene.replica_with_profiles(Proxy::start(plane).await, EAGER, &[], names);
    let first = replica(&["profiles", "other"]).await;
    scene.place("by-first").await;
    let reordered = replica(&["other", "profiles"]).await.standing_by().await;
    let extended = replica(&["another", "profiles"]).await.standing_by().await;
    scene.place("by-first-again").await;
    assert_eq!([&first, &reordered, &extended].map(|replica| replica.bindings()), [2, 0, 0]);

    assert_eq!(first.process.terminate().await.code(), Some(0));
    scene.place("by-a-successor").await;
    assert_eq!(reordered.bindings() + extended.bindings(), 1);
}

async fn a_split_group_leaves_no_controller_idle(plane: &ControlPlane) {
    let (api, scene) = (plane.api(), Scene::new(plane, "halves").await);
    let replica = async |flag| scene.replica(Proxy::start(plane).await, EAGER, &[flag]);
    let holder_of = async |name| holder(&api.until_exists(&paths::lease(scene.name, name)).await).to_owned();
    let migrator = replica("--controllers=svm").await;
    let first = holder_of("sternpost-storage-migration").await;

    let own = "sternpost-storageversion-garbage-collector-controller";
    let _collector = replica("--controllers=storage-version-gc").await;
    let second = holder_of(own).await;
    assert_ne!(first, second);

    // A replica that runs both leaves the separate one to its holder.
    let both = replica("--controllers=svm,storage-version-gc").await;
    both.proxy.until_watching(&When::watch("*/leases").query(own)).await;
    assert_eq!(migrator.process.terminate().await.code(), Some(0));
    until("it takes a Lease of the group", async || {
        both.process.log().lines().any(|line| line.contains("leading") && line.contains("migrat"))
    })
    .await;
    assert_eq!(holder_of(own).await, second);
}
