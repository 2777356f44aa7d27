use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use model::Node;
use placement::{Action, Config, Engine, ObjectChange};
use serde_json::{Value, json};

use crate::objects::{self, MILLICORES, added};

const NODES: usize = 5000;

/// Returns how many pods were attempted, and how many of them placed.
fn drain(engine: &mut Engine) -> (usize, usize) {
    while engine.schedule_next() {}
    engine.take_notes().for_each(drop);
    let binds: Vec<_> = engine.take_actions().map(|action| matches!(action, Action::Bind { .. })).collect();
    (binds.len(), binds.into_iter().filter(|bind| *bind).count())
}

/// Every node is nearly full, and the parked pods each need most of one.
pub(crate) fn run(pods: usize, classes: usize) -> Result<Value> {
    let mut engine = Engine::new(Config::default(), 1);
    let (large, small) =
        (objects::template(MILLICORES - 500, 1024, json!({}))?, objects::template(10, 1024, json!({}))?);
    let nodes = (0..NODES).map(objects::node).collect::<Result<Vec<_>>>()?;
    nodes.iter().for_each(|node| engine.node_changed(added(node.clone())));
    let on =
        |template, index: usize, node: &Node| objects::bound(&objects::replica(template, pods + index), &node.name);
    let hogs: Vec<_> = nodes.iter().enumerate().map(|(index, node)| on(&large, index, node)).collect();
    hogs.iter().for_each(|hog| engine.pod_changed(added(hog.clone())));
    let templates =
        (0..classes).map(|class| objects::template(3000, 1024 + class, json!({}))).collect::<Result<Vec<_>>>()?;
    for (index, template) in templates.iter().cycle().take(pods).enumerate() {
        engine.pod_changed(added(objects::replica(template, index)));
    }
    ensure!(drain(&mut engine) == (pods, 0), "not every pod was parked");

    let changes = nodes.iter().enumerate().map(|(index, node)| {
        let labels = node.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([("rack", "7")]);
        (
            node.clone(),
            Arc::new(Node { labels: labels.collect(), ..Node::clone(node) }),
            on(&small, NODES + index, node),
        )
    });
    let (changes, started) = (changes.collect::<Vec<_>>(), Instant::now());
    for (node, relabelled, visitor) in changes {
        engine.node_changed(ObjectChange { old: Some(node), new: Some(relabelled) });
        engine.pod_changed(added(visitor.clone()));
        engine.pod_changed(ObjectChange { old: Some(visitor), new: None });
        ensure!(drain(&mut engine) == (0, 0), "an event that cannot help woke a pod");
    }
    let unhelpful = started.elapsed().as_secs_f64() / (3 * NODES) as f64;

    let started = Instant::now();
    engine.pod_changed(ObjectChange { old: Some(hogs[0].clone()), new: None });
    let (attempts, placed) = drain(&mut engine);
    let helpful = started.elapsed().as_secs_f64();
    ensure!(placed == 1, "{placed} pods took the one freed node");
    Ok(
        json!({"unhelpful_event_us": unhelpful * 1e6, "helpful_event_us": helpful * 1e6, "helpful_event_attempts": attempts}),
    )
}
