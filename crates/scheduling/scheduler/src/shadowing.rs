//! Holds what a rehearsing engine would do against what the cluster's scheduler does.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use metrics::Histogram;
use model::{Pod, Text, Uid};
use placement::{Engine, Note, ObjectChange, Rating, Report};
use shadow::{Comparison, IntendedWrite, Outcome};
use tokio::time::{Instant, sleep_until};

use crate::CONTROLLER;

/// Bindings land out of order, and watches lag behind each other, so a node may seem unfit for a moment.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(2);

/// Which of several equal nodes gets a binding is chance, so bindings are compared by score.
#[derive(Clone, PartialEq)]
enum Course {
    Bind,
    Refuse,
    PreemptOn(Text),
}

pub(crate) struct Shadow {
    comparison: Comparison<Uid, Course>,
    /// The last course for each pending pod, so that repeated attempts count once.
    courses: HashMap<Uid, Course>,
    /// Bound pods that did not seem to fit.
    doubts: VecDeque<(Instant, Arc<Pod>)>,
    score_ratios: Histogram,
}

pub(crate) enum Due {
    Comparison(Uid),
    SecondLook,
}

impl Shadow {
    pub(crate) fn new() -> Self {
        let help = "The score of the node that the cluster chose, over the best score";
        let buckets = [0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999];
        Self {
            comparison: Comparison::new(CONTROLLER),
            courses: HashMap::new(),
            doubts: VecDeque::new(),
            score_ratios: metrics::histogram("sternpost_shadow_node_score_ratio", help, buckets),
        }
    }

    pub(crate) fn note(&mut self, note: Note) {
        match note {
            Note::WouldBind { pod, node } => self.foresee(&pod, Course::Bind, format_args!("bind the pod to {node}")),
            Note::WouldPreempt { pod, candidate } => {
                let victims: Vec<_> = candidate.victims.iter().map(|victim| victim.meta.to_string()).collect();
                let action = format!("preempt {} on {}", victims.join(", "), candidate.node);
                self.foresee(&pod, Course::PreemptOn(candidate.node), action);
            }
            _ => {}
        }
    }

    pub(crate) fn refusal(&mut self, Report { pod, message, .. }: &Report) {
        // A nominated pod is waiting for its victims to go.
        if pod.meta.deleting || pod.nominated_node().is_some() {
            self.comparison.withdraw(&pod.meta.uid);
            self.courses.remove(&pod.meta.uid);
        } else {
            // Quoted, since the message can hold users' text.
            self.foresee(pod, Course::Refuse, format_args!("leave the pod pending with {message:?}"));
        }
    }

    pub(crate) fn pod_changed(&mut self, ObjectChange { old, new }: &ObjectChange<Pod>) {
        let Some(old) = old else { return };
        match new.as_ref().filter(|new| !new.finished) {
            Some(new) if new.node_name.is_none() => return self.compare_status(new),
            Some(_) => {}
            None => self.comparison.withdraw(&old.meta.uid),
        }
        self.courses.remove(&old.meta.uid);
    }

    /// The engine already counts the pod on its node.
    pub(crate) fn pod_bound(&mut self, before: &Pod, pod: Arc<Pod>, engine: &mut Engine) {
        if before.unreadable || before.pending.as_ref().is_some_and(|pending| pending.unsupported_field.is_some()) {
            let write = || IntendedWrite::new("leave the pod pending, since sternpost cannot judge it", &pod.meta);
            self.comparison.expect(pod.meta.uid.clone(), Course::Refuse, write);
            return self.comparison.settle(&pod.meta.uid, Outcome::Disagreed, "bound it");
        }
        let Some(rating) = engine.rate_its_node(&pod).filter(|_| !pod.finished) else { return };
        let (course, action) = match rating.best {
            Some(_) => (Course::Bind, "bind the pod"),
            None => (Course::Refuse, "leave the pod pending"),
        };
        self.comparison.expect(pod.meta.uid.clone(), course, || IntendedWrite::new(action, &pod.meta));
        let (Rating { score: Some(score), best: Some(best) }, Some(node)) = (rating, &pod.node_name) else {
            return self.doubts.push_back((Instant::now() + SECOND_LOOK_AFTER, pod));
        };
        self.score_ratios.observe(if score == best { 1.0 } else { score as f64 / best as f64 });
        let outcome = if score == best { Outcome::Agreed } else { Outcome::Compatible };
        let write = format_args!("bound it to {node}, which scores {score} where the best scores {best}");
        self.comparison.settle(&pod.meta.uid, outcome, write);
    }

    /// Cancel-safe. Pass the result to [`Shadow::attend`].
    pub(crate) async fn due(&self) -> Due {
        let second_look = self.doubts.front().map(|(at, _)| *at);
        tokio::select! {
            uid = self.comparison.due() => Due::Comparison(uid),
            () = sleep_until(second_look.unwrap_or_else(Instant::now)), if second_look.is_some() => Due::SecondLook,
        }
    }

    pub(crate) fn attend(&mut self, due: Due, engine: &mut Engine) {
        if let Due::Comparison(uid) = due {
            return self.comparison.lapse(&uid);
        }
        let Some((_, pod)) = self.doubts.pop_front() else { return };
        let (outcome, verdict) = match engine.rate_its_node(&pod).and_then(|rating| rating.score) {
            Some(_) => (Outcome::Inconclusive, "it fitted only a moment later"),
            None => (Outcome::Disagreed, "it does not fit"),
        };
        let node = pod.node_name.as_deref().unwrap_or_default();
        self.comparison.settle(&pod.meta.uid, outcome, format_args!("bound it to {node}, where {verdict}"));
    }

    fn foresee(&mut self, pod: &Pod, course: Course, action: impl Display) {
        let uid = &pod.meta.uid;
        let last = self.courses.insert(uid.clone(), course.clone());
        if last.is_none_or(|last| discriminant(&last) != discriminant(&course)) {
            self.comparison.withdraw(uid);
            self.comparison.expect(uid.clone(), course, || IntendedWrite::new(action, &pod.meta));
            self.compare_status(pod);
        }
    }

    /// A status that differs settles nothing, since either side may be about to try again.
    fn compare_status(&mut self, pod: &Pod) {
        let is_refused = pod
            .pending
            .as_ref()
            .and_then(|pending| pending.condition.as_ref())
            .is_some_and(|condition| condition.reason == "Unschedulable" || condition.reason == "SchedulerError");
        let uid = &pod.meta.uid;
        match (self.comparison.expected(uid), pod.nominated_node()) {
            (Some(Course::Refuse), None) if is_refused => self.comparison.settle(uid, Outcome::Agreed, "did so"),
            (Some(Course::PreemptOn(ours)), Some(theirs)) => {
                let outcome = if ours == theirs { Outcome::Agreed } else { Outcome::Compatible };
                self.comparison.settle(uid, outcome, format_args!("preempted on {theirs}"));
            }
            _ => {}
        }
    }
}
