//! Pods that no filter can tell apart.

use model::{NodeRules, Pod, PodRules, Requests, Selector, Shared, Text, Uid};

use super::AntiAffinities;
use crate::world::World;
use crate::{Config, DefaultSpread};

/// What fails for one pod of a class fails for all of them, with the same message.
///
/// Labels count only by the selectors that match them, so the pods of an Indexed Job share a class. When a new
/// selector matches some of a parked class, those can only fit on fewer nodes. The first of them to be attempted has
/// another class by then, so it does not speak for the rest.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Class {
    /// Set for a pod whose fate depends on who it is.
    only: Option<Uid>,
    pub(super) namespace: Text,
    pub(super) priority: i32,
    pub(super) requests: Shared<Requests>,
    pub(super) node_rules: Shared<NodeRules>,
    pub(super) pod_rules: Shared<PodRules>,
    /// The selectors in other pods' required anti-affinity that match.
    pub(super) repelled_by: Vec<Shared<Selector>>,
    /// Whether each of the pod's own selectors for affinity and spreading matches it.
    selects_itself: Vec<bool>,
    /// Set if default spread constraints can refuse the pod. Holds their selector, if it has one.
    pub(super) siblings: Option<Option<Selector>>,
}

impl Class {
    pub(crate) fn of(pod: &Pod, config: &Config, world: &World, anti_affinities: &AntiAffinities) -> Shared<Self> {
        let rules = &pod.pod_rules;
        let is_alone = !pod.volumes.is_empty()
            || !pod.claims.is_empty()
            || world.devices.has_extended_claim(pod)
            || world.nominations.node_of(&pod.meta.uid).is_some()
            || config.extenders_for(pod).next().is_some();
        let must_spread_by_default = rules.spread.is_empty()
            && config.profile_of(pod).is_some_and(|profile| match &profile.default_spread {
                DefaultSpread::System => false,
                DefaultSpread::List(constraints) => constraints.iter().any(|constraint| constraint.required),
            });
        let siblings = must_spread_by_default.then(|| world.workloads.siblings_of(pod));
        let own = (rules.affinity.iter().map(|term| &term.selector))
            .chain(rules.spread.iter().filter(|constraint| constraint.required).map(|constraint| &constraint.selector))
            .chain(siblings.iter().flatten());
        Shared::new(Self {
            only: is_alone.then(|| pod.meta.uid.clone()),
            namespace: pod.meta.namespace.clone(),
            priority: pod.priority,
            requests: pod.requests.clone(),
            node_rules: pod.node_rules.clone(),
            pod_rules: rules.clone(),
            repelled_by: anti_affinities.matching(&pod.labels),
            selects_itself: own.map(|selector| selector.matches(&pod.labels)).collect(),
            siblings,
        })
    }

    pub(crate) fn has_one_pod(&self) -> bool {
        self.only.is_some()
    }
}

/// Whether an attempt would treat two versions of a pending pod the same, if they had the same labels.
pub(crate) fn alike_but_for_labels(old: &Pod, new: &Pod) -> bool {
    fn inputs(pod: &Pod) -> impl PartialEq {
        let pending = pod.pending.as_ref().map(|pending| (&pending.gates, pending.unsupported_field));
        let rules = (&pod.requests, &pod.node_rules, &pod.pod_rules, &pod.volumes, &pod.claims);
        (&pod.meta.owners, pod.meta.deleting, pod.priority, pod.unreadable, rules, pending)
    }
    inputs(old) == inputs(new)
}
