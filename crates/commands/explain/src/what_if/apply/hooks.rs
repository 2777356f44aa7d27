//! Helm runs its hooks one at a time, before or after the rest, and waits for each to finish.

use anyhow::Result;
use serde_json::json;

use super::{Stage, stage};
use crate::json::{merge, text};
use crate::simulation::key::{JOBS, Key, PODS};
use crate::simulation::{REST, Simulation};
use crate::what_if::manifests::Manifest;

/// The groups in which the manifests are applied. There is at least one, and the first has all that pods refer to.
pub(crate) fn in_turn(manifests: &[Manifest]) -> Vec<Vec<&Manifest>> {
    let (mut hooks, rest): (Vec<_>, Vec<_>) = manifests.iter().partition(|it| is_hook(it));
    hooks.sort_by_key(|&hook| (annotation(hook, "helm.sh/hook-weight").parse().unwrap_or(0_i64), &hook.key.name));
    let (before, after): (Vec<_>, Vec<_>) = hooks.into_iter().partition(|hook| {
        ["pre-install", "pre-upgrade"].iter().any(|event| annotation(hook, "helm.sh/hook").contains(event))
    });
    let (needed, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|it| stage(it) == Stage::Prerequisites);
    let alone = |hook| vec![hook];
    let mut turns: Vec<_> = before.into_iter().map(alone).chain([rest]).chain(after.into_iter().map(alone)).collect();
    turns[0].extend(needed);
    turns
}

/// Lets the hooks among these succeed, which frees their room, quota and devices. Their pods still count as placed.
pub(crate) async fn finish_hooks(simulation: &mut Simulation<'_>, manifests: &[&Manifest]) -> Result<()> {
    let titles: Vec<_> = manifests.iter().filter(|it| is_hook(it)).map(|hook| hook.key.title()).collect();
    loop {
        let pods = simulation.scheduler()?.new_pods.values().filter(|new| titles.contains(&new.provenance.workload));
        let running = pods.filter(|new| new.node.is_some() && !new.pod.finished);
        let running = Vec::from_iter(running.map(|new| new.pod.clone()));
        if running.is_empty() {
            return Ok(());
        }
        for pod in running {
            let key = Key::of(PODS, &pod.meta);
            simulation.scheduler()?.show(&pod, false);
            let object = simulation.get(&key).unwrap_or_default();
            simulation.admission().release(PODS, &object);
            simulation.admission().tracker.finished.insert(pod.meta.uid.clone());
            simulation.edit(&key, |pod| merge(pod, json!({"status": {"phase": "Succeeded", "conditions": null}})));
        }
        simulation.settle(REST).await?;
    }
}

/// Helm waits for no other kind.
pub(super) fn is_hook(manifest: &Manifest) -> bool {
    matches!(&*manifest.key.resource, JOBS | PODS) && !annotation(manifest, "helm.sh/hook").is_empty()
}

fn annotation<'a>(manifest: &'a Manifest, name: &str) -> &'a str {
    text(&manifest.object["metadata"]["annotations"][name])
}
