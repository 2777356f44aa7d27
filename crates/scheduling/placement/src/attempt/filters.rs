//! A profile's filters, set up for one pod.

mod sets;

use features::Feature;
use model::{Node, Pod};
use smallvec::SmallVec;

use crate::cluster::{NodeId, NodeSet, Peer};
use crate::explain::{Finding, Scene, Witness};
use crate::plugins::pod_affinity::Affinity;
use crate::plugins::resources::{Demand, Extra};
use crate::plugins::spread::Spread;
use crate::plugins::{declared_features, node_affinity, taints};
use crate::rejection::{Blockers, Reason, Rejection};
use crate::world::World;
use crate::{Plugin, Profile};

/// A filter that has something to say about the pod.
enum Step {
    Cordon,
    Taints,
    NodeAffinity,
    /// With the nodes on which one of its ports is taken.
    Ports(NodeSet),
    Resources,
    Volumes(Plugin, Box<volumes::Prepared>),
    Spread,
    PodAffinity,
    DeclaredFeatures,
}

impl Step {
    fn is_for_volumes(&self) -> bool {
        matches!(self, Self::Volumes(..))
    }
}

/// A PreFilter's verdict against the pod as a whole.
pub(super) enum Refusal {
    Unschedulable(Plugin, String),
    Error(Plugin, String),
}

/// One node as it would be with some pods taken off and others put on. Nothing is copied to get there.
pub(super) struct Trial<'a> {
    id: NodeId,
    node: &'a Node,
    extra: Extra,
    /// How many of the pods have a host port that the pod wants.
    port_clashes: i64,
    /// Attachments that no pod uses any more count as gone, unless their detach is stuck.
    after_detaches: bool,
    /// Only pods that have volumes.
    without: SmallVec<[&'a Pod; 8]>,
    with: SmallVec<[&'a Pod; 2]>,
}

pub(super) struct Filters<'a> {
    world: &'a World,
    profile: &'a Profile,
    pod: &'a Pod,
    steps: SmallVec<[Step; 8]>,
    demand: Demand,
    /// The only nodes to try, if the pod names them.
    named: Option<NodeSet>,
    pub(super) spread: Option<&'a mut Spread>,
    pub(super) affinity: Option<&'a mut Affinity>,
    pub(super) claims: Option<devices::Prepared>,
    /// A filter failed on some node, which ends the attempt.
    pub(super) error: Option<String>,
}

impl<'a> Filters<'a> {
    /// Runs the PreFilters.
    pub(super) fn new(
        world: &'a World,
        profile: &'a Profile,
        pod: &'a Pod,
        (spread, affinity): (Option<&'a mut Spread>, Option<&'a mut Affinity>),
    ) -> Result<Self, Refusal> {
        let (mut named, mut claims, mut for_volumes) = (None, None, Vec::new());
        let lone_filters = profile.filter.iter().filter(|plugin| !profile.pre_filter.contains(plugin));
        let has_claims = !pod.volumes.is_empty() || devices::may_want_devices(pod);
        for &plugin in profile.pre_filter.iter().chain(lone_filters.take(if has_claims { usize::MAX } else { 0 })) {
            let refuse = |reason: String| Refusal::Unschedulable(plugin, reason);
            if plugin == Plugin::NodeAffinity && profile.pre_filter.contains(&plugin) {
                let names = pod.node_rules.required.as_ref().and_then(|required| required.named_nodes());
                if names.as_ref().is_some_and(Vec::is_empty) {
                    return Err(refuse("pod affinity terms conflict".into()));
                }
                named = names.map(|names| node_affinity::named(&world.cluster, &names));
            } else if plugin == Plugin::DynamicResources && devices::may_want_devices(pod) {
                claims = world.devices.prepare(pod).map_err(|rejection| refuse(rejection.0))?;
            } else if let Some(volume_plugin) = plugin.for_volumes() {
                let prepared = world.volumes.prepare(volume_plugin, pod).map_err(|rejection| {
                    let reason = rejection.reasons.join(", ");
                    match rejection.code {
                        volumes::Code::Error => {
                            Refusal::Error(plugin, format!("running PreFilter plugin \"{plugin}\": {reason}"))
                        }
                        _ => refuse(reason),
                    }
                })?;
                for_volumes.extend(prepared.map(|prepared| (plugin, Box::new(prepared))));
            }
        }
        let steps = profile.filter.iter().filter_map(|&plugin| match plugin {
            Plugin::NodeUnschedulable => Some(Step::Cordon),
            Plugin::TaintToleration => Some(Step::Taints),
            Plugin::NodeAffinity => Some(Step::NodeAffinity),
            Plugin::NodePorts if !pod.pod_rules.ports.is_empty() => {
                let mut taken = world.cluster.empty_set();
                world.cluster.ports.add_clashing(&pod.pod_rules.ports, &mut taken);
                Some(Step::Ports(taken))
            }
            Plugin::NodeResourcesFit => Some(Step::Resources),
            Plugin::PodTopologySpread if spread.is_some() => Some(Step::Spread),
            Plugin::InterPodAffinity if affinity.is_some() => Some(Step::PodAffinity),
            Plugin::NodeDeclaredFeatures if !pod.node_rules.needed_features.is_empty() => {
                world.features.has(Feature::NodeDeclaredFeatures).then_some(Step::DeclaredFeatures)
            }
            _ => {
                let position = for_volumes.iter().position(|(other, _)| *other == plugin)?;
                Some(Step::Volumes(plugin, for_volumes.swap_remove(position).1))
            }
        });
        let steps = steps.collect();
        let claims = claims.filter(|_| profile.filter.contains(&Plugin::DynamicResources));
        let provided =
            world.devices.provided(&pod.requests.real).filter(|_| profile.filter.contains(&Plugin::DynamicResources));
        let demand = Demand::new(&profile.fit, &pod.requests.real).with_devices(provided);
        Ok(Self { world, profile, pod, steps, demand, named, spread, affinity, claims, error: None })
    }

    /// Whether other pods matter only through the resources that they take from their own node.
    pub(super) fn depend_only_on_load(&self) -> bool {
        self.named.is_none()
            && self.spread.is_none()
            && self.claims.is_none()
            && !self.demand.counts_on_devices()
            && self.affinity.as_ref().is_none_or(|affinity| affinity.is_inert())
            && self.world.nominations.is_empty()
            && !self.steps.iter().any(|step| matches!(step, Step::Ports(_) | Step::Volumes(..)))
    }

    /// VolumeBinding's work, if it has volumes to choose or provision.
    pub(super) fn unbound_claims(&self) -> Option<&volumes::Prepared> {
        self.steps.iter().find_map(|step| match step {
            Step::Volumes(_, prepared) if prepared.has_unbound_claims() => Some(&**prepared),
            _ => None,
        })
    }

    pub(super) fn trial(&self, id: NodeId) -> Option<Trial<'a>> {
        let node = self.world.cluster.node(id)?;
        let (without, with) = Default::default();
        let taken = self.steps.iter().any(|step| matches!(step, Step::Ports(taken) if taken.contains(id)));
        let others = if taken { self.world.cluster.pods(id) } else { &[] };
        let port_clashes = others.iter().filter(|other| self.shares_a_port_with(other)).count() as i64;
        Some(Trial { id, node, extra: self.demand.no_extra(), port_clashes, after_detaches: false, without, with })
    }

    /// The slots of volumes that are about to be detached are as good as free, and nobody has to go for them.
    pub(super) fn preemption_trial(&self, id: NodeId) -> Option<Trial<'a>> {
        Some(Trial { after_detaches: self.expects_detach_from(id), ..self.trial(id)? })
    }

    /// Whether all that keeps the pod off the node is volumes that are about to be detached.
    pub(super) fn fits_only_after_detaches(&mut self, id: NodeId) -> bool {
        self.expects_detach_from(id)
            && self.preemption_trial(id).is_some_and(|mut trial| self.check(&mut trial).is_ok())
            && self.check_node(id).is_err()
    }

    fn expects_detach_from(&self, id: NodeId) -> bool {
        !self.pod.volumes.is_empty()
            && self.world.cluster.node(id).is_some_and(|node| self.world.volumes.expects_detach_from(&node.name))
    }

    fn shares_a_port_with(&self, other: &Pod) -> bool {
        !self.pod.pod_rules.ports.is_empty() && self.pod.pod_rules.shares_a_port_with(&other.pod_rules)
    }

    /// A pod that is taken off must be put back before the trial is dropped, since the topology counts are shared.
    pub(super) fn take_off(&mut self, trial: &mut Trial<'a>, pod: &'a Pod) {
        if !pod.volumes.is_empty() {
            trial.without.push(pod);
        }
        self.shift(trial, pod, -1);
    }

    pub(super) fn put_back(&mut self, trial: &mut Trial<'a>, pod: &'a Pod) {
        trial.without.retain(|other| !std::ptr::eq(*other, pod));
        self.shift(trial, pod, 1);
    }

    fn shift(&mut self, trial: &mut Trial<'a>, other: &Pod, count: i64) {
        self.demand.account(&mut trial.extra, &other.requests, count);
        trial.port_clashes += i64::from(self.shares_a_port_with(other)) * count;
        if self.spread.is_some() || self.affinity.is_some() {
            let (cluster, peer, on) = (&self.world.cluster, Peer::of(other), std::iter::once((trial.id, count)));
            self.spread.iter_mut().for_each(|spread| spread.account(cluster, &peer, on.clone()));
            self.affinity.iter_mut().for_each(|affinity| affinity.account(cluster, &peer, on.clone()));
        }
    }

    pub(super) fn check_node(&mut self, id: NodeId) -> Result<(), Rejection> {
        match self.trial(id).filter(|_| self.named.as_ref().is_none_or(|named| named.contains(id))) {
            Some(mut trial) => self.check(&mut trial),
            None => Err(Rejection::unresolvable(Plugin::NodeAffinity, Reason::NotNamed)),
        }
    }

    /// The pod must fit beside the pods nominated ahead of it, and also without them, since they may never come.
    pub(super) fn check(&mut self, trial: &mut Trial<'a>) -> Result<(), Rejection> {
        self.beside_nominated(trial, Self::check_as_is).transpose()?;
        self.check_as_is(trial)
    }

    /// Judges the node with the pods that are nominated ahead of this one, if there are any.
    fn beside_nominated<T>(
        &mut self,
        trial: &mut Trial<'a>,
        judge: impl FnOnce(&mut Self, &Trial<'a>) -> T,
    ) -> Option<T> {
        let nominated = self.world.nominations.ahead_of(self.pod, &trial.node.name);
        nominated.clone().next()?;
        trial.with.extend(nominated.clone());
        nominated.clone().for_each(|other| self.shift(trial, other, 1));
        let verdict = judge(self, trial);
        nominated.for_each(|other| self.shift(trial, other, -1));
        trial.with.clear();
        Some(verdict)
    }

    /// Every reason against a node, where [`Filters::check_node`] stops at the first.
    pub(super) fn findings(&mut self, id: NodeId, witness: &Witness<'_>) -> Vec<Finding> {
        let Some(mut trial) = self.trial(id) else { return Vec::new() };
        let survey = |filters: &mut Self, trial: &Trial<'a>| {
            let (spread, affinity) = (filters.spread.as_deref(), filters.affinity.as_deref());
            let scene = Scene { id, node: trial.node, nominated: &trial.with, spread, affinity };
            let unreadable = filters.check_readable(trial).err();
            let refused = filters.steps.iter().filter_map(|step| filters.check_step(step, trial, &mut None).err());
            unreadable.into_iter().chain(refused).flat_map(|rejection| witness.findings(&scene, rejection)).collect()
        };
        let mut findings: Vec<Finding> = self.beside_nominated(&mut trial, survey).unwrap_or_default();
        let mut without_them = survey(self, &trial);
        without_them.retain(|finding| findings.iter().all(|known| known.message != finding.message));
        findings.extend(without_them);
        findings
    }

    fn check_readable(&self, trial: &Trial<'a>) -> Result<(), Rejection> {
        if self.world.cluster.unreadable.contains(trial.id) {
            return Err(Rejection::unresolvable(Blockers::UNREADABLE_POD, Reason::UnreadablePod));
        }
        Ok(())
    }

    fn check_as_is(&mut self, trial: &Trial<'a>) -> Result<(), Rejection> {
        self.check_readable(trial)?;
        let mut error = None;
        let verdict = self.steps.iter().try_for_each(|step| self.check_step(step, trial, &mut error));
        if error.is_some() {
            self.error = error;
        }
        verdict
    }

    #[inline]
    fn check_step(&self, step: &Step, trial: &Trial<'a>, error: &mut Option<String>) -> Result<(), Rejection> {
        let Self { world, profile, pod, .. } = *self;
        let (cluster, rules, node) = (&world.cluster, &pod.node_rules, trial.node);
        match step {
            Step::Cordon if !taints::passes_cordon(rules, node) => Err(taints::cordoned()),
            Step::Taints if !taints::passes(rules, node) => Err(taints::tainted()),
            Step::DeclaredFeatures if !declared_features::passes(rules, node) => Err(declared_features::undeclared()),
            Step::Cordon | Step::Taints | Step::DeclaredFeatures => Ok(()),
            Step::NodeAffinity => node_affinity::check(profile, rules, node)
                .map_err(|reason| Rejection::unresolvable(Plugin::NodeAffinity, reason)),
            Step::Ports(_) if trial.port_clashes > 0 => Err(Rejection::resolvable(Plugin::NodePorts, Reason::Ports)),
            Step::Ports(_) => Ok(()),
            Step::Resources => self.demand.check(cluster.load(trial.id), &trial.extra),
            Step::Spread => self.spread.iter().try_for_each(|spread| spread.check(&pod.labels, node)),
            Step::PodAffinity => self.affinity.iter().try_for_each(|sums| sums.check(cluster, &pod.labels, node)),
            Step::Volumes(plugin, prepared) => {
                let Trial { without, with, after_detaches, .. } = trial;
                let changes = volumes::Trial { without, with, after_detaches: *after_detaches };
                world.volumes.filter(prepared, node, changes).map_err(|rejection| {
                    if rejection.code == volumes::Code::Error {
                        *error = Some(filter_error(*plugin, &rejection.reasons.join(", ")));
                    }
                    Rejection {
                        by: (*plugin).into(),
                        unresolvable: rejection.code != volumes::Code::Unschedulable,
                        reasons: rejection.reasons.iter().map(|reason| Reason::Other((**reason).into())).collect(),
                    }
                })
            }
        }
    }
}

pub(crate) fn filter_error(plugin: Plugin, cause: &str) -> String {
    format!("running \"{plugin}\" filter plugin: {cause}")
}
