//! The largest cluster that Kubernetes supports has 30 pods to a node. This is what it costs to read and to take over.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::objects::{self, Edit, text};
use testbed::{ControlPlane, paths};

use super::cluster;
use super::report::Figures;
use super::subject::{EVERYDAY, Running, Subject};
use super::usage::{self, Stopwatch};

const PODS_PER_NODE: usize = 30;

pub(super) async fn populate(plane: &ControlPlane, nodes: usize) {
    cluster::populate(plane.api(), nodes, &[100; PODS_PER_NODE]).await;
}

/// The pod fills what the residents leave free, so no two may share a node.
async fn place_a_pod(plane: &ControlPlane, running: &Running) -> Result<()> {
    let pod =
        cluster::pod("", 4000 - 100 * PODS_PER_NODE, 500).with(json!({"metadata": {"generateName": "newcomer-"}}));
    plane.api().create(&paths::pods("default"), pod).await;
    cluster::until_all_bound(plane.api(), running).await
}

/// It leaves the cluster as it found it, and the Lease free.
pub(super) async fn measure(plane: &ControlPlane, subject: &Subject) -> Result<Figures> {
    let figures = start_up(plane, subject).await?.with("failover_seconds", failover(plane, subject).await?);
    let newcomers = plane.api().delete(&format!("{}?gracePeriodSeconds=0", paths::pods("default"))).await;
    let hosts: HashSet<_> =
        objects::items(&newcomers["items"]).iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    ensure!(hosts.len() == 3 && !hosts.contains(""), "three pods that each fill a node are on {hosts:?}");
    Ok(figures)
}

/// The clock runs from the start until a pod is bound and an object collected.
async fn start_up(plane: &ControlPlane, subject: &Subject) -> Result<Figures> {
    let (stopwatch, running) = (Stopwatch::start(plane)?, subject.start(plane, &EVERYDAY, &[]));
    place_a_pod(plane, &running).await?;
    cluster::until_collecting(plane.api(), &running).await?;
    stopwatch.stop(&running).await
}

/// The seconds from a scheduler's SIGTERM until its standby has bound a pod.
async fn failover(plane: &ControlPlane, subject: &Subject) -> Result<f64> {
    let start = || subject.start(plane, &["scheduler"], &["--leader-elect=true"]);
    let (started, leader) = (Instant::now(), start());
    place_a_pod(plane, &leader).await?;
    let (start_up, standby) = (started.elapsed(), start());
    // It also rests while it waits for the first byte of a list.
    tokio::time::sleep(start_up).await;
    usage::until_resting(&standby).await?;

    let signalled = Instant::now();
    leader.terminate().await;
    place_a_pod(plane, &standby).await?;
    let seconds = signalled.elapsed().as_secs_f64();
    standby.terminate().await;
    Ok(seconds)
}
