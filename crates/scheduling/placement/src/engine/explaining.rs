//! Questions about a pod that change no decision. Extenders are not consulted.

use std::time::Duration;

use model::{Pod, Text};

use super::Engine;
use crate::attempt::{Answers, Attempt, Caches};
use crate::{Config, Explanation, Finding, Plugin, Profile, Rating};

impl Engine {
    /// How `node` compares with the best node for the pod, or `None` if no profile has the pod's scheduler name.
    ///
    /// A pod that occupies a node is judged as if it did not. `clock` times the search for unallocated devices.
    pub fn rate(&mut self, pod: &Pod, node: &Text, clock: &dyn Fn() -> Duration) -> Option<Rating> {
        let config = self.config.clone();
        let (profile, id) = (config.profile_of(pod)?, self.world.cluster.find(node));
        Some(self.examine(&config, profile, pod, |mut attempt, caches| attempt.rate(caches, id, clock)))
    }

    /// Every reason against every node, and the scores of the rest. The arguments are as for [`Engine::rate`], but a
    /// pod of an unknown scheduler is refused for that, and otherwise judged by the first profile.
    pub fn explain(&mut self, pod: &Pod, clock: &dyn Fn() -> Duration) -> Explanation {
        let config = Config { extenders: Vec::new(), ..(*self.config).clone() };
        let own = config.profile_of(pod);
        let Some(profile) = own.or(config.profiles.first()) else { return Explanation::default() };
        let mut explanation = self.examine(&config, profile, pod, |attempt, caches| attempt.explain(caches, clock));
        let unknown = || Finding::stated(None, format!("no scheduler is named {:?}", pod.scheduler_name()));
        let holds: Vec<_> = own.is_none().then(unknown).into_iter().chain(self.holds(profile, pod)).collect();
        if !holds.is_empty() {
            (explanation.summary, explanation.preemption) = (None, None);
            explanation.refusals.splice(..0, holds);
        }
        explanation
    }

    /// What keeps a pending pod from being attempted at all.
    fn holds(&self, profile: &Profile, pod: &Pod) -> Vec<Finding> {
        let Some(pending) = &pod.pending else { return Vec::new() };
        let gates: Vec<_> = pending.gates.iter().map(Text::as_str).collect();
        let gated = (!gates.is_empty()).then(|| format!("waiting for scheduling gates: [{}]", gates.join(" ")));
        let holds = [
            (Some(Plugin::SchedulingGates), gated),
            (None, pod.meta.deleting.then(|| "the pod is being deleted".to_owned())),
            (None, pod.unreadable.then(|| "the pod cannot be decoded".to_owned())),
            (None, pending.unsupported_field.map(|field| format!("sternpost does not support {field}"))),
        ];
        let enabled = holds.into_iter().filter(|(plugin, _)| plugin.is_none_or(|p| profile.pre_enqueue.contains(&p)));
        enabled.filter_map(|(plugin, why)| Some(Finding::stated(plugin, why?))).collect()
    }

    fn examine<T>(
        &mut self,
        config: &Config,
        profile: &Profile,
        pod: &Pod,
        ask: impl FnOnce(Attempt<'_>, &mut Caches) -> T,
    ) -> T {
        self.without(pod, |engine| {
            let (answers, random) = (&mut Answers::default(), &mut engine.random.clone());
            let attempt = Attempt { world: &engine.world, config, profile, pod, now: engine.now, answers, random };
            ask(attempt, &mut engine.caches)
        })
    }

    /// Asks a question while the pod is off any node that it occupies.
    pub(super) fn without<T>(&mut self, pod: &Pod, ask: impl FnOnce(&mut Self) -> T) -> T {
        let node = pod.node_name.clone().or_else(|| self.assumed_node(&pod.meta.uid));
        let removed = node.and_then(|node| Some((self.world.cluster.remove_pod(&node, &pod.meta.uid)?, node)));
        // The pod is back before anyone could be woken, so the hints are dropped.
        if let Some((held, node)) = &removed {
            let _ = self.world.volumes.pod_removed(held, node);
        }
        let answer = ask(self);
        if let Some((held, node)) = removed {
            let _ = self.world.volumes.pod_added(&held, &node);
            self.world.cluster.add_pod(&node, held);
        }
        answer
    }
}
