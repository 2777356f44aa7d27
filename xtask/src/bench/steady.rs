//! Pods that arrive at a steady rate, once the scheduler has read the cluster.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use testbed::{ControlPlane, objects, paths};

use super::backlog::Backlog;
use super::changes::Changes;
use super::report::Figures;
use super::subject::Subject;
use super::{cluster, usage};

const INTERVAL: Duration = Duration::from_millis(10);
const PODS: usize = 2000;

/// The time from sending a pod to seeing it bound on a watch.
pub(super) async fn measure(plane: &ControlPlane, subject: &Subject, nodes: usize) -> Result<Figures> {
    let (api, pods, count) = (plane.api(), paths::pods("default"), PODS.min(nodes * 10));
    cluster::populate(api, nodes, &[100]).await;
    api.create(&pods, cluster::pod("first", 100, 500)).await;
    let running = subject.start(plane, &["scheduler"], &[]);
    cluster::until_all_bound(api, &running).await?;
    usage::until_resting(&running).await?;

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
    let (sent_at, bound_at) = tokio::join!(
        cluster::at_a_steady_rate(count, INTERVAL, create),
        tokio::time::timeout(testbed::PATIENCE * 5, observe)
    );
    let bound_at = bound_at.context("not every pod was bound")??;
    let mut millis: Vec<_> = bound_at.iter().map(|(index, at)| (*at - sent_at[*index]).as_secs_f64() * 1e3).collect();
    millis.sort_by(f64::total_cmp);
    Backlog::Plain.verify(&api.list(paths::ALL_PODS).await, nodes, count + 1)?;
    Ok(Figures::from([("median_ms", millis[count / 2]), ("p99_ms", millis[count * 99 / 100])]))
}
