//! A Job goes when it has expired and no sooner, and every node has the TTL of a small cluster.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use testbed::objects::{condition, name};

use super::{Step, time};
use crate::chaos::world::{JOBS, NODES, World};

pub(in crate::chaos) const NODE_TTL: &str = "node.alpha.kubernetes.io/ttl";
/// The workload's TTLs are a few seconds, or longer than any trial.
const SHORT_TTL: i64 = 60;

pub(super) fn step(step: &Step) -> Result<()> {
    let Some(job) = step.deleted_by_sternpost().filter(|_| step.resource == JOBS) else { return Ok(()) };
    let deleted = step.new.and_then(|job| time(&job["metadata"]["deletionTimestamp"]));
    ensure!(deleted.is_some(), "it was not deleted in the foreground");
    ensure!(expiry(job).is_some() && expiry(job) <= deleted, "it was deleted before it had expired");
    Ok(())
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let jobs = world.all(JOBS).filter(|job| expiry(job).is_some() && ttl(job) < Some(SHORT_TTL));
    let nodes = world.all(NODES).filter(|node| node["metadata"]["annotations"][NODE_TTL] != "0");
    let jobs = jobs.map(|job| format!("{} has outlived its TTL", name(job)));
    jobs.chain(nodes.map(|node| format!("{} has the wrong TTL", name(node)))).collect()
}

fn ttl(job: &Value) -> Option<i64> {
    job["spec"]["ttlSecondsAfterFinished"].as_i64()
}

fn expiry(job: &Value) -> Option<Timestamp> {
    Some(time(&condition(job, "Complete")["lastTransitionTime"])? + SignedDuration::from_secs(ttl(job)?))
}
