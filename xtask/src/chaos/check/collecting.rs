//! Nothing is deleted while an owner lives or after it was orphaned, and everything else that is ownerless goes.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::{is_deleting, items, name, text, uid};

use super::Step;
use super::nodes::was_evicted;
use super::placing::was_preempted;
use super::replicating::is_replica;
use crate::chaos::world::{ATTACHMENTS, DEAD_API, DEVICE_CLAIMS, JOBS, World, has_ended, node_of, owners};

/// The UIDs whose deletion had a policy. Their finalizers show that only for a while.
#[derive(Default)]
pub(super) struct Deaths {
    foreground: BTreeSet<String>,
    orphaning: BTreeSet<String>,
}

impl Deaths {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        for (finalizer, uids) in [("foregroundDeletion", &mut self.foreground), ("orphan", &mut self.orphaning)] {
            let has_it = |new: &&Value| items(&new["metadata"]["finalizers"]).iter().any(|it| it == finalizer);
            uids.extend(step.new.filter(|new| is_deleting(new)).filter(has_it).map(|new| uid(new).to_owned()));
        }
        let lives = |owner: &Value| !is_gone(step.before, owner) && !self.foreground.contains(text(&owner["uid"]));
        let orphaned = |owner: &Value| self.orphaning.contains(text(&owner["uid"]));

        if let (Some(old), Some(new)) = (step.old, step.new) {
            for owner in owners(old).iter().filter(|old| owners(new).iter().all(|new| new["uid"] != old["uid"])) {
                ensure!(!lives(owner) || orphaned(owner), "it lost its reference to {}, which lives", owner["name"]);
            }
        }
        // Other controllers delete these, under rules of their own.
        let is_ours = |object: &&Value| {
            ![ATTACHMENTS, JOBS].contains(&step.resource)
                && !was_preempted(object)
                && !was_evicted(object)
                && !is_replica(step.resource, object)
                && !is_claim_of_a_pod_that_is_done(step, object)
        };
        let Some(object) = step.deleted_by_sternpost().filter(is_ours) else { return Ok(()) };
        ensure!(!owners(object).is_empty(), "it was deleted, and had no owner");
        for owner in owners(object) {
            ensure!(!orphaned(owner), "it was deleted after {} had orphaned it", owner["name"]);
            ensure!(!lives(owner), "it was deleted while {} may have lived", owner["name"]);
        }
        Ok(())
    }
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let fault = |(resource, object): (&str, &Value)| match owners(object).iter().find(|owner| is_gone(world, owner)) {
        Some(owner) => Some(format!("{resource}/{} still refers to {}, which is gone", name(object), owner["name"])),
        None => is_deleting(object).then(|| format!("{resource}/{} is still being deleted", name(object))),
    };
    world.everything().filter_map(fault).collect()
}

/// The resource claim controller deletes such a claim, since its pod will never run again.
fn is_claim_of_a_pod_that_is_done(step: &Step, claim: &Value) -> bool {
    let pods = owners(claim).iter().filter(|owner| owner["kind"] == "Pod" && owner["controller"] == true);
    let mut pods = pods.filter_map(|owner| step.before.by_uid(text(&owner["uid"])));
    step.resource == DEVICE_CLAIMS && pods.any(|pod| has_ended(pod) || (is_deleting(pod) && node_of(pod).is_empty()))
}

fn is_gone(world: &World, owner: &Value) -> bool {
    owner["apiVersion"] != DEAD_API && world.by_uid(text(&owner["uid"])).is_none()
}
