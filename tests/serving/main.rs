//! The HTTPS endpoints of the binary, with a real API server behind them.

mod access;
mod certificates;
mod flags;
mod liveness;
mod pages;
mod rig;

use testbed::ControlPlane;

#[tokio::test]
async fn with_a_control_plane() {
    let cluster = rig::Cluster::start().await;
    let plane: &ControlPlane = &cluster.plane;
    tokio::join!(
        access::callers_get_the_answers_that_kube_scheduler_gives(&cluster),
        access::reviews_are_cached_and_a_failed_one_denies(&cluster),
        certificates::renewed_files_take_effect(plane),
        flags::an_unreadable_config_map_is_fatal_only_on_request(plane),
        pages::a_standby_and_a_shadow_serve_too(&cluster),
    );
    // Alone, since these change what the others rely on.
    certificates::the_clusters_client_ca_is_followed(plane).await;
    pages::kubeadms_command_line_serves_every_page(&cluster).await;
    liveness::only_a_stalled_controller_fails_livez(plane).await;
}
