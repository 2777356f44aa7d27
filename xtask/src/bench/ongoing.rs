//! Work that arrives at a steady rate, measured once the subject has read the cluster.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use serde_json::json;
use testbed::objects::{self, Edit};
use testbed::{ControlPlane, paths};

use super::backlog::Backlog;
use super::changes::Changes;
use super::cluster::{self, RESIDENTS};
use super::report::Figures;
use super::subject::{EVERYDAY, Running, Subject};
use super::usage;

const INTERVAL: Duration = Duration::from_millis(10);
/// Each request in flight takes a connection, and a server that lags would drown in handshakes.
const MAX_IN_FLIGHT: usize = 16;
const STEADY_PODS: usize = 2000;
const ROUNDS: usize = 10;

/// Starts `work` on a fixed schedule. Returns when each was due, so that a late start counts as latency.
async fn at_a_steady_rate(count: usize, work: impl AsyncFn(usize)) -> Vec<Instant> {
    let (started, work) = (Instant::now(), &work);
    let tick = |index: usize| async move {
        let due = started + INTERVAL * index as u32;
        tokio::time::sleep_until(due.into()).await;
        work(index).await;
        due
    };
    futures::stream::iter(0..count).map(tick).buffered(MAX_IN_FLIGHT).collect().await
}

async fn warmed_up(plane: &ControlPlane, subject: &Subject, nodes: usize, controllers: &[&str]) -> Result<Running> {
    cluster::populate(plane.api(), nodes, &[100]).await;
    plane.api().create(&paths::pods("default"), cluster::pod("first", 100, 500)).await;
    let running = subject.start(plane, controllers, &[]);
    cluster::until_all_bound(plane.api(), &running).await?;
    usage::until_resting(&running).await?;
    Ok(running)
}

/// The time from sending a pod to seeing it bound on a watch.
pub(super) async fn steady(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    let (api, pods, count) = (plane.api(), paths::pods("default"), STEADY_PODS.min(nodes * 10));
    let _running = warmed_up(plane, subject, nodes, &["scheduler"]).await?;
    let mut watch = Changes::from_now(api, &pods, "spec.nodeName!%3D").await?;
    let create = async |index: usize| drop(api.create(&pods, cluster::pod(&index.to_string(), 100, 500)).await);
    let observe = async {
        let mut bound_at = HashMap::new();
        while bound_at.len() < count {
            let event = watch.next().await?;
            if let Ok(index) = objects::name(&event["object"]).parse::<usize>() {
                bound_at.entry(index).or_insert_with(Instant::now);
            }
        }
        anyhow::Ok(bound_at)
    };
    let (sent_at, bound_at) =
        tokio::join!(at_a_steady_rate(count, create), tokio::time::timeout(testbed::PATIENCE * 5, observe));
    let bound_at = bound_at.context("not every pod was bound")??;
    let mut millis: Vec<_> = bound_at.iter().map(|(index, at)| (*at - sent_at[*index]).as_secs_f64() * 1e3).collect();
    millis.sort_by(f64::total_cmp);
    Backlog::Plain.verify(&api.list(paths::ALL_PODS).await, nodes, count + 1)?;
    Ok(Figures::from([("median_ms", millis[count / 2]), ("p99_ms", millis[count * 99 / 100])]))
}

/// Every node and its pod report once, a hundred of each a second, and nothing needs doing.
pub(super) async fn idle(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    let api = plane.api();
    let running = warmed_up(plane, subject, nodes, &EVERYDAY).await?;
    let before = usage::cpu_seconds(&running.0)?;
    at_a_steady_rate(nodes, async |tick| {
        let status = json!({"conditions": [{"type": "Ready", "status": "True", "message": format!("report {tick}")}]});
        let (node, pod) = (paths::node(&cluster::node_name(tick)), paths::pod(RESIDENTS, &format!("r0-{tick}")));
        tokio::join!(api.patch_status(&node, &status), api.patch_status(&pod, &status));
    })
    .await;
    // By the schedule and not the clock, so that a server that falls behind flatters nobody.
    let millicores = (usage::cpu_seconds(&running.0)? - before) / (INTERVAL * nodes as u32).as_secs_f64() * 1e3;
    Ok(Figures::from([("millicores", millicores), ("peak_mib", usage::peak_mib(&running.0)?)]))
}

/// Resident memory after each round of creating, placing and deleting pods whose labels were never seen before.
pub(super) async fn churn(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    let (api, pods) = (plane.api(), paths::pods("default"));
    let (running, mut figures) = (warmed_up(plane, subject, nodes, &EVERYDAY).await?, Figures::from([]));
    for round in 1..=ROUNDS {
        let fresh = |index| format!("round-{round}-{index}");
        let pod = |name: String| objects::pod(&name).label("fresh", &name).label(&name, "fresh");
        api.create_all(&pods, (0..2 * nodes).map(fresh).map(pod)).await;
        cluster::until_all_bound(api, &running).await?;
        // The server gives one request a minute.
        while !api.list(&format!("{pods}?limit=1")).await.is_empty() {
            api.delete(&format!("{pods}?gracePeriodSeconds=0&limit=1000")).await;
        }
        usage::until_resting(&running).await?;
        figures = figures.with(&format!("mib_after_round_{round:02}"), usage::resident_mib(&running.0)?);
    }
    Ok(figures)
}
