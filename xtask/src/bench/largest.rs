//! The largest cluster that Kubernetes supports has 30 pods to a node. This is what it costs to read and to take over.

use std::time::Instant;

use anyhow::Result;
use testbed::{ControlPlane, paths};

use super::cluster;
use super::report::Figures;
use super::subject::{Running, Subject};

const PODS_PER_NODE: usize = 30;

async fn place(plane: &ControlPlane, running: &Running, name: &str) -> Result<()> {
    plane.api().create(&paths::pods("default"), cluster::pod(name, 100, 500)).await;
    cluster::until_all_bound(plane.api(), running).await
}

/// One clock runs from a scheduler's start until it binds a pod, and another from its SIGTERM until a standby does.
pub(super) async fn measure(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    cluster::populate(plane.api(), nodes, &[100; PODS_PER_NODE]).await;
    let start = || subject.start(plane, &["scheduler"], &["--leader-elect=true"]);

    let (started, leader) = (Instant::now(), start());
    place(plane, &leader, "first").await?;
    let start_up = started.elapsed();
    let figures = cluster::figures(&leader, started).await?;

    let standby = start();
    // It also rests while it waits for the first byte of a list.
    tokio::time::sleep(start_up).await;
    cluster::until_resting(&standby).await?;
    let signalled = Instant::now();
    leader.terminate().await;
    place(plane, &standby, "second").await?;
    Ok(figures.with("failover_seconds", signalled.elapsed().as_secs_f64()))
}
