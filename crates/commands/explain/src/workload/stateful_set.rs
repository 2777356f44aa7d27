//! A StatefulSet.

use anyhow::{Context, Result};
use apps::stateful_set::Holder;
use model::{Parts, StatefulSet, StatefulStrategy};

use super::{Progress, Workload, newest};
use crate::output::{count, some_of};

impl Workload<'_> {
    pub(super) fn stateful_set(&mut self) -> Result<Progress> {
        let (snapshot, namespace) = (self.snapshot, &self.stored.meta().namespace);
        let set: StatefulSet = snapshot.objects.decode(self.stored, Parts::WORKLOAD)?;
        let (spec, pods) = (set.workload.as_deref().context("it has no spec")?, self.pods(Parts::WORKLOAD)?);
        let find = |kind: &str, name: &str| snapshot.objects.get("", kind, namespace, name).map(|it| it.meta());
        let found = apps::stateful_set::inspect(&set.meta.name, spec, &pods, find, snapshot.features, snapshot.now);

        if let Some(awaited) = &found.awaited {
            let name = &awaited.name;
            let mut message =
                format!("It goes in order, so no pod is added, updated or removed until {name} is available.");
            if awaited.is_outdated {
                message += &format!(" That has an old template, and gets the new one only if you delete {name}.");
            }
            self.note(message).setting("spec.podManagementPolicy");
        }
        for (pod, holder) in &found.obstructed {
            let message = match holder {
                Holder::Pod => format!("It cannot create {pod}, since a pod of another owner has that name."),
                Holder::Claim(claim) => format!("It cannot create {pod} until the claim {claim} has been deleted."),
            };
            self.note(message).blocks_if(true);
        }
        if !found.create.is_empty() {
            if !spec.claim_templates.is_empty() {
                self.diagnosis.rests_on("persistentvolumeclaims", "a claim that is being deleted would not show");
            }
            self.note_creation(&some_of(&found.create), newest(&pods));
        }
        if !found.delete.is_empty() {
            self.note(format!("Its controller has yet to delete {}.", some_of(&found.delete)));
        }
        let outdated = count(found.outdated, "pod");
        match spec.strategy {
            _ if found.outdated == 0 => {}
            StatefulStrategy::OnDelete => {
                let message = format!("A pod is updated only when you delete it, which leaves {outdated} outdated.");
                self.note(message).setting("spec.updateStrategy.type").blocks_if(true);
            }
            _ if found.awaited.is_some() || !found.delete.is_empty() => {}
            _ => {
                let message = format!("The update of {outdated} waits for the others to become available.");
                self.note(message).setting("spec.updateStrategy.rollingUpdate");
            }
        }
        if found.held_back > 0 {
            let message = format!("The partition keeps {} on an old template.", count(found.held_back, "pod"));
            self.note(message).setting("spec.updateStrategy.rollingUpdate.partition");
        }
        self.await_availability(&pods, spec.min_ready_seconds);
        let (wanted, status) = (spec.ordinals.len(), &found.status);
        let (created, updated, available) = (status.replicas, status.updated_replicas, status.available_replicas);
        let is_whole =
            [created, available].map(usize::try_from) == [Ok(wanted); 2] && pods.iter().all(|it| it.is_active());
        let summary =
            format!("Replicas: {wanted} wanted, {created} created, {updated} updated, {available} available.");
        Ok(Progress::new(
            is_whole && found.outdated == 0 && found.create.is_empty() && found.obstructed.is_empty(),
            summary,
        ))
    }
}
