//! DefaultPreemption: which pods have to go, and from which node.

use std::cmp::Reverse;
use std::sync::Arc;

use model::{Pod, Text, Uid};

use super::Attempt;
use super::answers::Question;
use super::filters::Filters;
use crate::Candidate;
use crate::cluster::{NodeId, NodeSet};
use crate::rejection::{Blockers, Histogram, Reason, Rejection};

const NEVER: &str = "not eligible due to preemptionPolicy=Never.";
const WAITING: &str = "not eligible due to a terminating pod on the nominated node.";
const DETACHING: &str = "not eligible due to a volume that has yet to be detached from the nominated node.";
const DETACHING_ELSEWHERE: &str = "not eligible due to a volume that has yet to be detached from a suitable node.";
const VETOED: &str = "no candidate node for preemption";

pub(crate) enum Preemption {
    Disabled,
    /// The pod keeps any nomination that it has.
    Declined(&'static str),
    /// No node would do. The pod loses its nomination.
    Hopeless(String),
    Chosen(Candidate),
}

/// A pod that has not started yet counts as the youngest.
fn started(pod: &Pod) -> u32 {
    pod.start_time.unwrap_or(u32::MAX)
}

fn sort_by_importance(pods: &mut [&Arc<Pod>]) {
    pods.sort_unstable_by_key(|pod| (Reverse(pod.priority), started(pod), &pod.meta.uid));
}

/// Less is better.
fn harm(candidate: &Candidate) -> impl Ord + use<> {
    let victims = &candidate.victims;
    let top = victims.first().map(|victim| (victim.priority, started(victim)));
    // The offset keeps every term positive, so that one more victim never looks better.
    let sum: i64 = victims.iter().map(|victim| i64::from(victim.priority) - i64::from(i32::MIN)).sum();
    (candidate.budget_violations, top.map(|(priority, _)| priority), sum, victims.len(), Reverse(top.map(|(_, at)| at)))
}

impl<'a> Attempt<'a> {
    fn may_preempt(&self) -> Result<(), Preemption> {
        match (self.profile.preempts(), self.pod.node_rules.never_preempts) {
            (false, _) => Err(Preemption::Disabled),
            (_, true) => Err(Preemption::Declined(NEVER)),
            _ => Ok(()),
        }
    }

    fn hopeless(&self, mut histogram: Histogram, resolvable: usize) -> Preemption {
        let nodes = self.world.cluster.node_count();
        histogram.add(Reason::PreemptionNotHelpful, nodes - resolvable);
        Preemption::Hopeless(histogram.message(nodes))
    }

    pub(super) fn preemption_without_candidates(&self) -> Preemption {
        self.may_preempt().err().unwrap_or_else(|| self.hopeless(Histogram::default(), 0))
    }

    /// Adds to `blockers` whatever stands in the way even without the victims.
    pub(super) fn preempt<'f>(
        &mut self,
        filters: &mut Filters<'f>,
        resolvable: &NodeSet,
        blockers: &mut Blockers,
    ) -> Result<Preemption, Question>
    where
        'a: 'f,
    {
        let Self { world, pod, .. } = *self;
        if let Err(declined) = self.may_preempt() {
            return Ok(declined);
        }
        let nominated = world.nominated_node(pod).filter(|&id| resolvable.contains(id));
        if nominated.is_some() && world.awaits_victims(pod) {
            return Ok(Preemption::Declined(WAITING));
        }
        if let Some(why) = self.awaited_detach(filters, resolvable, nominated)? {
            return Ok(Preemption::Declined(why));
        }
        let mut with_victims = world.cluster.empty_set();
        with_victims.extend(resolvable.ones().filter(|&id| world.cluster.has_pods_below(id, pod.priority)));
        if let Some(question) = filters.claims.as_ref().and_then(|c| self.answers.search(world, c, &with_victims)) {
            return Err(question);
        }

        let (resolvable, mut nodes) = (resolvable.count_ones(..), with_victims.ones().collect::<Vec<_>>());
        let mut histogram = Histogram::default();
        histogram.add(Reason::NoVictims, resolvable - nodes.len());
        // Starting from its nominated node keeps a pod there unless another is better.
        let start = nodes.iter().position(|&id| Some(id) == nominated);
        let start = start.unwrap_or_else(|| self.random.usize(..nodes.len().max(1)));
        nodes.rotate_left(start);
        let enough = (resolvable * usize::from(self.profile.min_candidate_nodes_percentage) / 100)
            .max(self.profile.min_candidate_nodes_absolute as usize);
        let (mut candidates, mut for_extenders, mut any_harmless) = (Vec::new(), Vec::new(), false);
        for id in nodes {
            match self.fewest_victims(filters, id) {
                Ok(candidate) if candidate.victims.is_empty() => for_extenders.push(candidate),
                Ok(candidate) => {
                    any_harmless |= candidate.budget_violations == 0;
                    candidates.push(candidate);
                }
                Err(rejection) => {
                    blockers.add(rejection.by);
                    histogram.add_node(rejection);
                }
            }
            if any_harmless && candidates.len() >= enough {
                break;
            }
        }
        candidates.append(&mut for_extenders);
        if candidates.is_empty() {
            return Ok(self.hopeless(histogram, resolvable));
        }
        if self.extenders_preempt() {
            let Some(approved) = &self.answers.victims else { return Err(Question::Victims(candidates)) };
            candidates = approved.iter().filter_map(|(node, victims)| self.confirm(filters, node, victims)).collect();
            if candidates.is_empty() {
                blockers.add(Blockers::EXTENDER);
            }
        }
        let risk = |candidate: &Candidate| world.failed_evictions.risk(&candidate.victims, self.now);
        let best = candidates.into_iter().min_by_key(|one| (one.budget_violations, risk(one), harm(one)));
        Ok(best.map_or(Preemption::Declined(VETOED), Preemption::Chosen))
    }

    /// Gives a reason to evict nobody if some node will fit once its unused volumes are detached.
    fn awaited_detach(
        &mut self,
        filters: &mut Filters<'_>,
        resolvable: &NodeSet,
        nominated: Option<NodeId>,
    ) -> Result<Option<&'static str>, Question> {
        if self.pod.volumes.is_empty() {
            return Ok(None);
        }
        let world = self.world;
        let mut nodes = world.cluster.empty_set();
        nodes.extend(resolvable.ones().filter(|&id| filters.fits_only_after_detaches(id)));
        let claims = filters.claims.as_ref();
        if let Some(question) = claims.and_then(|claims| self.answers.search(world, claims, &nodes)) {
            return Err(question);
        }
        let suitable =
            world.cluster.nodes(&nodes).filter(|(_, node)| self.answers.device_rejection(claims, node).is_none());
        let on_nominated = suitable.map(|(id, _)| Some(id) == nominated).max();
        Ok(on_nominated.map(|on_nominated| if on_nominated { DETACHING } else { DETACHING_ELSEWHERE }))
    }

    fn extenders_preempt(&self) -> bool {
        self.config.extenders_for(self.pod).any(|extender| extender.preempts)
    }

    /// Takes off every less important pod, then puts back as many as still leave room.
    fn fewest_victims<'f>(&self, filters: &mut Filters<'f>, id: NodeId) -> Result<Candidate, Rejection>
    where
        'a: 'f,
    {
        let no_victims = || Rejection::resolvable(Blockers::default(), Reason::NoVictims);
        let (mut trial, node) = filters.preemption_trial(id).zip(self.world.cluster.node(id)).ok_or_else(no_victims)?;
        let mut lower: Vec<_> = self.world.cluster.pods_below(id, self.pod.priority).collect();
        lower.iter().for_each(|pod| filters.take_off(&mut trial, pod));
        let rejection =
            filters.check(&mut trial).err().or_else(|| self.answers.device_rejection(filters.claims.as_ref(), node));
        if let Some(rejection) = rejection {
            lower.iter().for_each(|pod| filters.put_back(&mut trial, pod));
            return Err(rejection);
        }

        sort_by_importance(&mut lower);
        let overdrawn = self.world.budgets.overdrawn_by(&lower, self.now);
        let (mut victims, mut budget_violations) = (Vec::new(), 0);
        for protected in [true, false] {
            for (pod, _) in lower.iter().zip(&overdrawn).filter(|(_, overdrawn)| **overdrawn == protected) {
                filters.put_back(&mut trial, pod);
                if filters.check(&mut trial).is_err() {
                    filters.take_off(&mut trial, pod);
                    victims.push(*pod);
                    budget_violations += usize::from(protected);
                }
            }
        }
        victims.iter().for_each(|pod| filters.put_back(&mut trial, pod));
        // An extender that refused the node may know whose removal would change its mind.
        if victims.is_empty() && !(self.extenders_preempt() && self.answers.extender_rejection(node).is_some()) {
            return Err(no_victims());
        }
        sort_by_importance(&mut victims);
        Ok(Candidate { node: node.name.clone(), victims: victims.into_iter().cloned().collect(), budget_violations })
    }

    /// Checks the extenders' choice against the node as it is now.
    fn confirm<'f>(&self, filters: &mut Filters<'f>, node: &Text, chosen: &[Uid]) -> Option<Candidate>
    where
        'a: 'f,
    {
        let id = self.world.cluster.find(node)?;
        // Sparing only some of them could leave too little of what the extenders count.
        let is_protected = |pod: &Arc<Pod>| pod.priority >= self.pod.priority && chosen.contains(&pod.meta.uid);
        if self.world.cluster.pods(id).iter().any(is_protected) {
            return None;
        }
        let mut trial = filters.preemption_trial(id)?;
        let lower = self.world.cluster.pods_below(id, self.pod.priority);
        let mut victims: Vec<_> = lower.filter(|pod| chosen.contains(&pod.meta.uid)).collect();
        sort_by_importance(&mut victims);
        victims.iter().for_each(|pod| filters.take_off(&mut trial, pod));
        let fits = filters.check(&mut trial).is_ok();
        victims.iter().for_each(|pod| filters.put_back(&mut trial, pod));
        let budget_violations = self.world.budgets.overdrawn_by(&victims, self.now).into_iter().filter(|o| *o).count();
        let victims: Vec<_> = victims.into_iter().cloned().collect();
        (fits && !victims.is_empty()).then(|| Candidate { node: node.clone(), victims, budget_violations })
    }
}
