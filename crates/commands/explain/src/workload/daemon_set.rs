//! A DaemonSet.

use anyhow::{Result, anyhow};
use apps::daemon_set::{DaemonSet, Inspection};
use model::Parts;

use super::{Progress, Workload, newest, written};
use crate::diagnosis::dependents;
use crate::json::text;
use crate::output::{count, some_of};

impl Workload<'_> {
    pub(super) fn daemon_set(&mut self) -> Result<Progress> {
        let snapshot = self.snapshot;
        snapshot.unread.require(&["nodes"], "where the DaemonSet belongs")?;
        self.diagnosis.rests_on("nodes", "it belongs nowhere");
        let set: DaemonSet = snapshot.objects.decode(self.stored, Parts::WORKLOAD)?;
        let pods = self.pods(Parts::WORKLOAD)?;
        let revisions = dependents(snapshot, self.stored.meta(), "apps", "ControllerRevision");
        let revision = revisions.map(|it| snapshot.objects.json(it)).max_by_key(|it| it["revision"].as_i64());
        let revision = revision.unwrap_or_default();
        let hash = text(&revision["metadata"]["labels"]["controller-revision-hash"]);
        let inspection = apps::daemon_set::inspect(&set, hash, &snapshot.nodes, &pods, snapshot.now);
        let Inspection { desired, scheduled, updated, available, in_progress, waiting, create, delete, pods: wanted } =
            inspection.map_err(|why| anyhow!("cannot choose its nodes: {why}"))?;

        let others = snapshot.nodes.len().saturating_sub(usize::try_from(desired).unwrap_or(0));
        if others > 0 {
            let message = format!("Its node selector, affinity and tolerations keep it off {}.", count(others, "node"));
            self.note(message).setting("spec.template.spec");
        }
        if !create.is_empty() {
            self.note_creation(&format!("a pod for {}", some_of(&create)), newest(&pods));
        }
        if !delete.is_empty() {
            self.note(format!("Its controller has yet to delete {}.", some_of(delete.iter().map(|it| &it.meta.name))));
        }
        if updated < scheduled {
            self.diagnosis.rests_on("controllerrevisions", "pods from before a rollback count as outdated");
        }
        let strategy = &self.json["spec"]["updateStrategy"];
        if strategy["type"] == "OnDelete" && updated < scheduled {
            let outdated = count((scheduled - updated).unsigned_abs() as usize, "pod");
            let message = format!("A pod is updated only when you delete it, which leaves {outdated} outdated.");
            self.note(message).setting("spec.updateStrategy.type").blocks_if(true);
        } else if waiting > 0 {
            let has_surge = !matches!(&*written(&strategy["rollingUpdate"]["maxSurge"]), "0" | "0%");
            let field = if has_surge { "maxSurge" } else { "maxUnavailable" };
            let (limit, waiting) = (written(&strategy["rollingUpdate"][field]), count(waiting, "pod"));
            let busy = count(in_progress.unsigned_abs() as usize, "node");
            let message = format!("The update of {waiting} waits: {field} is {limit}, and is used up by {busy}.");
            self.note(message).setting(format!("spec.updateStrategy.rollingUpdate.{field}"));
        }
        let min_ready_seconds = self.json["spec"]["minReadySeconds"].as_i64().and_then(|it| it.try_into().ok());
        self.await_availability(&wanted, min_ready_seconds.unwrap_or(0));
        let summary =
            format!("Nodes: {desired} wanted, {scheduled} with a pod, {updated} updated, {available} available.");
        Ok(Progress::new([updated, available] == [desired; 2] && create.is_empty() && delete.is_empty(), summary))
    }
}
