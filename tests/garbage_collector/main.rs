//! The garbage collector against a real API server.

mod broken;
mod kinds;
mod policies;
mod races;
mod rig;
mod stalls;

use rig::Rig;
use testbed::ControlPlane;

#[tokio::test]
async fn collects_in_a_healthy_cluster() {
    let rig = Rig::start(ControlPlane::start().await).await;
    let collector = rig.run_collector(&[]).await;
    tokio::join!(
        policies::background_spares_a_shared_dependent(&rig),
        policies::foreground_waits_for_blocking_dependents(&rig),
        policies::orphan_leaves_other_references_as_they_were(&rig),
        policies::cycles_go_only_when_deleted(&rig),
        policies::a_chain_is_no_cycle(&rig),
        stalls::hung_writes_hold_up_no_other_namespace(&rig),
        policies::references_do_not_cross_namespaces(&rig),
        policies::a_real_deployment_goes_with_its_pods(&rig),
        races::an_adopted_dependent_survives_a_delete_in_flight(&rig),
        races::a_recreated_dependent_survives_a_delete_in_flight(&rig),
        races::a_stale_patch_does_not_land(&rig),
        races::a_failed_read_is_not_absence(&rig),
    );
    // These disturb watches or the process, so they take turns.
    races::an_unseen_dependent_is_orphaned(&rig).await;
    races::an_unseen_dependent_holds_a_foreground_deletion(&rig).await;
    races::a_delete_that_only_a_relist_shows_is_followed(&rig).await;
    kinds::watches_follow_a_crd(&rig).await;
    kinds::a_reference_of_the_wrong_kind_dangles(&rig, &collector).await;
    kinds::the_graph_can_be_built_without_the_collector(&rig).await;
    policies::each_policy_holds_beside_the_stock_collector(&rig).await;
    collector.assert_running();
}

#[tokio::test]
async fn collects_beside_apis_that_fail() {
    let rig = Rig::start(ControlPlane::start().await).await;
    let faults = broken::Faults::set_up(&rig).await;
    let collector = rig.run_collector(&["--gc-orphan-wait=2s"]).await;
    broken::other_resources_are_collected(&rig).await;
    broken::orphaning_is_recorded_first(&rig, &faults).await;
    broken::a_foreground_deletion_outlasts_them(&rig, &collector).await;
    broken::doubt_deletes_nothing_and_is_logged_once(&rig, &collector).await;
    broken::recorded_orphans_survive_a_restart(&rig, &faults, &collector).await;
    kinds::orphans_of_a_kind_that_discovery_omits_survive(&rig, &collector).await;
    collector.assert_running();
}
