//! Nothing is promised twice, and no parked pod fits. This knows only the rules that the workload's pods use.

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use testbed::objects::{condition, is_deleting, items, name, text, uid};

use super::{Step, leases};
use crate::chaos::world::*;

pub(super) fn step(step: &Step) -> Result<()> {
    let (Some(old), Some(new)) = (step.old, step.new) else { return Ok(()) };
    let rivals = || step.before.all(step.resource).filter(|other| step.is_timely(other) && uid(other) != uid(new));
    if step.is_late {
        return Ok(());
    }
    match step.resource {
        PODS if node_of(old) != node_of(new) => {
            let Some(node) = step.before.get(NODES, node_of(new)) else { bail!("its node does not exist") };
            // Of all a node's labels and taints, only this one never changes under a decision in flight.
            let zone = &new["spec"]["nodeSelector"][ZONE];
            ensure!(zone.is_null() || *zone == node["metadata"]["labels"][ZONE], "it is bound outside its zone");
            has_room(step.before, new, node, &Vec::from_iter(rivals()))?;
            has_its_claims(step.before, new, node)?;
        }
        DEVICE_CLAIMS if device(old) != device(new) && device(new).is_some() => {
            if let Some(rival) = rivals().find(|rival| device(rival) == device(new)) {
                bail!("its device is also allocated to {}", name(rival));
            }
        }
        VOLUMES if claimant(old) != claimant(new) && claimant(new).is_some() => {
            ensure!(claimant(old).is_none(), "it was taken from one claim for another");
            if let Some(rival) = rivals().find(|rival| claimant(rival) == claimant(new)) {
                bail!("its claim was already given {}", name(rival));
            }
        }
        _ => {}
    }
    Ok(())
}

/// How many guarded pods the present leader has preempted. No controller updates a budget's status here, so a new
/// leader cannot know what the last one spent.
#[derive(Default)]
pub(super) struct Spending {
    leader: String,
    spent: u64,
}

impl Spending {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        let Some(victim) = step.deleted_by_sternpost().filter(|object| was_preempted(object)) else { return Ok(()) };
        // The pods that can preempt want nothing but seats.
        let is_outranked = step.before.all(PODS).any(|other| priority(other) > priority(victim));
        ensure!(request(victim, SEAT) > 0 && is_outranked, "no pod had a reason to preempt it");
        let leader = step.before.holder(leases::SCHEDULER);
        if self.leader != leader {
            *self = Self { leader: leader.to_owned(), spent: 0 };
        }
        for budget in step.before.all(BUDGETS) {
            if has_labels(victim, &budget["spec"]["selector"]["matchLabels"]) && !step.is_late {
                self.spent += 1;
                ensure!(Some(self.spent) <= budget["status"]["disruptionsAllowed"].as_u64(), "its budget was spent");
            }
        }
        Ok(())
    }
}

pub(super) fn was_preempted(pod: &Value) -> bool {
    condition(pod, "DisruptionTarget")["reason"] == "PreemptionByScheduler"
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let fault = |pod: &Value| {
        // Pods of lower priority can be preempted.
        let peers = Vec::from_iter(world.all(PODS).filter(|other| priority(other) >= priority(pod)));
        let fits =
            |node: &&Value| admits(node, pod) && has_room(world, pod, node, &peers).is_ok() && serves(world, node, pod);
        match world.all(NODES).find(fits) {
            Some(node) => Some(format!("{} is pending, but fits on {}", name(pod), name(node))),
            None if condition(pod, "PodScheduled").is_null() => {
                Some(format!("{} does not say why it waits", name(pod)))
            }
            None => None,
        }
    };
    world.all(PODS).filter(|pod| node_of(pod).is_empty() && !is_deleting(pod)).filter_map(fault).collect()
}

fn has_room(world: &World, pod: &Value, node: &Value, others: &[&Value]) -> Result<()> {
    let placed = || others.iter().filter(|other| !node_of(other).is_empty() && !has_ended(other));
    let neighbours = || placed().filter(|other| node_of(other) == name(node));
    for resource in ["cpu", SEAT].into_iter().filter(|resource| request(pod, resource) > 0) {
        let total = request(pod, resource) + neighbours().map(|other| request(other, resource)).sum::<u64>();
        ensure!(
            total <= millis(&node["status"]["allocatable"][resource]),
            "{} is overfilled with {resource}",
            name(node)
        );
    }
    let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_u64();
    if let Some(rival) = neighbours().find(|other| port(pod).is_some() && port(other) == port(pod)) {
        bail!("{} has its host port", name(rival));
    }
    let claim = claim_of(pod).and_then(|claim| world.get(CLAIMS, claim));
    if claim.is_some_and(|claim| claim["spec"]["accessModes"][0] == "ReadWriteOncePod")
        && let Some(rival) = placed().find(|other| claim_of(other) == claim_of(pod))
    {
        bail!("{} has its single-pod claim", name(rival));
    }
    Ok(())
}

fn has_its_claims(world: &World, pod: &Value, node: &Value) -> Result<()> {
    if let Some(claim) = claim_of(pod) {
        let volume = world.get(CLAIMS, claim).and_then(|claim| volume_for(world, claim));
        ensure!(volume.is_some_and(|volume| is_near(volume, node)), "it has no volume on {}", name(node));
    }
    if let Some(claim) = device_claim_of(pod) {
        let pool = world.get(DEVICE_CLAIMS, claim).and_then(device).map(|(pool, _)| pool);
        ensure!(pool == Some(name(node)), "it has no device on {}", name(node));
    }
    Ok(())
}

fn admits(node: &Value, pod: &Value) -> bool {
    let is_open = node["spec"]["unschedulable"] != true && items(&node["spec"]["taints"]).is_empty();
    let tolerates_all = items(&pod["spec"]["tolerations"]).iter().any(|toleration| toleration["key"].is_null());
    (is_open || tolerates_all) && has_labels(node, &pod["spec"]["nodeSelector"])
}

/// Whether the pod's claims can be met on the node.
fn serves(world: &World, node: &Value, pod: &Value) -> bool {
    let live = |resource, name| world.get(resource, name).filter(|claim| !is_deleting(claim));
    let has_volume = |claim: &Value| match volume_for(world, claim) {
        Some(volume) => is_near(volume, node),
        None => world.all(VOLUMES).any(|volume| claimant(volume).is_none() && is_near(volume, node)),
    };
    // A claim's own allocation is no obstacle, since the scheduler can undo it.
    let has_device = |claim: &Value| {
        let is_taken = |it| world.all(DEVICE_CLAIMS).any(|other| uid(other) != uid(claim) && device(other) == Some(it));
        let devices = world.get(SLICES, name(node)).map_or(&[][..], |slice| items(&slice["spec"]["devices"]));
        devices.iter().any(|device| !is_taken((name(node), text(&device["name"]))))
    };
    claim_of(pod).is_none_or(|claim| live(CLAIMS, claim).is_some_and(has_volume))
        && device_claim_of(pod).is_none_or(|claim| live(DEVICE_CLAIMS, claim).is_some_and(has_device))
}

fn volume_for<'a>(world: &'a World, claim: &Value) -> Option<&'a Value> {
    world.all(VOLUMES).find(|volume| claimant(volume) == Some(uid(claim)))
}

fn is_near(volume: &Value, node: &Value) -> bool {
    let term = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    term.is_null() || term["matchExpressions"][0]["values"][0] == name(node)
}

fn has_labels(object: &Value, labels: &Value) -> bool {
    labels.as_object().into_iter().flatten().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

/// The pool and name of a ResourceClaim's device.
fn device(claim: &Value) -> Option<(&str, &str)> {
    let result = &claim["status"]["allocation"]["devices"]["results"][0];
    result["pool"].as_str().zip(result["device"].as_str())
}

fn claimant(volume: &Value) -> Option<&str> {
    volume["spec"]["claimRef"]["uid"].as_str()
}

fn priority(pod: &Value) -> i64 {
    pod["spec"]["priority"].as_i64().unwrap_or_default()
}

fn request(pod: &Value, resource: &str) -> u64 {
    millis(&pod["spec"]["containers"][0]["resources"]["requests"][resource])
}

fn millis(quantity: &Value) -> u64 {
    let quantity = quantity.as_str().unwrap_or("0");
    let (number, scale) = quantity.strip_suffix('m').map_or((quantity, 1000), |number| (number, 1));
    number.parse::<u64>().expect("the workload uses whole numbers and thousandths") * scale
}
