//! A ReplicaSet ends with its replicas, and neither its extra pods nor a Job's grow without bound.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::{condition, is_deleting, name};

use super::Step;
use crate::chaos::world::{JOBS, PODS, REPLICA_SETS, World, has_ended, is_owned, is_owned_by_a};

/// The most that the workload asks for.
pub(in crate::chaos) const MAX_REPLICAS: usize = 4;

pub(super) fn step(step: &Step) -> Result<()> {
    let (None, Some(pod)) = (step.old, step.new.filter(|_| step.resource == PODS)) else { return Ok(()) };
    for set in step.before.all(REPLICA_SETS).chain(step.before.all(JOBS)).filter(|set| is_owned(pod, set)) {
        // A create whose reply was lost may land after the one that replaced it.
        let others = active(step.before, set);
        ensure!(others < 2 * MAX_REPLICAS, "it was created beside {others} other pods of {}", name(set));
    }
    Ok(())
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let fault = |set: &Value| {
        let (wanted, reported, pods) = (&set["spec"]["replicas"], &set["status"]["replicas"], active(world, set));
        (*wanted != pods || *reported != pods)
            .then(|| format!("{} wants {wanted} replicas, has {pods} and reports {reported}", name(set)))
    };
    world.all(REPLICA_SETS).filter_map(fault).collect()
}

/// Whether a workload controller may delete the object.
pub(super) fn is_replica(resource: &str, object: &Value) -> bool {
    [PODS, REPLICA_SETS].contains(&resource)
        && ["ReplicaSet", "Deployment", "StatefulSet", "Job"].iter().any(|kind| is_owned_by_a(object, kind))
}

pub(super) fn is_active(pod: &Value) -> bool {
    !is_deleting(pod) && !has_ended(pod)
}

pub(super) fn is_ready(pod: &Value) -> bool {
    is_active(pod) && condition(pod, "Ready")["status"] == "True"
}

/// Kubernetes leaves out most counts that are zero.
pub(super) fn count(field: &Value) -> usize {
    field.as_u64().map_or(0, |count| count as usize)
}

fn active(world: &World, owner: &Value) -> usize {
    world.dependents(PODS, owner).filter(|pod| is_active(pod)).count()
}
