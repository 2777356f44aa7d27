//! Attempts that wait for an extender or a device search.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use devices::Findings;
use model::{Pod, Uid};

use super::Engine;
use crate::attempt::{Answers, Question, filter_error};
use crate::rejection::Blockers;
use crate::{Action, ActionResult, Plugin, Profile, Ticket, Trigger};

/// Other pods wait this long for an answer, so that a prompt one keeps the queue's order and a slow one stalls nothing.
const MAX_WAIT: Duration = Duration::from_millis(100);
const MAX_IN_LANE: usize = 64;
const MAX_OUTSTANDING: usize = 1024;

/// Questions that are about as slow as each other. Each lane has a limit of its own, so that a workload with a hard
/// search, or with an extender that hangs, does not keep the others from asking.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    /// By the search's fingerprint.
    Devices(u64),
    /// Whether each extender is interested in the pod.
    Extenders(Vec<bool>),
}

struct Consultation {
    pod: Arc<Pod>,
    lane: Lane,
    asked_at: Duration,
    answers: Answers,
    /// Whose answers, given or awaited, an event could outdate.
    asked: Blockers,
    /// What happened meanwhile that could.
    outdated_by: Option<Trigger>,
}

#[derive(Default)]
pub(super) struct Consultations {
    by_serial: BTreeMap<u64, Consultation>,
    /// Pods that had a question while too many were outstanding, by priority and then in order of asking.
    deferred: BTreeMap<Lane, BTreeMap<(Reverse<i32>, u64), Uid>>,
    latest_findings: Option<Findings>,
}

impl Consultations {
    pub(super) fn paused_until(&self, now: Duration) -> Option<Duration> {
        self.by_serial.values().next().map(|oldest| oldest.asked_at + MAX_WAIT).filter(|until| now < *until)
    }

    /// The pods of one workload ask for the same devices, so each starts from what the last one found.
    pub(super) fn head_start(&mut self, pod: &Pod) -> Answers {
        let mut answers = Answers::default();
        answers.findings = self.latest_findings.take_if(|_| devices::may_want_devices(pod));
        answers
    }

    pub(super) fn keep_findings(&mut self, answers: Answers) {
        if answers.findings.is_some() {
            self.latest_findings = answers.findings;
        }
    }

    pub(super) fn forget_findings(&mut self) {
        self.latest_findings = None;
    }

    pub(super) fn note_event(&mut self, trigger: Trigger, helps: impl Fn(&Pod, Blockers) -> bool) {
        for consultation in self.by_serial.values_mut() {
            let Consultation { pod, asked, outdated_by, .. } = consultation;
            if outdated_by.is_none_or(|earlier| earlier == Trigger::EXTENDER_INPUT) && helps(pod, *asked) {
                *outdated_by = Some(trigger);
            }
        }
    }

    /// Returns whether the pod was waiting for an answer.
    pub(super) fn cancel(&mut self, pod: &Uid) -> bool {
        let before = self.by_serial.len();
        self.by_serial.retain(|_, consultation| consultation.pod.meta.uid != *pod);
        self.by_serial.len() < before
    }

    /// Takes the first deferred pod of a lane that has room.
    fn next_deferred(&mut self) -> Option<Uid> {
        if self.by_serial.len() >= MAX_OUTSTANDING {
            return None;
        }
        let lane = self.deferred.keys().find(|lane| self.has_room_in(lane))?.clone();
        let waiting = self.deferred.get_mut(&lane)?;
        let (_, uid) = waiting.pop_first()?;
        if waiting.is_empty() {
            self.deferred.remove(&lane);
        }
        Some(uid)
    }

    fn has_room_in(&self, lane: &Lane) -> bool {
        self.by_serial.values().filter(|consultation| consultation.lane == *lane).count() < MAX_IN_LANE
    }

    fn of(&mut self, pod: &Uid) -> Option<&mut Consultation> {
        self.by_serial.values_mut().find(|consultation| consultation.pod.meta.uid == *pod)
    }
}

impl Engine {
    pub(super) fn ask(&mut self, profile: &Profile, pod: &Arc<Pod>, question: Question, answers: Answers) {
        let (lane, asked) = match &question {
            Question::Devices(search) => (Lane::Devices(search.fingerprint()), Plugin::DynamicResources.into()),
            Question::Extenders(_) | Question::Victims(_) => {
                let interested = self.config.extenders.iter().map(|extender| extender.is_interested_in(pod));
                (Lane::Extenders(interested.collect()), Blockers::EXTENDER)
            }
        };
        let ticket = self.ticket(pod);
        if self.consultations.by_serial.len() >= MAX_OUTSTANDING || !self.consultations.has_room_in(&lane) {
            let waiting = self.consultations.deferred.entry(lane).or_default();
            waiting.insert((Reverse(pod.priority), ticket.serial), ticket.pod);
            return self.queue.hold(&pod.meta.uid);
        }
        let consultation =
            Consultation { pod: pod.clone(), lane, asked_at: self.now, answers, asked, outdated_by: None };
        self.consultations.by_serial.insert(ticket.serial, consultation);
        self.actions.push(match question {
            Question::Devices(search) => {
                Action::SearchDevices { ticket, search, timeout: profile.device_filter_timeout }
            }
            Question::Extenders(nodes) => Action::AskExtenders { ticket, pod: pod.clone(), nodes },
            Question::Victims(candidates) => Action::AskAboutVictims { ticket, pod: pod.clone(), candidates },
        });
    }

    pub(super) fn admit_deferred(&mut self) {
        while let Some(uid) = self.consultations.next_deferred() {
            if self.queue.is_held(&uid) {
                return self.queue.activate(&uid, Trigger::FORCED);
            }
        }
    }

    pub(super) fn answered(&mut self, ticket: &Ticket, reply: ActionResult) {
        let Some(consultation) = self.consultations.by_serial.remove(&ticket.serial) else { return };
        let Some(pod) = self.queue.get(&ticket.pod).map(|entry| entry.pod.clone()) else { return };
        let Consultation { mut answers, asked, outdated_by, .. } = consultation;
        match reply {
            ActionResult::Devices(findings) => match findings.error() {
                Some(cause) => return self.retry_after_error(&pod, filter_error(Plugin::DynamicResources, cause)),
                None => answers.absorb(findings),
            },
            ActionResult::Extenders(Ok(verdicts)) => {
                for (node, verdict) in verdicts {
                    answers.verdicts.entry(node).and_modify(|slot| *slot = Some(verdict));
                }
            }
            ActionResult::Victims(Ok(victims)) => answers.victims = Some(victims),
            ActionResult::Extenders(Err(message)) | ActionResult::Victims(Err(message)) => {
                return self.retry_after_error(&pod, message);
            }
            ActionResult::Written(_) | ActionResult::Evicted { .. } => {}
        }
        self.attempt(&pod, answers);
        // Events during the wait are replayed: a refusal that rests on an outdated answer does not stand.
        if let Some(next) = self.consultations.of(&ticket.pod) {
            next.asked.add(asked);
            next.outdated_by = outdated_by;
        } else if let Some(trigger) = outdated_by.filter(|_| self.queue.is_blocked_by(&ticket.pod, asked)) {
            self.queue.requeue(&ticket.pod, trigger);
        }
    }
}
