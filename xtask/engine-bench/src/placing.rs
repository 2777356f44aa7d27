use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use model::Pod;
use placement::{Action, ActionResult, ObjectChange};
use serde_json::{Value, json};

use crate::objects::{self, MILLICORES, Shape, ZONES};

/// As many as the scheduler keeps in flight.
const BATCH: usize = 256;

/// The clock covers all that the engine does for a pod: queueing it, choosing, and seeing it bound.
pub(crate) fn run(shape: Shape, nodes: usize, count: usize) -> Result<Value> {
    let mut engine = objects::engine_with_nodes(nodes)?;
    let mut waiting = objects::pods(shape, count)?.into_iter();
    let mut placed = Vec::with_capacity(count);
    let started = Instant::now();
    while waiting.len() > 0 {
        waiting.by_ref().take(BATCH).for_each(|pod| engine.pod_changed(ObjectChange { old: None, new: Some(pod) }));
        while engine.schedule_next() {}
        engine.take_notes().for_each(drop);
        for action in engine.take_actions().collect::<Vec<_>>() {
            let Action::Bind { ticket, pod, node, .. } = action else { bail!("a pod was not placed: {action:?}") };
            let bound = objects::bound(&pod, &node);
            engine.reply(ticket, ActionResult::Written(Ok(())));
            engine.pod_changed(ObjectChange { old: Some(pod), new: Some(bound.clone()) });
            placed.push(bound);
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(placed.len() == count, "{} of {count} pods were placed", placed.len());
    verify(shape, nodes, &placed)?;
    Ok(json!({"pods_per_second": count as f64 / seconds}))
}

fn verify(shape: Shape, nodes: usize, placed: &[Arc<Pod>]) -> Result<()> {
    let (mut millicores, mut zones) = (vec![0; nodes], [0usize; ZONES]);
    for pod in placed {
        let index: usize = pod.node_name.as_ref().and_then(|name| name[1..].parse().ok()).context("a strange node")?;
        ensure!(shape != Shape::AntiAffinity || millicores[index] == 0, "two pods share n{index}");
        millicores[index] += pod.requests.real.cpu;
        ensure!(millicores[index] <= MILLICORES, "n{index} is overfull");
        zones[index % ZONES] += 1;
    }
    zones.sort_unstable();
    ensure!(shape != Shape::Spread || zones[ZONES - 1] - zones[0] <= 1, "the zones hold {zones:?}");
    Ok(())
}
