//! The last link of a chain: why pods are not ready, with like ones together.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use model::Pod;
use placement::{Config, Engine};
use serde_json::Value;

use super::{Diagnosis, Question};
use crate::cluster::Snapshot;
use crate::output::{Warnings, count, duration, sentence};
use crate::pod::status::{START_DEADLINE, condition, stated, symptoms, unready_for};
use crate::{pod, scheduling};

/// How many unlike pods are held against every node. The others get the scheduler's own last word.
const MAX_JUDGED: usize = 20;

impl Diagnosis {
    pub(super) async fn follow_pods(
        &mut self,
        snapshot: &mut Snapshot,
        question: &Question<'_>,
        warnings: &mut Warnings,
    ) -> Result<()> {
        let suspects = std::mem::take(&mut self.pods);
        let waits = |pod: &Pod| pod.node_name.is_none() && pod.is_active();
        let mut judge = None;
        if suspects.iter().any(|(pod, _)| waits(pod)) {
            judge = Judge::new(snapshot, question, warnings).await?;
        }
        if suspects.iter().any(|(pod, _)| pod.node_name.is_some()) {
            snapshot.unread.warn(&["nodes"], "a pod's node counts as healthy", warnings);
        }
        let mut groups = HashMap::new();
        for (pod, can_block) in suspects {
            let Some(stored) = snapshot.objects.get("", "Pod", &pod.meta.namespace, &pod.meta.name) else { continue };
            let (pod, json) = (stored.pod().unwrap_or(&pod), snapshot.objects.json(stored));
            let (key, message, blocks) = if waits(pod) {
                let judged = judge.as_mut().and_then(|judge| judge.judge(pod, snapshot, warnings));
                let (message, blocks) = judged.unwrap_or_else(|| as_recorded(&json));
                let is_late = unready_for(&json, snapshot.now) > START_DEADLINE;
                (message.clone(), message, blocks || is_late)
            } else {
                self.describe(pod, &json, snapshot)
            };
            let (name, blocks) = (pod.meta.name.to_string(), blocks && can_block);
            match groups.get(&(key.clone(), blocks)).and_then(|at: &usize| self.causes.get_mut(*at)) {
                Some(group) => group.names.push(name),
                None => {
                    groups.insert((key, blocks), self.causes.len());
                    self.add("Pod", name, message).blocks_if(blocks);
                }
            }
        }
        Ok(())
    }

    /// What like pods share, the words for this one, and whether it is stuck.
    fn describe(&self, pod: &Pod, json: &Value, snapshot: &Snapshot) -> (String, String, bool) {
        let symptoms = symptoms(pod, json, snapshot);
        if symptoms.is_empty() && condition(json, "Ready")["status"] == "True" {
            return ("Ready".into(), "It is ready, but has no address.".into(), false);
        } else if symptoms.is_empty() {
            let waited = unready_for(json, snapshot.now);
            let message = format!("Its status does not say why it is not ready, after {}.", duration(waited));
            return (String::new(), message, waited > START_DEADLINE);
        }
        let key = symptoms.iter().map(|it| format!("{:?} {};", it.container, it.reason)).collect();
        let event = self.events.of_kubelet(&pod.meta.uid);
        let sentences = symptoms.iter().map(|it| &it.message).chain(&event).map(|it| sentence(it));
        (key, Vec::from_iter(sentences).join(" "), symptoms.iter().any(|it| it.blocks))
    }
}

fn as_recorded(pod: &Value) -> (String, bool) {
    match condition(pod, "PodScheduled") {
        refused if refused["status"] == "False" => (format!("It has no node. {}", stated(refused)), true),
        _ => ("It waits for the scheduler.".into(), false),
    }
}

/// The scheduler's engine, with its answers so far.
struct Judge {
    config: Config,
    engine: Engine,
    known: Vec<(Arc<Pod>, (String, bool))>,
}

impl Judge {
    /// `None` if the rest of the cluster cannot be read, as by someone who has only one namespace.
    async fn new(snapshot: &mut Snapshot, question: &Question<'_>, warnings: &mut Warnings) -> Result<Option<Self>> {
        let mut config = question.scheduler.load(warnings)?;
        snapshot.complete(question.source, warnings).await?;
        if snapshot.unread.lacks("nodes") || snapshot.unread.lacks("pods") {
            snapshot.unread.warn(&["nodes", "pods"], "pending pods have only the scheduler's last message", warnings);
            return Ok(None);
        }
        scheduling::adopt_other_schedulers(&mut config, snapshot, warnings);
        Ok(Some(Self { engine: scheduling::filled_engine(&config, snapshot), config, known: Vec::new() }))
    }

    fn judge(&mut self, pod: &Arc<Pod>, snapshot: &Snapshot, warnings: &mut Warnings) -> Option<(String, bool)> {
        if let Some((_, answer)) = self.known.iter().find(|(other, _)| is_alike(pod, other)) {
            return Some(answer.clone());
        } else if self.known.len() == MAX_JUDGED {
            warnings.add(format!("after {MAX_JUDGED} unlike pending pods, the rest have the scheduler's last message"));
            return None;
        } else if let Err(error) = snapshot.check_to_place(pod, &self.config, warnings) {
            warnings.add(error.to_string());
            return None;
        }
        let mut explanation = self.engine.explain(pod, &scheduling::clock);
        let refusals = Vec::from_iter(explanation.refusals.iter().map(|refusal| refusal.message.as_str())).join("; ");
        let answer = match &explanation.preemption {
            _ if explanation.fits() => ("It fits, and waits for the scheduler.".into(), false),
            Some(Ok(plan)) => {
                let victims = count(plan.victims.len(), "pod");
                (format!("It waits for {victims} to be preempted on {}.", plan.node), false)
            }
            _ if !refusals.is_empty() => (format!("It cannot be scheduled: {refusals}."), true),
            _ => {
                let advice = pod::smallest_change(&mut explanation).map(|change| format!(" To fit {change}"));
                let summary = explanation.summary.as_deref().unwrap_or("It fits no node.");
                let summary = summary.split_once(" preemption:").map_or(summary, |(nodes, _)| nodes);
                (format!("{summary}{}", advice.unwrap_or_default()), true)
            }
        };
        self.known.push((pod.clone(), answer.clone()));
        Some(answer)
    }
}

/// Whether the scheduler would say the same of both. An ephemeral volume's claim is named after its pod.
fn is_alike(a: &Pod, b: &Pod) -> bool {
    fn view(pod: &Pod) -> impl PartialEq {
        let claims =
            Vec::from_iter(pod.volumes.iter().filter_map(|it| Some(it.claim_name(&pod.meta.name)?.to_string())));
        let gates = pod.pending.as_ref().map(|pending| &pending.gates);
        (
            &pod.labels,
            pod.priority,
            &pod.requests,
            &pod.node_rules,
            &pod.pod_rules,
            &pod.volumes,
            &pod.claims,
            claims,
            gates,
        )
    }
    view(a) == view(b)
}
