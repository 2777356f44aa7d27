//! A Deployment, and through it its ReplicaSets.

use anyhow::{Context, Result};
use apps::deployment::{Inspection, NextStep};
use model::{Deployment, Parts, ReplicaSet};

use super::{Progress, Workload, diagnose, written};
use crate::cluster::Stored;
use crate::diagnosis::dependents;
use crate::json::text;
use crate::output::{duration, some_of};
use crate::pod::status::condition;

impl Workload<'_> {
    pub(super) fn deployment(&mut self) -> Result<Progress> {
        let (snapshot, meta) = (self.snapshot, self.stored.meta());
        snapshot.unread.require(&["replicasets"], "how far the rollout is")?;
        self.diagnosis.rests_on("replicasets", "it counts as having none");
        let deployment: Deployment = snapshot.objects.decode(self.stored, Parts::WORKLOAD)?;
        let stored = Vec::from_iter(dependents(snapshot, meta, "apps", "ReplicaSet"));
        let sets = stored.iter().map(|set| snapshot.objects.decode(set, Parts::WORKLOAD));
        let sets = sets.collect::<Result<Vec<ReplicaSet>>>()?;
        let inspection = apps::deployment::inspect(&deployment, &sets).context("it has no spec")?;
        let Inspection { new_set, next_step, updated, old, available, max_replicas, min_available } = inspection;
        let (new, old_sets): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|set| Some(&set.meta().uid) == new_set.as_ref());

        let wanted = i64::from(deployment.replicas);
        let mut is_done = next_step == NextStep::None && [updated, available] == [wanted; 2];
        let rolling = &self.json["spec"]["strategy"]["rollingUpdate"];
        let (surge, unavailable) = (written(&rolling["maxSurge"]), written(&rolling["maxUnavailable"]));
        let recreates = updated == 0 && self.json["spec"]["strategy"]["type"] == "Recreate";
        let old_pods =
            old_sets.iter().filter(|_| recreates).flat_map(|set| dependents(snapshot, set.meta(), "", "Pod"));
        let stopping =
            Vec::from_iter(old_pods.filter_map(Stored::pod).filter(|pod| pod.meta.deleting && !pod.finished));
        match &next_step {
            NextStep::None => {}
            NextStep::Paused => {
                let message = "It is paused, so its template is not rolled out. `kubectl rollout resume` continues.";
                self.note(message).setting("spec.paused").blocks_if(true);
            }
            _ if !stopping.is_empty() => {
                self.note("No new pod starts until every old one has stopped.").setting("spec.strategy.type");
                self.diagnosis.suspect(stopping, true);
            }
            NextStep::Create => match condition(&self.json, "Progressing") {
                refused if refused["reason"] == "ReplicaSetCreateError" => {
                    self.note(text(&refused["message"]).to_owned()).blocks_if(true);
                }
                _ => _ = self.note("Its controller has yet to create the new ReplicaSet."),
            },
            NextStep::Scale(sizes) => {
                let sizes = some_of(sizes.iter().map(|(name, replicas)| format!("{name} to {replicas}")));
                self.note(format!("Its controller has yet to scale {sizes}."));
            }
            NextStep::AwaitsOldPods => _ = self.note("It waits for old pods that it has scaled down to go."),
            NextStep::AwaitsAvailability => {
                let message = format!(
                    "It waits for new pods to become available: maxSurge {surge} allows {max_replicas} in all, and \
                     maxUnavailable {unavailable} keeps {min_available} available."
                );
                self.note(message).setting("spec.strategy.rollingUpdate");
            }
        }
        if !is_done && condition(&self.json, "Progressing")["reason"] == "ProgressDeadlineExceeded" {
            let deadline = duration(self.json["spec"]["progressDeadlineSeconds"].as_i64().unwrap_or(0));
            let message = format!("It has made no progress for more than {deadline}.");
            self.note(message).setting("spec.progressDeadlineSeconds").blocks_if(true);
        }
        let cannot_shrink =
            |set: &&Stored| condition(&snapshot.objects.json(set), "ReplicaFailure")["reason"] == "FailedDelete";
        for set in new.into_iter().chain(old_sets.into_iter().filter(cannot_shrink)) {
            is_done &= diagnose(set, snapshot, self.diagnosis)?.done.is_some();
        }
        Ok(Progress::new(
            is_done,
            format!("Replicas: {wanted} wanted, {updated} updated, {old} old, {available} available."),
        ))
    }
}
