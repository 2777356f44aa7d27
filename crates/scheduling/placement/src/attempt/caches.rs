//! Work that is kept from one attempt to the next, each piece keyed by just what it depends on.

use model::{NodeRules, Pod, PodRules, Requests, Selector, Shared, Text};

use super::shortcuts::Shortcuts;
use crate::cluster::Cache;
use crate::plugins::pod_affinity::{Affinity, Subject};
use crate::plugins::resources::{Appraisal, Appraiser};
use crate::plugins::spread::{Spread, default_constraints};
use crate::world::World;
use crate::{DefaultSpread, Profile};

const CLASSES: usize = if cfg!(test) { 8 } else { 256 };

#[derive(Clone, PartialEq, Eq, Hash)]
struct SpreadKey {
    namespace: Text,
    /// These name the profile too.
    node_rules: Shared<NodeRules>,
    pod_rules: Shared<PodRules>,
    siblings: Option<Selector>,
}

pub(crate) struct Caches {
    pub(super) topology: Topologies,
    pub(super) appraisals: Appraisals,
    pub(super) shortcuts: Shortcuts,
}

pub(super) struct Topologies {
    spreads: Cache<SpreadKey, Spread>,
    affinities: Cache<Subject, Affinity>,
}

pub(super) struct Appraisals(Cache<(Text, Shared<Requests>), Appraisal>);

impl Default for Caches {
    fn default() -> Self {
        Self {
            topology: Topologies { spreads: Cache::new(CLASSES), affinities: Cache::new(CLASSES) },
            appraisals: Appraisals(Cache::new(CLASSES)),
            shortcuts: Shortcuts::default(),
        }
    }
}

impl Appraisals {
    pub(super) fn get(&mut self, world: &World, profile: &Profile, pod: &Pod) -> &Appraisal {
        let (cluster, key) = (&world.cluster, (profile.name.clone(), pod.requests.clone()));
        self.0.get(cluster, key, |_| Appraisal::new(cluster, Appraiser::new(profile, &pod.requests, world.features)))
    }
}

impl Topologies {
    /// Each is `None` when it cannot affect the pod.
    pub(super) fn get(
        &mut self,
        world: &World,
        profile: &Profile,
        pod: &Pod,
    ) -> (Option<&mut Spread>, Option<&mut Affinity>) {
        let (cluster, namespace, own) = (&world.cluster, &pod.meta.namespace, &pod.pod_rules.spread);
        let siblings = own.is_empty().then(|| world.workloads.siblings_of(pod)).flatten();
        let spread = (!own.is_empty() || siblings.is_some()).then(|| {
            let (node_rules, pod_rules) = (pod.node_rules.clone(), pod.pod_rules.clone());
            let key = SpreadKey { namespace: namespace.clone(), node_rules, pod_rules, siblings };
            self.spreads.get(cluster, key, |key| {
                let defaults =
                    key.siblings.as_ref().map(|siblings| default_constraints(&profile.default_spread, siblings));
                let lenient = defaults.is_some() && profile.default_spread == DefaultSpread::System;
                Spread::new(cluster, namespace, &pod.node_rules, defaults.as_ref().unwrap_or(own), lenient)
            })
        });
        // Nominated pods are not among the peers, and their terms may read any label.
        let nominations_matter = world.nominations.any_has_terms();
        let affinity = (pod.pod_rules.has_terms() || cluster.peers.any_has_terms() || nominations_matter).then(|| {
            let subject = Subject {
                namespace: namespace.clone(),
                labels: if nominations_matter { pod.labels.clone() } else { cluster.peers.labels_read(&pod.labels) },
                rules: pod.pod_rules.clone(),
                hard_weight: profile.hard_pod_affinity_weight,
            };
            self.affinities.get(cluster, subject, |subject| Affinity::new(cluster, subject))
        });
        (spread, affinity)
    }
}
