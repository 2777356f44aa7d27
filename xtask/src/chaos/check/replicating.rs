//! A ReplicaSet ends with its replicas, and extra ones never grow without bound.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::{is_deleting, name, uid};

use super::Step;
use crate::chaos::world::{PODS, REPLICA_SETS, World, has_ended, owners};

/// The most that the workload asks for.
pub(in crate::chaos) const MAX_REPLICAS: usize = 4;

pub(super) fn step(step: &Step) -> Result<()> {
    let (None, Some(pod)) = (step.old, step.new.filter(|_| step.resource == PODS)) else { return Ok(()) };
    for set in step.before.all(REPLICA_SETS).filter(|set| is_owned(pod, set)) {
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

pub(super) fn is_replica(pod: &Value) -> bool {
    owners(pod).iter().any(|owner| owner["kind"] == "ReplicaSet")
}

fn is_owned(pod: &Value, set: &Value) -> bool {
    owners(pod).iter().any(|owner| owner["uid"] == uid(set))
}

fn active(world: &World, set: &Value) -> usize {
    world.all(PODS).filter(|pod| is_owned(pod, set) && !is_deleting(pod) && !has_ended(pod)).count()
}
