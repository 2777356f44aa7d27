use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use model::Pod;
use placement::{Action, ActionResult, Config, Engine, ObjectChange};
use serde_json::{Value, json};

use crate::objects::{self, MILLICORES, Shape, ZONES, added};

/// As many as the scheduler keeps in flight.
const BATCH: usize = 256;

/// The clock covers all that the engine does for a pod: queueing it, choosing, and seeing it bound.
pub(crate) fn run(shape: Shape, nodes: usize, count: usize, uneven: bool) -> Result<Value> {
    let (mut engine, mut random) = (Engine::new(Config::default(), 1), fastrand::Rng::with_seed(1));
    let mut free_millicores = vec![MILLICORES; nodes];
    for (index, free) in free_millicores.iter_mut().enumerate() {
        if uneven {
            let (node, resident) = objects::uneven_node(index, &mut random)?;
            *free = node.allocatable.cpu - resident.requests.real.cpu;
            engine.node_changed(added(node.clone()));
            engine.pod_changed(added(objects::bound(&objects::replica(&resident, count + index), &node.name)));
        } else {
            engine.node_changed(added(objects::node(index)?));
        }
    }
    if shape == Shape::Served {
        engine.service_changed(added(objects::service()?));
    }
    let mut waiting = objects::pods(shape, count)?.into_iter();
    let mut placed = Vec::with_capacity(count);
    let started = Instant::now();
    while waiting.len() > 0 {
        waiting.by_ref().take(BATCH).for_each(|pod| engine.pod_changed(added(pod)));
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
    verify(shape, free_millicores, &placed)?;
    Ok(json!({"pods_per_second": count as f64 / seconds}))
}

fn verify(shape: Shape, mut free_millicores: Vec<i64>, placed: &[Arc<Pod>]) -> Result<()> {
    let (mut is_used, mut zones) = (vec![false; free_millicores.len()], [0usize; ZONES]);
    for pod in placed {
        let index: usize = pod.node_name.as_ref().and_then(|name| name[1..].parse().ok()).context("a strange node")?;
        ensure!(shape != Shape::AntiAffinity || !is_used[index], "two pods share n{index}");
        is_used[index] = true;
        free_millicores[index] -= pod.requests.real.cpu;
        ensure!(free_millicores[index] >= 0, "n{index} is overfull");
        zones[index % ZONES] += 1;
    }
    zones.sort_unstable();
    ensure!(shape != Shape::Spread || zones[ZONES - 1] - zones[0] <= 1, "the zones hold {zones:?}");
    Ok(())
}
