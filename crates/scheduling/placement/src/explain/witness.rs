//! From a filter's refusal to the numbers, taints and pods behind it.

use std::sync::Arc;

use hashbrown::HashMap;
use model::{Node, NodeSelector, NodeTerm, Pod, Requirement, Text};

use super::{Cause, Finding};
use crate::Profile;
use crate::cluster::{NodeId, Resource};
use crate::plugins::pod_affinity::{Affinity, selects};
use crate::plugins::spread::Spread;
use crate::plugins::{declared_features, taints};
use crate::rejection::{Reason, Rejection};
use crate::world::World;

/// A node as a filter saw it.
pub(crate) struct Scene<'a> {
    pub(crate) id: NodeId,
    pub(crate) node: &'a Node,
    pub(crate) nominated: &'a [&'a Pod],
    pub(crate) spread: Option<&'a Spread>,
    pub(crate) affinity: Option<&'a Affinity>,
}

pub(crate) struct Witness<'a> {
    world: &'a World,
    profile: &'a Profile,
    pod: &'a Pod,
    /// A pod that anti-affinity keeps this one from, by topology key, domain and whether the rule is that pod's.
    rivals: HashMap<(Text, Text, bool), &'a Arc<Pod>>,
}

impl<'a> Witness<'a> {
    pub(crate) fn new(world: &'a World, profile: &'a Profile, pod: &'a Pod) -> Self {
        let (cluster, mut rivals) = (&world.cluster, HashMap::new());
        for (id, node) in cluster.nodes(&cluster.live) {
            for other in cluster.pods(id).iter().chain(world.nominations.on(&node.name)) {
                for (ruler, ruled, theirs) in [(pod, &**other, false), (&**other, pod, true)] {
                    for term in &ruler.pod_rules.anti_affinity {
                        if let Some(domain) = node.labels.get(&term.topology_key)
                            && other.meta.uid != pod.meta.uid
                            && selects(cluster, term, &ruled.meta.namespace, &ruled.labels)
                        {
                            rivals.entry((term.topology_key.clone(), domain.clone(), theirs)).or_insert(other);
                        }
                    }
                }
            }
        }
        Self { world, profile, pod, rivals }
    }

    /// At least one finding for each of the rejection's reasons.
    pub(crate) fn findings(&self, scene: &Scene<'_>, rejection: Rejection) -> Vec<Finding> {
        let plugin = rejection.by.plugins().next();
        let mut findings = Vec::new();
        for reason in rejection.reasons {
            let mut causes = self.causes(scene, &reason);
            if causes.is_empty() {
                causes.push((reason, Cause::Stated));
            }
            let finding = |(reason, cause): (Reason, _)| Finding { plugin, message: reason.to_string().into(), cause };
            findings.extend(causes.into_iter().map(finding));
        }
        findings
    }

    /// A plugin stops at its first reason. This also gives those that it would have come to next.
    fn causes(&self, scene: &Scene<'_>, reason: &Reason) -> Vec<(Reason, Cause)> {
        let Self { world, pod, .. } = *self;
        let same = |cause| (reason.clone(), cause);
        match reason {
            Reason::Cordoned => vec![same(Cause::Cordoned)],
            Reason::Tainted => {
                let forbidding = scene.node.taints.iter().filter(|taint| taints::forbids(taint, &pod.node_rules));
                forbidding.cloned().map(Cause::Taint).map(same).collect()
            }
            Reason::EnforcedAffinity | Reason::NodeAffinity => self.labels(scene.node),
            Reason::Ports => {
                let others = world.cluster.pods(scene.id).iter().chain(world.nominations.on(&scene.node.name));
                let clashes = pod.pod_rules.ports.iter().filter_map(|port| {
                    let holds = |other: &&Arc<Pod>| other.meta.uid != pod.meta.uid && other.pod_rules.takes_port(port);
                    Some(Cause::Port { port: port.clone(), holder: others.clone().find(holds)?.clone() })
                });
                clashes.map(same).collect()
            }
            Reason::TooManyPods => vec![same(self.shortage(scene, "pods".into(), &Resource::Pods))],
            Reason::InsufficientCpu => vec![same(self.shortage(scene, "cpu".into(), &Resource::Cpu))],
            Reason::InsufficientMemory => vec![same(self.shortage(scene, "memory".into(), &Resource::Memory))],
            Reason::Insufficient(name) => vec![same(self.shortage(scene, name.clone(), &Resource::named(name)))],
            Reason::SpreadLabel | Reason::SpreadSkew => self.skews(scene),
            Reason::PodAffinity | Reason::PodAntiAffinity | Reason::ExistingAntiAffinity => self.neighbours(scene),
            Reason::UndeclaredFeature => declared_features::missing(&pod.node_rules, scene.node)
                .cloned()
                .map(Cause::NoFeature)
                .map(same)
                .collect(),
            _ => Vec::new(),
        }
    }

    fn labels(&self, node: &Node) -> Vec<(Reason, Cause)> {
        let rules = &self.pod.node_rules;
        let labels = rules.labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect();
        let selector = unmet(&NodeTerm { labels, names: Vec::new() }, node);
        let closest = |selector: &Option<NodeSelector>| {
            let terms = selector.iter().flat_map(|selector| &selector.terms).filter(|term| !term.is_empty());
            terms.map(|term| unmet(term, node)).min_by_key(Vec::len).unwrap_or_default()
        };
        let enforced = closest(&self.profile.added_required_affinity).into_iter();
        let own = selector.into_iter().chain(closest(&rules.required)).map(|cause| (Reason::NodeAffinity, cause));
        enforced.map(|cause| (Reason::EnforcedAffinity, cause)).chain(own).collect()
    }

    fn shortage(&self, scene: &Scene<'_>, name: Text, resource: &Resource) -> Cause {
        let (cluster, amount) = (&self.world.cluster, |pod: &Pod| resource.amount_in(&pod.requests.real));
        let gauge = cluster.load(scene.id).gauge(resource);
        let kept: i128 = scene.nominated.iter().map(|pod| i128::from(amount(pod))).sum();
        let users = cluster.pods(scene.id).iter().filter(|pod| *resource != Resource::Pods && amount(pod) > 0);
        Cause::Shortage {
            resource: name,
            needed: amount(self.pod),
            free: i64::try_from(gauge.free() - kept).unwrap_or(i64::MIN),
            allocatable: gauge.allocatable,
            largest: users.min_by_key(|pod| (std::cmp::Reverse(amount(pod)), &pod.meta.name)).cloned(),
        }
    }

    fn skews(&self, scene: &Scene<'_>) -> Vec<(Reason, Cause)> {
        let broken = scene.spread.into_iter().flat_map(|spread| spread.broken(&self.pod.labels, scene.node));
        let causes =
            broken.map(|(constraint, counts)| match counts.zip(scene.node.labels.get(&constraint.topology_key)) {
                None => (Reason::SpreadLabel, Cause::NoTopology(constraint.topology_key.clone())),
                Some(((pods, limit), domain)) => (
                    Reason::SpreadSkew,
                    Cause::Skew { constraint: constraint.clone(), domain: domain.clone(), pods, limit },
                ),
            });
        causes.collect()
    }

    fn neighbours(&self, scene: &Scene<'_>) -> Vec<(Reason, Cause)> {
        let (Some(affinity), node) = (scene.affinity, scene.node) else { return Vec::new() };
        let lonely = affinity.unmet(&self.world.cluster, &self.pod.labels, node).map(|term| {
            let domain = node.labels.get(&term.topology_key).cloned();
            (Reason::PodAffinity, Cause::NoCompanion { term: term.clone(), domain })
        });
        let rival = |(key, domain): (&Text, &Text), theirs| {
            let pod = self.rivals.get(&(key.clone(), domain.clone(), theirs)).copied().cloned();
            Cause::Rival { key: key.clone(), domain: domain.clone(), pod, theirs }
        };
        let avoided = affinity.avoided(node).map(|place| (Reason::PodAntiAffinity, rival(place, false)));
        let repelling = affinity.repelling(node).map(|place| (Reason::ExistingAntiAffinity, rival(place, true)));
        lonely.chain(avoided).chain(repelling).collect()
    }
}

fn unmet(term: &NodeTerm, node: &Node) -> Vec<Cause> {
    let labels = term.labels.iter().map(|requirement| (requirement, node.labels.get(&requirement.key)));
    let all = labels.chain(term.names.iter().map(|requirement| (requirement, Some(&node.name))));
    let unmet = all.filter(|(requirement, found)| !requirement.accepts(*found));
    unmet.map(|(requirement, found)| Cause::Label { requirement: requirement.clone(), found: found.cloned() }).collect()
}
