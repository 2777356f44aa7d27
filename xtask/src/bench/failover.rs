//! The seconds from a scheduler's SIGTERM until its standby has bound a pod.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::objects::{self, Edit, text};
use testbed::{ControlPlane, paths};

use super::report::Figures;
use super::subject::{Running, Subject};
use super::{cluster, usage};

/// It leaves the cluster as it found it.
pub(super) async fn measure(plane: &ControlPlane, subject: &Subject) -> Result<Figures> {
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
    standby.remove(plane).await;

    let newcomers = plane.api().delete(&format!("{}?gracePeriodSeconds=0", paths::pods("default"))).await;
    let hosts: HashSet<_> =
        objects::items(&newcomers["items"]).iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
    ensure!(hosts.len() == 2 && !hosts.contains(""), "two pods that each fill a node are on {hosts:?}");
    Ok(Figures::from([("failover_seconds", seconds)]))
}

/// The pod takes most of a node, so no two may share one.
async fn place_a_pod(plane: &ControlPlane, running: &Running) -> Result<()> {
    let pod = cluster::pod("", 3000, 500).with(json!({"metadata": {"generateName": "newcomer-"}}));
    plane.api().create(&paths::pods("default"), pod).await;
    cluster::until_all_bound(plane.api(), running).await
}
