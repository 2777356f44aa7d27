//! Does on the simulator what the engine asks for.

use model::Pod;
use model::storage::Claim;
use placement::{Action, ActionResult};
use serde_json::json;
use volumes::Write;

use super::{Preemption, Scheduler};
use crate::json::merge;
use crate::simulation::key::{CLAIMS, Key, VOLUMES};
use crate::simulation::{Origin, Simulation};

impl Simulation<'_> {
    /// Returns whether the engine did anything.
    pub(in crate::simulation) fn schedule(&mut self) -> bool {
        self.scheduler.iter_mut().for_each(Scheduler::release_held);
        let mut has_acted = false;
        while let Some(actions) = self.scheduler.as_mut().map(Scheduler::next_actions).filter(|it| !it.is_empty()) {
            actions.into_iter().for_each(|action| self.perform(action));
            has_acted = true;
        }
        has_acted
    }

    fn perform(&mut self, action: Action) {
        let Some(scheduler) = &mut self.scheduler else { return };
        match action {
            Action::Bind { ticket, pod, node, claims } => {
                let claims = claims.filter(|writes| writes.begin());
                scheduler.engine.reply(ticket, ActionResult::Written(Ok(())));
                scheduler.new_pods.get_mut(&pod.meta.uid).into_iter().for_each(|new| new.node = Some(node.clone()));
                self.load_pod(&pod);
                claims.iter().for_each(|writes| _ = self.write_device_claims(writes));
                self.bind(pod, node);
            }
            Action::WriteVolumes { ticket, writes, .. } => {
                scheduler.engine.reply(ticket, ActionResult::Written(Ok(())));
                writes.iter().for_each(|write| self.write_volume(write));
            }
            Action::Evict { ticket, preemptor, node, victims } => {
                scheduler.engine.reply(ticket, ActionResult::Evicted { failed: Vec::new() });
                for victim in victims.iter().filter(|victim| !victim.meta.deleting) {
                    let (victim, by) = (scheduler.name_of(victim), scheduler.name_of(&preemptor));
                    scheduler.preemptions.push(Preemption { victim, by, node: node.clone() });
                }
                for victim in victims {
                    let bound = Pod { node_name: Some(node.clone()), ..Pod::clone(&victim) };
                    self.disrupt(&bound.into(), Origin::Preempted);
                }
            }
            Action::Report(report) => {
                if let Some(new) = scheduler.new_pods.get_mut(&report.pod.meta.uid) {
                    new.message = Some(report.message);
                }
            }
            _ => {}
        }
    }

    fn write_volume(&mut self, write: &Write) {
        let (Write::BindVolume { claim, .. } | Write::SelectNode { claim, .. }) = write;
        let (meta, claim) = (&claim.meta, Key::of(CLAIMS, &claim.meta));
        self.load_key(&claim);
        let (key, patch) = match write {
            Write::BindVolume { volume, .. } => {
                let reference = json!({"namespace": meta.namespace, "name": meta.name, "uid": meta.uid});
                (Key::of(VOLUMES, &volume.meta), json!({"spec": {"claimRef": reference}}))
            }
            Write::SelectNode { node, .. } => {
                (claim, json!({"metadata": {"annotations": {Claim::SELECTED_NODE: node}}}))
            }
        };
        self.edit(&key, |object| merge(object, patch));
    }
}
