//! What one node needs for one DaemonSet, and how it counts in the status and in a rollout.
//!
//! The rules of a rollout are those of `pkg/controller/daemon/update.go`.

use std::sync::Arc;

use jiff::Timestamp;
use model::Pod;

use super::{
    counts::{Count, Counts},
    placement::{Eligibility, GENERATION_LABEL},
    record::{DaemonSet, Strategy},
};
use crate::history::POD_REVISION_LABEL;

#[derive(Default)]
pub(super) struct NodePlan {
    pub(super) counts: Counts,
    /// These two are due whatever the rollout's limit.
    pub(super) create: bool,
    pub(super) delete: Vec<Arc<Pod>>,
    /// An available pod of an older revision, which waits for its turn.
    pub(super) outdated: Option<Arc<Pod>>,
    /// When time alone changes the plan.
    pub(super) expires: Option<Timestamp>,
}

pub(super) struct Rules<'a> {
    pub(super) set: &'a DaemonSet,
    /// Of the newest revision.
    pub(super) hash: &'a str,
    pub(super) now: Timestamp,
}

impl Rules<'_> {
    /// A failed pod stays until `backoff_ends`.
    pub(super) fn plan(&self, node: Eligibility, mut pods: Vec<Arc<Pod>>, backoff_ends: Option<Timestamp>) -> NodePlan {
        pods.retain(|pod| !(pod.finished && pod.meta.deleting));
        pods.sort_by_cached_key(|pod| (pod.node_name.is_none(), pod.lifecycle().created, pod.meta.name.clone()));
        let mut plan = NodePlan { counts: self.count(node, pods.first().map(|pod| &**pod)), ..NodePlan::default() };
        let live = pods.iter().filter(|pod| !pod.meta.deleting).cloned();
        match node {
            // The pod garbage collector takes those that are bound.
            Eligibility::NoSuchNode => plan.delete.extend(live.filter(|pod| pod.node_name.is_none())),
            Eligibility::Unwanted => plan.delete.extend(live),
            Eligibility::Wanted | Eligibility::Allowed => {
                let (ended, running): (Vec<_>, Vec<_>) = live.partition(|pod| pod.finished);
                let backoff_ends = backoff_ends.filter(|ends| *ends > self.now);
                let waits = |pod: &Pod| pod.lifecycle().failed && backoff_ends.is_some();
                let available_from =
                    pods.iter().filter_map(|pod| pod.lifecycle().available_from(self.set.min_ready_seconds));
                let backoff_ends = backoff_ends.filter(|_| ended.iter().any(|pod| waits(pod)));
                plan.expires = available_from.filter(|at| *at > self.now).chain(backoff_ends).min();
                plan.delete.extend(ended.iter().filter(|pod| !waits(pod)).cloned());
                let is_wanted = node == Eligibility::Wanted;
                match self.set.strategy {
                    Strategy::MaxSurge(_) => self.with_surge(&mut plan, is_wanted, running, !ended.is_empty()),
                    _ if pods.is_empty() && !is_wanted => {}
                    _ => {
                        plan.create = pods.is_empty();
                        self.without_surge(&mut plan, &running);
                    }
                }
            }
        }
        plan
    }

    /// The oldest pod speaks for its node.
    fn count(&self, node: Eligibility, oldest: Option<&Pod>) -> Counts {
        let mut counts = Counts::default();
        counts.set(Count::Occupied, oldest.is_some());
        counts.set(Count::Desired, node == Eligibility::Wanted);
        match (node, oldest) {
            (Eligibility::Wanted, Some(pod)) => {
                counts.set(Count::Scheduled, true);
                counts.set(Count::Ready, is_ready(pod));
                counts.set(Count::Available, self.is_available(pod));
                counts.set(Count::Updated, self.is_updated(pod));
            }
            (Eligibility::Allowed | Eligibility::Unwanted, Some(_)) => counts.set(Count::Misscheduled, true),
            (Eligibility::NoSuchNode, _) | (_, None) => {}
        }
        counts
    }

    fn without_surge(&self, plan: &mut NodePlan, running: &[Arc<Pod>]) {
        plan.delete.extend(running.iter().skip(1).cloned());
        plan.counts.set(Count::InProgress, !matches!(running, [pod] if self.is_available(pod)));
        match running {
            [pod] if self.is_updated(pod) || self.set.strategy == Strategy::OnDelete => {}
            [pod] if self.is_available(pod) => plan.outdated = Some(pod.clone()),
            [pod] => plan.delete.push(pod.clone()),
            _ => {}
        }
    }

    /// No pod is made beside one that has ended, or a failed pod's backoff would hold nothing back.
    fn with_surge(&self, plan: &mut NodePlan, is_wanted: bool, running: Vec<Arc<Pod>>, has_ended_pod: bool) {
        let (new, old): (Vec<_>, Vec<_>) = running.into_iter().partition(|pod| self.is_updated(pod));
        plan.delete.extend(new.iter().skip(1).chain(old.iter().skip(1)).cloned());
        plan.counts.set(Count::Serving, old.first().or(new.first()).is_some_and(|pod| self.is_available(pod)));
        match (old.first(), new.first()) {
            (None, None) => plan.create = is_wanted && !has_ended_pod,
            (None, Some(_)) => {}
            (Some(old), Some(new)) if self.is_available(new) || !is_ready(old) => plan.delete.push(old.clone()),
            (Some(_), new) if new.is_some() || has_ended_pod => plan.counts.set(Count::InProgress, true),
            (Some(old), _) if self.is_available(old) => plan.outdated = Some(old.clone()),
            (Some(_), _) if is_wanted => plan.create = true,
            (Some(old), _) => plan.delete.push(old.clone()),
        }
    }

    fn is_available(&self, pod: &Pod) -> bool {
        !pod.finished && pod.lifecycle().is_available(self.set.min_ready_seconds, self.now)
    }

    pub(super) fn is_updated(&self, pod: &Pod) -> bool {
        let has = |label, value: &str| pod.labels.get_str(label).is_some_and(|own| own == value);
        has(POD_REVISION_LABEL, self.hash)
            || self.set.template_generation.as_ref().is_some_and(|it| has(GENERATION_LABEL, it))
    }
}

fn is_ready(pod: &Pod) -> bool {
    !pod.finished && pod.lifecycle().ready_since.is_some()
}
