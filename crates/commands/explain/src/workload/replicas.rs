//! A ReplicaSet or a ReplicationController.

use anyhow::{Context, Result};
use model::{Parts, ReplicaSet, ReplicationController};

use super::{Progress, Workload, newest};
use crate::output::count;

impl Workload<'_> {
    pub(super) fn replicas(&mut self) -> Result<Progress> {
        let (objects, stored) = (&self.snapshot.objects, self.stored);
        let set = match stored.resource().kind.as_str() {
            "ReplicaSet" => objects.decode::<ReplicaSet>(stored, Parts::WORKLOAD)?.replication,
            _ => objects.decode::<ReplicationController>(stored, Parts::WORKLOAD)?.replication,
        };
        let (set, mut pods) = (set.context("it has no spec")?, self.pods(Parts::WORKLOAD)?);
        pods.retain(|pod| pod.is_active());
        let wanted = usize::try_from(set.replicas).unwrap_or(0);
        let difference = count(wanted.abs_diff(pods.len()), "pod");
        let verb = if pods.len() < wanted { "create" } else { "delete" };
        match set.status.conditions.iter().find(|it| it.kind == "ReplicaFailure" && it.status == "True") {
            _ if pods.len() == wanted => {}
            Some(failure) => {
                _ = self.note(format!("It cannot {verb} {difference}: {}", failure.message)).blocks_if(true)
            }
            None if pods.len() < wanted => _ = self.note_creation(&difference, newest(&pods)),
            None => _ = self.note(format!("Its controller has yet to delete {difference}.")),
        }
        self.await_availability(&pods, set.min_ready_seconds);
        let available =
            pods.iter().filter(|pod| pod.lifecycle().is_available(set.min_ready_seconds, self.snapshot.now));
        let (pods, available) = (pods.len(), available.count());
        let summary = format!("Replicas: {wanted} wanted, {pods} created, {available} available.");
        Ok(Progress::new([pods, available] == [wanted; 2], summary))
    }
}
