//! Each pod of a Job that ends is counted exactly once, and every Job completes.
//!
//! Counting takes three writes: the pod's UID goes into the Job's `uncountedTerminatedPods`, its finalizer comes off,
//! and the UID leaves the list as a counter rises.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::objects::{condition, is_deleting, items, name, text, uid};

use super::Step;
use super::replicating::count;
use crate::chaos::world::{JOBS, PODS, World, has_ended, is_owned};

pub(super) const TRACKING: &str = "batch.kubernetes.io/job-tracking";
const OUTCOMES: [&str; 2] = ["succeeded", "failed"];

/// The UIDs that any Job has listed so far.
#[derive(Default)]
pub(super) struct Listed(BTreeSet<String>);

impl Listed {
    pub(super) fn step(&mut self, step: &Step) -> Result<()> {
        match (step.resource, step.old, step.new) {
            (JOBS, Some(old), Some(new)) if is_ours(new) => {
                OUTCOMES.into_iter().try_for_each(|outcome| self.follow(old, new, outcome))
            }
            (PODS, Some(pod), new) if is_tracked(pod) && !new.is_some_and(is_tracked) => {
                let counts = |job: &Value| is_owned(pod, job) && !is_deleting(job) && !is_complete(job);
                // The controller lets go of a pod too many before it deletes it. That one is no failure.
                let is_owed = (has_ended(pod) || is_deleting(pod)) && step.before.all(JOBS).any(counts);
                ensure!(!is_owed || self.0.contains(uid(pod)), "it lost its finalizer, and was never counted");
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn follow(&mut self, old: &Value, new: &Value, outcome: &str) -> Result<()> {
        let (before, after) = (uncounted(old, outcome), uncounted(new, outcome));
        for pod in after.difference(&before) {
            ensure!(self.0.insert((*pod).to_owned()), "it counts pod {pod} twice");
        }
        let (from, to) = (count(&old["status"][outcome]), count(&new["status"][outcome]));
        let pods = before.difference(&after).count();
        ensure!(from + pods == to, "{outcome} went from {from} to {to} for {pods} pods");
        Ok(())
    }
}

pub(super) fn unsettled(world: &World) -> Vec<String> {
    let is_done = |job: &Value| {
        is_complete(job)
            && count(&job["status"]["succeeded"]) >= count(&job["spec"]["completions"])
            && OUTCOMES.iter().all(|outcome| uncounted(job, outcome).is_empty())
    };
    let jobs = world.all(JOBS).filter(|job| is_ours(job) && !is_done(job));
    let pods = world.all(PODS).filter(|pod| is_tracked(pod) && has_ended(pod));
    let jobs = jobs.map(|job| format!("{} has not completed: {}", name(job), job["status"]));
    jobs.chain(pods.map(|pod| format!("{} has ended, and is still tracked", name(pod)))).collect()
}

/// The workload writes the status of the others itself.
fn is_ours(job: &Value) -> bool {
    job["spec"]["managedBy"].is_null()
}

fn is_complete(job: &Value) -> bool {
    condition(job, "Complete")["status"] == "True"
}

fn is_tracked(pod: &Value) -> bool {
    items(&pod["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == TRACKING)
}

fn uncounted<'a>(job: &'a Value, outcome: &str) -> BTreeSet<&'a str> {
    items(&job["status"]["uncountedTerminatedPods"][outcome]).iter().map(text).collect()
}
