//! Attempts that wait for an extender or a device search.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use devices::Findings;
use model::{Pod, Uid};

use super::Engine;
use crate::attempt::{Answers, Question, filter_error};
use crate::rejection::Blockers;
use crate::{Action, Plugin, Profile, Reply, Ticket};

/// Other pods wait this long for an answer, so that a prompt one keeps the queue's order and a slow one stalls nothing.
const PATIENCE: Duration = Duration::from_millis(100);
const MAX_OUTSTANDING: usize = 64;

struct Consultation {
    pod: Arc<Pod>,
    asked_at: Duration,
    answers: Answers,
    /// Whose answers, given or awaited, an event could outdate.
    asked: Blockers,
    outdated: bool,
}

#[derive(Default)]
pub(super) struct Consultations {
    by_serial: BTreeMap<u64, Consultation>,
    /// Pods that had a question while too many were outstanding.
    deferred: VecDeque<Uid>,
    latest_findings: Option<Findings>,
}

impl Consultations {
    pub(super) fn paused_until(&self, now: Duration) -> Option<Duration> {
        self.by_serial.values().next().map(|oldest| oldest.asked_at + PATIENCE).filter(|until| now < *until)
    }

    /// The pods of one workload ask for the same devices, so each starts from what the last one found.
    pub(super) fn head_start(&mut self, pod: &Pod) -> Answers {
        let mut answers = Answers::default();
        answers.findings = self.latest_findings.take_if(|_| !pod.claims.is_empty());
        answers
    }

    pub(super) fn keep_findings(&mut self, answers: Answers) {
        if answers.findings.is_some() {
            self.latest_findings = answers.findings;
        }
    }

    pub(super) fn note_event(&mut self, helps: impl Fn(&Pod, Blockers) -> bool) {
        for consultation in self.by_serial.values_mut() {
            consultation.outdated = consultation.outdated || helps(&consultation.pod, consultation.asked);
        }
    }

    /// Returns whether the pod was waiting for an answer.
    pub(super) fn cancel(&mut self, pod: &Uid) -> bool {
        let before = self.by_serial.len();
        self.by_serial.retain(|_, consultation| consultation.pod.meta.uid != *pod);
        self.by_serial.len() < before
    }

    fn of(&mut self, pod: &Uid) -> Option<&mut Consultation> {
        self.by_serial.values_mut().find(|consultation| consultation.pod.meta.uid == *pod)
    }
}

impl Engine {
    pub(super) fn ask(&mut self, profile: &Profile, pod: &Arc<Pod>, question: Question, answers: Answers) {
        if self.consultations.by_serial.len() >= MAX_OUTSTANDING {
            self.consultations.deferred.push_back(pod.meta.uid.clone());
            return self.queue.hold(&pod.meta.uid);
        }
        let ticket = self.ticket(pod);
        let asked =
            if matches!(question, Question::Devices(_)) { Plugin::DynamicResources.into() } else { Blockers::EXTENDER };
        let consultation = Consultation { pod: pod.clone(), asked_at: self.now, answers, asked, outdated: false };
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
        while self.consultations.by_serial.len() < MAX_OUTSTANDING
            && let Some(uid) = self.consultations.deferred.pop_front()
        {
            if self.queue.is_held(&uid) {
                return self.queue.activate(&uid);
            }
        }
    }

    pub(super) fn answered(&mut self, ticket: &Ticket, reply: Reply) {
        let Some(consultation) = self.consultations.by_serial.remove(&ticket.serial) else { return };
        let Some(pod) = self.queue.get(&ticket.pod).map(|entry| entry.pod.clone()) else { return };
        let Consultation { mut answers, asked, outdated, .. } = consultation;
        match reply {
            Reply::Devices(findings) => match findings.error() {
                Some(cause) => return self.retry_after_error(&pod, filter_error(Plugin::DynamicResources, cause)),
                None => answers.absorb(findings),
            },
            Reply::Extenders(Ok(verdicts)) => {
                for (node, verdict) in verdicts {
                    answers.verdicts.entry(node).and_modify(|slot| *slot = Some(verdict));
                }
            }
            Reply::Victims(Ok(victims)) => answers.victims = Some(victims),
            Reply::Extenders(Err(message)) | Reply::Victims(Err(message)) => {
                return self.retry_after_error(&pod, message);
            }
            Reply::Written(_) | Reply::Evicted { .. } => {}
        }
        self.attempt(&pod, answers);
        // Events during the wait are replayed: a refusal that rests on an outdated answer does not stand.
        if let Some(next) = self.consultations.of(&ticket.pod) {
            next.asked.add(asked);
            next.outdated = outdated;
        } else if outdated && self.queue.is_blocked_by(&ticket.pod, asked) {
            self.queue.requeue(&ticket.pod);
        }
    }
}
