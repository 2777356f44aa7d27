//! A Job.

use std::sync::Arc;

use anyhow::Result;
use batch::job::{Inspection, NextStep};
use model::{Job, Parts, Phase, Pod};

use super::{Progress, Workload, newest};
use crate::json::text;
use crate::output::{count, duration};
use crate::pod::status::condition;

impl Workload<'_> {
    pub(super) fn job(&mut self) -> Result<Progress> {
        let job: Job = self.snapshot.objects.decode(self.stored, Parts::WORKLOAD)?;
        let Some(run) = &job.run else { return self.job_without_run(&job) };
        let (spec, pods) = (&run.spec, self.pods(Parts::JOB)?);
        let Inspection { next_step, active, succeeded, failed, time_left } =
            batch::job::inspect(run, &pods, self.snapshot.now);
        let mut awaited =
            Vec::from_iter(pods.iter().filter(|pod| pod.is_active() && pod.lifecycle().phase != Phase::Running));
        let terminating = pods.iter().filter(|pod| pod.meta.deleting && !pod.finished);
        match next_step {
            NextStep::Fail { reason, message } => self.note_failure(&reason, &message),
            NextStep::Succeed => {
                self.note("It has succeeded, and is complete once its last pods have stopped and been counted.");
                awaited = terminating.collect();
            }
            _ if spec.suspend => {
                let message = "It is suspended, so it runs no pod until you, or a queue that manages it, resume it.";
                self.note(message).setting("spec.suspend").blocks_if(true);
            }
            NextStep::Create(missing) => _ = self.note_creation(&count(missing, "pod"), newest(&pods)),
            NextStep::Delete(surplus) => {
                _ = self.note(format!("Its controller has yet to delete {}.", count(surplus, "pod")))
            }
            NextStep::BackOff(wait) => {
                self.note(format!("After a failure, the next pod comes in {}.", duration(wait.as_secs() as i64)));
            }
            NextStep::None if spec.parallelism() == 0 => {
                self.note("It may run no pod at a time.").setting("spec.parallelism").blocks_if(true);
            }
            NextStep::None if spec.replaces_only_failed_pods() && terminating.clone().next().is_some() => {
                self.note("A terminating pod is replaced only when it has stopped.")
                    .setting("spec.podReplacementPolicy");
                awaited.extend(terminating);
            }
            NextStep::None => {
                let left = spec.completions.map_or(0, |completions| completions.saturating_sub(succeeded));
                let note = self.note(format!("It waits for {} to finish.", count(active, "pod")));
                if left > spec.parallelism() {
                    note.setting("spec.parallelism");
                }
            }
        }
        if let Some(left) = time_left.filter(|left| !left.is_zero()) {
            let message = format!("It fails unless it finishes within {}.", duration(left.as_secs() as i64));
            self.note(message).setting("spec.activeDeadlineSeconds");
        }
        // A Job's pod need not be ready, but one whose container keeps failing is in trouble.
        let is_restarting = |pod: &&Arc<Pod>| {
            let life = pod.lifecycle();
            pod.is_active() && life.phase == Phase::Running && life.ready_since.is_none() && pod.job().restarts > 0
        };
        self.diagnosis.suspect(awaited.into_iter().chain(pods.iter().filter(is_restarting)), true);
        self.diagnosis.suspect(pods.iter().filter(|pod| pod.lifecycle().failed), false);
        Ok(Progress::new(
            false,
            summary(spec.completions.map(i64::from), active as i64, succeeded.into(), failed.into()),
        ))
    }

    /// It has finished, or another controller runs it.
    fn job_without_run(&mut self, job: &Job) -> Result<Progress> {
        let number = |field: &str| self.json["status"][field].as_i64().unwrap_or(0);
        let completions = self.json["spec"]["completions"].as_i64();
        let summary = summary(completions, number("active"), number("succeeded"), number("failed"));
        match job.finish {
            Some(finish) if finish.is_complete => return Ok(Progress { done: Some("is complete"), summary }),
            Some(_) => {
                let failure = condition(&self.json, "Failed").clone();
                self.note_failure(text(&failure["reason"]), text(&failure["message"]));
                let pods = self.pods(Parts::JOB)?;
                self.diagnosis.suspect(pods.iter().filter(|pod| pod.lifecycle().failed), false);
            }
            None => {
                let message = format!("{} runs it, by rules of its own.", text(&self.json["spec"]["managedBy"]));
                self.note(message).setting("spec.managedBy");
            }
        }
        Ok(Progress::new(false, summary))
    }

    fn note_failure(&mut self, reason: &str, message: &str) {
        let cause = self.note(format!("It has failed for good. {reason}: {message}")).blocks_if(true);
        match reason {
            "BackoffLimitExceeded" => cause.setting("spec.backoffLimit"),
            "DeadlineExceeded" => cause.setting("spec.activeDeadlineSeconds"),
            "PodFailurePolicy" => cause.setting("spec.podFailurePolicy"),
            "MaxFailedIndexesExceeded" => cause.setting("spec.maxFailedIndexes"),
            "FailedIndexes" => cause.setting("spec.backoffLimitPerIndex"),
            _ => cause,
        };
    }
}

fn summary(completions: Option<i64>, active: i64, succeeded: i64, failed: i64) -> String {
    let wanted = completions.map(|completions| format!(" of {completions}")).unwrap_or_default();
    format!("Pods: {succeeded}{wanted} succeeded, {active} active, {failed} failed.")
}
