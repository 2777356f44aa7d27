//! What happens to a pod that was not placed: preemption, parking or backoff, and telling its owner.

use std::sync::Arc;

use devices::{Findings, NOTHING_TO_DEALLOCATE};
use features::Feature;
use hashbrown::hash_map::Entry;
use model::{Pod, Text, Uid};

use super::Engine;
use crate::attempt::{Claims, Failure, Preemption};
use crate::hints::Event;
use crate::rejection::Blockers;
use crate::{
    Action, AttemptResult, Candidate, EvictionFailure, Note, Plugin, Profile, Report, Stage, Status, Ticket, Trigger,
};

pub(super) struct Eviction {
    serial: u64,
    /// Those that no earlier preemption had claimed.
    charged: Vec<Arc<Pod>>,
}

fn shows(pod: &Pod, (message, status): &(Text, Status)) -> bool {
    pod.pending.as_ref().is_some_and(|pending| {
        pending.nominated_node == status.nominated_node
            && pending.condition.as_ref().is_some_and(|condition| {
                // Servers before 1.34 drop `observedGeneration`.
                let current = [0, status.observed_generation].contains(&condition.observed_generation);
                condition.reason == status.reason && condition.message == *message && current
            })
    })
}

impl Engine {
    pub(super) fn fail(&mut self, profile: &Profile, pod: &Arc<Pod>, failure: Failure, findings: Option<&Findings>) {
        let Failure { mut blockers, summary, claims, mut preemption } = failure;
        let mut notes = Vec::new();
        if profile.post_filter.contains(&Plugin::DynamicResources) {
            notes.push(match &claims {
                Claims::NotReached => {
                    preemption = Preemption::Disabled;
                    "not found".to_owned()
                }
                Claims::None => NOTHING_TO_DEALLOCATE.to_owned(),
                Claims::Prepared(claims, nodes) => {
                    let outcome = self.world.devices.post_filter(claims, findings, nodes);
                    self.actions.extend(outcome.deallocation.map(Action::Deallocate));
                    // A claim may become free to deallocate, whichever filters refused the pod.
                    blockers.add(Plugin::DynamicResources);
                    outcome.message.to_owned()
                }
            });
        }
        let (mut victims, considered) = (None, !matches!(preemption, Preemption::Disabled));
        match preemption {
            // A former leader's nomination would otherwise keep its room for ever.
            Preemption::Disabled if !profile.preempts() => self.nominate(pod, None),
            Preemption::Disabled => {}
            Preemption::Declined(why) => notes.push(format!("preemption: {why}")),
            Preemption::Hopeless(why) => {
                notes.push(format!("preemption: {why}"));
                self.nominate(pod, None);
            }
            Preemption::Chosen(candidate) => {
                notes.clear();
                self.nominate(pod, Some(candidate.node.clone()));
                self.displace_nominations(pod, &candidate.node);
                victims = Some(candidate);
            }
        }
        if considered {
            self.notes.push(Note::Preemption { victims: victims.as_ref().map_or(0, |chosen| chosen.victims.len()) });
        }
        let message = if notes.is_empty() { summary } else { format!("{summary} {}", notes.join(", ")) };
        self.reject(pod, blockers, message.into());
        if let Some(candidate) = victims {
            self.evict(pod, candidate);
        }
    }

    pub(super) fn reject(&mut self, pod: &Arc<Pod>, blockers: Blockers, message: Text) {
        let class = self.class_of(pod);
        if !class.has_one_pod() {
            self.known_failures.insert(class.clone(), (blockers, message.clone()));
        }
        self.queue.count_failure(&self.config, &pod.meta.uid, false);
        self.queue.park(&pod.meta.uid, class, blockers, &message);
        self.queue.count_in(&pod.meta.uid, Stage::Unschedulable, Trigger::FAILED);
        self.report(pod, AttemptResult::Unschedulable, message);
    }

    pub(super) fn retry_after_error(&mut self, pod: &Arc<Pod>, message: String) {
        self.nominate(pod, None);
        self.queue.count_failure(&self.config, &pod.meta.uid, true);
        self.queue.requeue(&pod.meta.uid, Trigger::FAILED);
        self.report(pod, AttemptResult::Error, message.into());
    }

    /// For a pod that no change to the cluster could help.
    pub(super) fn decline(&mut self, pod: &Arc<Pod>, message: String) {
        self.nominate(pod, None);
        self.queue.count_failure(&self.config, &pod.meta.uid, false);
        self.queue.hold(&pod.meta.uid);
        self.queue.count_in(&pod.meta.uid, Stage::Unschedulable, Trigger::FAILED);
        self.report(pod, AttemptResult::Unschedulable, message.into());
    }

    fn report(&mut self, pod: &Arc<Pod>, result: AttemptResult, message: Text) {
        let (Some(pending), Some(entry)) = (&pod.pending, self.queue.get_mut(&pod.meta.uid)) else { return };
        let (profile, waited) = (pod.scheduler_name().clone(), self.now.saturating_sub(entry.attempted_at));
        self.notes.push(Note::Failed { profile, result, waited });
        let reason = if result == AttemptResult::Error { "SchedulerError" } else { "Unschedulable" };
        let nominated_node = self.world.nominations.node_of(&pod.meta.uid).cloned();
        let wanted = (message.clone(), Status { reason, observed_generation: pending.generation, nominated_node });
        // What the pod shows may be about to change by an earlier write of ours.
        let settled = entry.reported.replace(Box::new(wanted.clone())).is_none_or(|earlier| *earlier == wanted);
        let status = (!(settled && shows(pod, &wanted))).then_some(wanted.1);
        self.actions.push(Action::Report(Report { pod: pod.clone(), message, status }));
    }

    /// Writes a waiting pod's status again if another's write, such as a former leader's, has replaced ours. It does so
    /// once for each attempt, so that two schedulers cannot go on overwriting each other.
    pub(super) fn restore_status(&mut self, old: &Pod, new: &Arc<Pod>) {
        if self.is_rehearsal || !self.queue.is_waiting(&new.meta.uid) {
            return;
        }
        let Some(entry) = self.queue.get_mut(&new.meta.uid) else { return };
        if let Some(reported) = entry.reported.take_if(|reported| shows(old, reported) && !shows(new, reported)) {
            let (message, status) = *reported;
            self.actions.push(Action::Report(Report { pod: new.clone(), message, status: Some(status) }));
        }
    }

    /// Sets, moves or drops the pod's nomination. The room that it gives up is offered to others.
    pub(super) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<Text>) {
        if self.world.nominations.node_of(&pod.meta.uid) == node.as_ref() {
            return;
        }
        self.known_failures.clear();
        let dropped = self.drop_nomination(&pod.meta.uid);
        if let Some(node) = node {
            self.anti_affinities.account(pod, 1);
            self.world.nominations.insert(pod.clone(), node);
        }
        if let Some((pod, node)) = &dropped {
            self.announce(Event::PodLeft { pod, node });
        }
    }

    /// Tells no one of the room that it frees.
    pub(super) fn drop_nomination(&mut self, uid: &Uid) -> Option<(Arc<Pod>, Text)> {
        self.world.nominations.remove(uid).inspect(|(pod, _)| self.anti_affinities.account(pod, -1))
    }

    fn displace_nominations(&mut self, preemptor: &Pod, node: &Text) {
        let lower = self.world.nominations.on(node).iter().filter(|other| other.priority < preemptor.priority);
        for pod in lower.cloned().collect::<Vec<_>>() {
            self.nominate(&pod, None);
            if let Some(entry) = self.queue.get_mut(&pod.meta.uid) {
                entry.reported.iter_mut().for_each(|reported| reported.1.nominated_node = None);
                self.actions.push(Action::Nominate { pod: entry.pod.clone(), node: None });
            }
            if self.queue.is_waiting(&pod.meta.uid) {
                self.queue.requeue(&pod.meta.uid, Trigger::FORCED);
            }
        }
    }

    fn evict(&mut self, preemptor: &Arc<Pod>, Candidate { node, mut victims, .. }: Candidate) {
        let requeues = self.world.features.has(Feature::PreBindVictimsRequeued);
        let is_unbound = |victim: &Pod| victim.node_name.is_none() && self.is_binding_unsent(&victim.meta.uid);
        let unbound: Vec<_> = victims.extract_if(.., |victim| requeues && is_unbound(victim)).collect();
        if !victims.is_empty() {
            self.delete_victims(preemptor, node.clone(), victims);
        }
        for victim in unbound {
            self.abandon(&victim.meta.uid, format!("preempted by {}", Plugin::DefaultPreemption));
            self.actions.push(Action::ReportRequeued { victim, preemptor: preemptor.clone(), node: node.clone() });
        }
    }

    fn delete_victims(&mut self, preemptor: &Arc<Pod>, node: Text, victims: Vec<Arc<Pod>>) {
        let staying = victims.iter().filter(|victim| !victim.meta.deleting);
        let charged: Vec<_> =
            staying.filter(|victim| self.world.doomed.insert(victim.meta.uid.clone())).cloned().collect();
        charged.iter().for_each(|victim| self.world.budgets.charge(victim, self.now));
        let ticket = self.ticket(preemptor);
        self.evictions.insert(ticket.pod.clone(), Eviction { serial: ticket.serial, charged });
        self.actions.push(Action::Evict { ticket, preemptor: preemptor.clone(), node, victims });
    }

    pub(super) fn eviction_ended(&mut self, ticket: &Ticket, failed: &[(Uid, EvictionFailure)]) {
        let Entry::Occupied(eviction) = self.evictions.entry(ticket.pod.clone()) else { return };
        if eviction.get().serial != ticket.serial {
            return;
        }
        let (preemptor, Eviction { charged, .. }) = eviction.remove_entry();
        let mut spared = Vec::new();
        for victim in &charged {
            let cause = failed.iter().find(|(uid, _)| *uid == victim.meta.uid).map(|(_, cause)| *cause);
            if cause.is_some() && self.world.doomed.remove(&victim.meta.uid) {
                self.world.budgets.refund(victim);
                if cause == Some(EvictionFailure::Blocked) {
                    self.world.failed_evictions.record(victim, self.now);
                }
                spared.push(victim);
            } else {
                self.world.budgets.victim_deleted(victim, self.now);
            }
        }
        if !failed.is_empty() && self.queue.is_waiting(&preemptor) {
            // With backoff, so that a victim which cannot be deleted is not tried in a tight loop.
            self.queue.hold(&preemptor);
            self.queue.count_failure(&self.config, &preemptor, true);
            self.queue.requeue(&preemptor, Trigger::FAILED);
        } else if self.queue.is_held(&preemptor) {
            self.queue.activate(&preemptor, Trigger::FORCED);
        }
        // Other pods nominated to that node may have been waiting for the same victims.
        for victim in spared {
            if let Some(node) = victim.node_name.clone().or_else(|| self.assumed_node(&victim.meta.uid)) {
                self.announce(Event::PodLeft { pod: victim, node: &node });
            }
        }
    }
}
