//! The largest cluster that Kubernetes supports has 30 pods to a node. This is what it costs to read and to take over.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use testbed::objects::Edit;
use testbed::{ControlPlane, paths};

use super::cluster;
use super::report::Figures;
use super::subject::{Running, Subject};
use super::usage::{self, Stopwatch};

const PODS_PER_NODE: usize = 30;

pub(super) async fn populate(plane: &ControlPlane, nodes: usize) {
    cluster::populate(plane.api(), nodes, &[100; PODS_PER_NODE]).await;
}

async fn place_a_pod(plane: &ControlPlane, running: &Running) -> Result<()> {
    let pod = cluster::pod("", 100, 500).with(json!({"metadata": {"generateName": "newcomer-"}}));
    plane.api().create(&paths::pods("default"), pod).await;
    cluster::until_all_bound(plane.api(), running).await
}

/// One clock runs from a scheduler's start until it binds a pod, and another from its SIGTERM until a standby does.
/// It leaves two more pods behind, and the Lease free.
pub(super) async fn measure(plane: &ControlPlane, subject: &Subject) -> Result<Figures> {
    let start = || subject.start(plane, &["scheduler"], &["--leader-elect=true"]);
    let (stopwatch, leader) = (Stopwatch::start(plane)?, start());
    place_a_pod(plane, &leader).await?;
    let start_up = stopwatch.started.elapsed();
    let figures = stopwatch.stop(&leader).await?;

    let standby = start();
    // It also rests while it waits for the first byte of a list.
    tokio::time::sleep(start_up).await;
    usage::until_resting(&standby).await?;
    let signalled = Instant::now();
    leader.terminate().await;
    place_a_pod(plane, &standby).await?;
    let failover = signalled.elapsed();
    standby.terminate().await;
    Ok(figures.with("failover_seconds", failover.as_secs_f64()))
}
