//! Says why pending pods wait, and what the user could do about it.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use model::{Pod, Text};

use super::Entry;
use crate::json::{items, text};
use crate::output::some_of;
use crate::simulation::Simulation;
use crate::simulation::key::{CLAIMS, Key, VOLUMES};
use crate::what_if::report::ROWS;
use crate::{pod, scheduling};

pub(super) fn add(pending: &mut [Entry], simulation: &mut Simulation<'_>, cordoned: &BTreeSet<Text>) -> Result<()> {
    explain_holds(pending, simulation)?;
    for group in pending.chunk_by_mut(Entry::is_like).take(ROWS) {
        let several = if group.len() > 1 { "one " } else { "" };
        let [Entry { pod: Some(pod), advice, .. }, ..] = group else { continue };
        let mut explanation = simulation.scheduler()?.engine.explain(pod, &scheduling::clock);
        // The question has given those nodes up.
        explanation.nodes.retain(|it| !cordoned.contains(&it.node.name) && !simulation.is_dead(&it.node.name));
        *advice = about_claims(pod, simulation);
        advice.extend(pod::smallest_change(&mut explanation).map(|change| format!("To fit {several}{change}")));
    }
    Ok(())
}

/// The engine reports nothing about a pod that it never attempts. Few things cause that, so one pod speaks for many.
fn explain_holds(pending: &mut [Entry], simulation: &mut Simulation<'_>) -> Result<()> {
    let (engine, mut known) = (&mut simulation.scheduler()?.engine, HashMap::<_, Text>::new());
    for Entry { pod, message, .. } in pending.iter_mut().filter(|entry| entry.message.is_none()) {
        let Some(pod) = pod else { continue };
        let gates = pod.pending.as_ref().map(|pending| pending.gates.clone()).unwrap_or_default();
        let claims = gates.is_empty().then(|| pod.claims.clone());
        let known = known.entry((pod.scheduler_name().clone(), gates, claims)).or_insert_with(|| {
            let refusals = engine.explain(pod, &scheduling::clock).refusals;
            refusals.first().map_or("waiting for its volumes to be bound".into(), |refusal| refusal.message.clone())
        });
        *message = Some(known.clone());
    }
    Ok(())
}

/// The scheduler's message names neither the claim that is unbound, nor where a volume is.
fn about_claims(pod: &Pod, simulation: &Simulation<'_>) -> Vec<String> {
    let about = |name: &str| {
        let key = Key::new(CLAIMS, &pod.meta.namespace, name);
        let claim = simulation.get(&key).unwrap_or_default();
        let Some(volume) = simulation.get(&Key::new(VOLUMES, "", text(&claim["spec"]["volumeName"]))) else {
            let admission = simulation.admission();
            let refusal =
                admission.refused_claims.get(&key).map(|why| format!("The API server would refuse its claim: {why}."));
            return refusal
                .or(admission.claim_events.get(&key).map(|event| format!("Its claim is not bound: {event}.")));
        };
        let labels = items(&volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"]);
        let labels = labels.iter().filter(|it| it["operator"] == "In");
        let labels = some_of(labels.map(|it| format!("{}={}", text(&it["key"]), text(&it["values"][0]))));
        let volume = Key::of_object(VOLUMES, &volume);
        let name = if simulation.index.get(&volume).is_some() {
            format!("volume {}", volume.name)
        } else {
            "new volume".into()
        };
        (!labels.is_empty()).then(|| format!("Its {name} needs a node with {labels}."))
    };
    let claims = pod.volumes.iter().filter_map(|volume| about(&volume.claim_name(&pod.meta.name)?));
    claims.chain(simulation.disk_in_use(pod, None).map(|why| format!("Its {why}."))).collect()
}
