//! A Deployment's rollout stays within its surge and unavailability, and ends.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::{name, uid};

use super::Step;
use super::replicating::{count, is_active, is_ready};
use crate::chaos::world::{DEPLOYMENTS, PODS, REPLICA_SETS, VERSION, World, is_owned};

pub(super) fn step(step: &Step) -> Result<()> {
    let Some(set) = step.new.or(step.old).filter(|_| step.resource == REPLICA_SETS) else { return Ok(()) };
    let Some(deployment) = step.before.all(DEPLOYMENTS).find(|owner| is_owned(set, owner)) else { return Ok(()) };
    let others = Vec::from_iter(step.before.dependents(REPLICA_SETS, deployment).filter(|it| uid(it) != uid(set)));
    if step.is_late || !others.iter().all(|other| step.is_timely(other)) {
        return Ok(());
    }
    let size = |set: &Value| count(&set["spec"]["replicas"]);
    let (old, new) = (step.old.map_or(0, size), step.new.map_or(0, size));
    let (wanted, limits) = (size(deployment), &deployment["spec"]["strategy"]["rollingUpdate"]);

    let total = new + others.iter().copied().map(size).sum::<usize>();
    ensure!(new <= old || total <= wanted + count(&limits["maxSurge"]), "{} surged to {total}", name(deployment));

    // Pods beyond a ReplicaSet's size are about to go.
    let kept =
        |set: &Value, size: usize| step.before.dependents(PODS, set).filter(|pod| is_ready(pod)).take(size).count();
    let available = kept(set, new) + others.iter().map(|other| kept(other, size(other))).sum::<usize>();
    let is_enough = available + count(&limits["maxUnavailable"]) >= wanted;
    // A pod may become ready at any moment, so only those that the ReplicaSet has reported must be kept.
    let reported = step.old.map_or(0, |old| count(&old["status"]["availableReplicas"]));
    ensure!(
        kept(set, new) >= kept(set, old).min(reported) || is_enough,
        "{} was left with {available} available",
        name(deployment)
    );
    Ok(())
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let fault = |deployment: &Value| {
        let pods = world.dependents(REPLICA_SETS, deployment).flat_map(|set| world.dependents(PODS, set));
        unfinished(deployment, &Vec::from_iter(pods.filter(|pod| is_active(pod))))
    };
    world.all(DEPLOYMENTS).filter_map(fault).collect()
}

/// How a Deployment or StatefulSet falls short of running its template in every replica, and of saying so.
pub(super) fn unfinished(owner: &Value, pods: &[&Value]) -> Option<String> {
    let (wanted, status) = (count(&owner["spec"]["replicas"]), &owner["status"]);
    let version = |object: &Value| object["metadata"]["annotations"][VERSION].clone();
    let updated =
        pods.iter().filter(|pod| is_ready(pod) && version(pod) == version(&owner["spec"]["template"])).count();
    if [pods.len(), updated] != [wanted; 2] {
        return Some(format!(
            "{} wants {wanted} pods, and {updated} of its {} are updated and ready",
            name(owner),
            pods.len()
        ));
    }
    let is_reported = ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|it| count(&status[it]) == wanted)
        && status["observedGeneration"] == owner["metadata"]["generation"];
    (!is_reported).then(|| format!("{} has rolled out, but reports {status}", name(owner)))
}
