//! An attempt that goes on past the first refusal, and keeps each plugin's score.

use std::time::Duration;

use super::filters::{Filters, Refusal};
use super::{Attempt, Caches, Decision, Preemption, Question};
use crate::Plugin;
use crate::cluster::{NodeId, NodeSet};
use crate::explain::{Explanation, Finding, NodeReport, Rating, Witness};

impl Attempt<'_> {
    pub(crate) fn rate(&mut self, caches: &mut Caches, node: Option<NodeId>, clock: &dyn Fn() -> Duration) -> Rating {
        let Self { world, profile, pod, .. } = *self;
        let Ok(mut filters) = Filters::new(world, profile, pod, caches.topology.get(world, profile, pod)) else {
            return Rating { score: None, best: None };
        };
        let appraisal = caches.appraisals.get(world, profile, pod);
        let mut feasible = filters.feasible(Some(&appraisal.fitting));
        self.search_devices(&filters, &feasible, clock);
        if filters.claims.is_some() {
            for (id, node) in world.cluster.nodes(&feasible.clone()) {
                feasible.set(id, self.answers.device_rejection(filters.claims.as_ref(), node).is_none());
            }
        }
        let scores = self.score(&filters, appraisal, &feasible);
        let score = node.filter(|&id| feasible.contains(id)).map(|id| scores.total(id));
        Rating { score, best: feasible.ones().map(|id| scores.total(id)).max() }
    }

    pub(crate) fn explain(mut self, caches: &mut Caches, clock: &dyn Fn() -> Duration) -> Explanation {
        let mut explanation = self.survey(caches, clock);
        if explanation.fits() {
            return explanation;
        }
        match self.decide(caches) {
            Decision::Fail(failure) => {
                explanation.summary = Some(failure.summary);
                explanation.preemption = match failure.preemption {
                    Preemption::Disabled => None,
                    Preemption::Declined(why) => Some(Err(why.to_owned())),
                    Preemption::Hopeless(why) => Some(Err(why)),
                    Preemption::Chosen(candidate) => Some(Ok(candidate)),
                };
            }
            Decision::Error(error) => explanation.summary = Some(error),
            Decision::Place(..) | Decision::Ask(_) | Decision::NoNodes => {}
        }
        explanation
    }

    fn survey(&mut self, caches: &mut Caches, clock: &dyn Fn() -> Duration) -> Explanation {
        let Self { world, pod, .. } = *self;
        let (cluster, mut profile, mut explanation) = (&world.cluster, self.profile.clone(), Explanation::default());
        // A plugin that refuses the pod outright is left out, to hear what the others have to say.
        while let Err(Refusal::Unschedulable(plugin, why) | Refusal::Error(plugin, why)) =
            Filters::new(world, &profile, pod, (None, None))
        {
            if explanation.refusals.iter().all(|known| *known.message != *why) {
                explanation.refusals.push(Finding::stated(Some(plugin), why));
            }
            profile.pre_filter.retain(|other| *other != plugin);
            profile.filter.retain(|other| *other != plugin);
        }
        let Ok(mut filters) = Filters::new(world, &profile, pod, caches.topology.get(world, &profile, pod)) else {
            return explanation;
        };
        self.search_devices(&filters, &cluster.live, clock);
        let failure = self.answers.findings.as_ref().and_then(|findings| findings.error());
        explanation.refusals.extend(failure.map(|why| Finding::stated(Some(Plugin::DynamicResources), why)));

        let (witness, mut feasible) = (Witness::new(world, &profile, pod), cluster.empty_set());
        for (id, node) in cluster.nodes(&cluster.live) {
            let mut findings = filters.findings(id, &witness);
            let devices = self.answers.device_rejection(filters.claims.as_ref(), node).into_iter();
            let stated = |plugin| move |reason| Finding::stated(Some(plugin), format!("{reason}"));
            findings.extend(devices.flat_map(|rejection| rejection.reasons).map(stated(Plugin::DynamicResources)));
            if findings.is_empty()
                && let Err(unnamed) = filters.check_node(id)
            {
                findings.extend(unnamed.reasons.into_iter().map(stated(Plugin::NodeAffinity)));
            }
            feasible.set(id, findings.is_empty());
            explanation.nodes.push(NodeReport { node: node.clone(), findings, scores: Vec::new() });
        }
        let scores = self.score(&filters, caches.appraisals.get(world, &profile, pod), &feasible);
        let passed = explanation.nodes.iter_mut().filter(|report| report.findings.is_empty());
        passed.zip(feasible.ones()).for_each(|(report, id)| report.scores.extend(scores.parts(id)));
        explanation
    }

    fn search_devices(&mut self, filters: &Filters<'_>, nodes: &NodeSet, clock: &dyn Fn() -> Duration) {
        let question = filters.claims.as_ref().and_then(|claims| self.answers.search(self.world, claims, nodes));
        if let Some(Question::Devices(search)) = question {
            self.answers.absorb(search.run(self.profile.device_filter_timeout, clock));
        }
    }
}
