//! Which events are worth another attempt at a parked pod.
//!
//! When a pod parks, every node fails one of its blockers, even after preemption. So it is enough that each blocker's
//! hint fires whenever that blocker alone may have begun to pass on some node. It may fire more often, never less.

use model::{Name, Node, Pod, Text};

use crate::cluster::NodeId;
use crate::plugins::resources::Demand;
use crate::plugins::{declared_features, node_affinity, pod_affinity, taints};
use crate::rejection::Blockers;
use crate::world::World;
use crate::{Config, DefaultSpread, Plugin, Profile, Trigger};

/// Something that has just happened to the world.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    Node {
        old: Option<&'a Node>,
        new: Option<&'a Node>,
    },
    PodPlaced(&'a Pod),
    /// A pod left a node, or lost its nomination there. One that changes leaves, and is placed again.
    PodLeft {
        pod: &'a Pod,
        node: &'a Text,
    },
    Namespace,
    Workload,
    Volumes(&'a volumes::Hint),
    Devices(&'a devices::Wake),
    /// A change that no plugin reads.
    ExtenderInput,
}

impl Event<'_> {
    /// The claims to whose users the event is limited, if it is.
    pub(crate) fn only_claims(self) -> Option<Vec<(Text, Name)>> {
        match self {
            Self::Volumes(hint) => {
                Some(hint.only_claims()?.map(|(space, name)| (space.clone(), name.clone())).collect())
            }
            Self::Devices(wake) => wake.only_claims().map(<[_]>::to_vec),
            _ => None,
        }
    }

    pub(crate) fn trigger(self) -> Trigger {
        Trigger(match self {
            Self::Node { old: None, .. } => "NodeAdd",
            Self::Node { new: None, .. } => "NodeDelete",
            Self::Node { .. } => "NodeUpdate",
            Self::PodPlaced(_) => "AssignedPodAdd",
            Self::PodLeft { .. } => "AssignedPodDelete",
            Self::Namespace => "NamespaceChange",
            Self::Workload => "WorkloadChange",
            Self::Volumes(_) => "StorageChange",
            Self::Devices(_) => "DeviceChange",
            Self::ExtenderInput => return Trigger::EXTENDER_INPUT,
        })
    }
}

pub(crate) struct Waiter<'a> {
    world: &'a World,
    profile: &'a Profile,
    pod: &'a Pod,
    blockers: Blockers,
}

#[cfg(test)]
thread_local! {
    /// How many pods have been held against an event.
    pub(crate) static CHECKS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl<'a> Waiter<'a> {
    pub(crate) fn new(world: &'a World, config: &'a Config, pod: &'a Pod, blockers: Blockers) -> Option<Self> {
        Some(Self { world, profile: config.profile_of(pod)?, pod, blockers })
    }

    /// Whether the event may help any pod of the parked group that this one stands for. Those may request more, and
    /// may have any node rules, volumes and claims. It leaves out the pods nominated to the node that a pod has left,
    /// and the users of [`Event::only_claims`].
    pub(crate) fn group_may_be_helped_by(&self, event: Event<'_>) -> bool {
        fn filtered(node: Option<&Node>) -> Option<impl PartialEq> {
            node.map(|node| {
                (&node.labels, &node.taints, &node.allocatable, node.unschedulable, &node.declared_features)
            })
        }
        self.blockers.has(Blockers::EXTENDER)
            || match event {
                Event::Node { old, new } => filtered(old) != filtered(new),
                Event::Volumes(hint) => hint.only_claims().is_none() && self.volume_blockers().next().is_some(),
                Event::Devices(wake) => {
                    (wake.only_claims().is_none() && self.blockers.has(Plugin::DynamicResources))
                        || self.may_get_a_class(wake)
                }
                _ => self.may_be_helped_by(event),
            }
    }

    pub(crate) fn may_be_helped_by(&self, event: Event<'_>) -> bool {
        #[cfg(test)]
        CHECKS.set(CHECKS.get() + 1);
        let has = |plugin: Plugin| self.blockers.has(plugin);
        self.blockers.has(Blockers::EXTENDER)
            || match event {
                Event::Node { old, new } => self.node_changed(old, new),
                Event::PodPlaced(other) => self.spreads_with(other) || self.is_attracted_by(other),
                Event::PodLeft { pod, node } => self.pod_left(pod, node),
                Event::Namespace => has(Plugin::InterPodAffinity),
                Event::Workload => has(Plugin::PodTopologySpread) && self.pod.pod_rules.spread.is_empty(),
                Event::Volumes(hint) => self.volume_blockers().any(|plugin| hint.helps(plugin, self.pod)),
                Event::Devices(wake) => {
                    (has(Plugin::DynamicResources) && wake.helps(self.pod)) || self.may_get_a_class(wake)
                }
                Event::ExtenderInput => false,
            }
    }

    /// The node on which the pod could find room, if the event helps it on no other. Once that room is taken, the node
    /// fails one of the pod's blockers again, and the event has come to nothing.
    pub(crate) fn needs_room_on<'e>(&self, event: Event<'e>) -> Option<&'e Text> {
        let node = match event {
            Event::Node { new: Some(node), .. } if !self.blockers.has_topology() => &node.name,
            Event::PodLeft { pod, node } if !self.is_affected_elsewhere_by(pod) => node,
            _ => return None,
        };
        let is_nominated = self.world.nominations.node_of(&self.pod.meta.uid).is_some();
        (!self.blockers.has(Blockers::EXTENDER) && !is_nominated && self.could_find_room(node)).then_some(node)
    }

    fn may_get_a_class(&self, wake: &devices::Wake) -> bool {
        wake.may_provide_resources()
            && self.blockers.has(Plugin::NodeResourcesFit)
            && self.world.devices.provided(&self.pod.requests.real).next().is_some()
    }

    fn volume_blockers(&self) -> impl Iterator<Item = volumes::Plugin> {
        self.blockers.plugins().filter_map(Plugin::for_volumes)
    }

    fn is_nominated_to(&self, node: &Text) -> bool {
        self.world.nominations.node_of(&self.pod.meta.uid) == Some(node)
    }

    fn node_changed(&self, old: Option<&Node>, new: Option<&Node>) -> bool {
        let (rules, has) = (&self.pod.node_rules, |plugin: Plugin| self.blockers.has(plugin));
        let relabelled = old.map(|node| &node.labels) != new.map(|node| &node.labels);
        let retainted = old.map(|node| &node.taints) != new.map(|node| &node.taints);
        let resized = old.map(|node| &node.allocatable) != new.map(|node| &node.allocatable);
        let newly = |passes: &dyn Fn(&Node) -> bool| new.is_some_and(passes) && !old.is_some_and(passes);
        let blocked_by_its_pods = has(Plugin::NodePorts)
            || self.blockers.has(Blockers::UNREADABLE_POD)
            || self.blockers.has(Blockers::NO_NODES);
        old.or(new).is_some_and(|node| self.is_nominated_to(&node.name))
            || (old.is_none() && blocked_by_its_pods)
            || (has(Plugin::NodeUnschedulable) && newly(&|node| taints::passes_cordon(rules, node)))
            || (has(Plugin::TaintToleration) && newly(&|node| taints::passes(rules, node)))
            || (has(Plugin::NodeDeclaredFeatures) && newly(&|node| declared_features::passes(rules, node)))
            || (has(Plugin::NodeAffinity) && newly(&|node| self.affinity_passes(node)))
            || (resized && new.is_some_and(|node| self.could_find_room(&node.name)))
            || (resized && has(Plugin::DynamicResources) && !self.pod.requests.extended.is_empty())
            || (has(Plugin::PodTopologySpread) && (relabelled || retainted))
            || (has(Plugin::InterPodAffinity) && relabelled)
            || (new.is_some() && relabelled && (has(Plugin::DynamicResources) || self.volume_blockers().count() > 0))
    }

    fn affinity_passes(&self, node: &Node) -> bool {
        // Without the filter, only the names that its PreFilter picks out can have been in the way.
        !self.profile.filter.contains(&Plugin::NodeAffinity)
            || node_affinity::check(self.profile, &self.pod.node_rules, node).is_ok()
    }

    fn pod_left(&self, other: &Pod, node: &Text) -> bool {
        (self.is_nominated_to(node) && !self.world.awaits_victims(self.pod))
            || (self.blockers.has(Blockers::UNREADABLE_POD) && other.unreadable)
            || (self.blockers.has(Plugin::NodePorts) && self.pod.pod_rules.shares_a_port_with(&other.pod_rules))
            || self.could_find_room(node)
            || self.is_affected_elsewhere_by(other)
    }

    /// Whether the other pod's leaving may matter beyond its own node.
    fn is_affected_elsewhere_by(&self, other: &Pod) -> bool {
        // A nomination is unknown to the volume plugins, so their own hints do not cover it.
        let shares_storage =
            other.node_name.is_none() && !other.volumes.is_empty() && self.volume_blockers().count() > 0;
        shares_storage || self.spreads_with(other) || self.is_attracted_by(other) || self.is_repelled_by(other)
    }

    /// Whether a pod short of resources fits the node now, or would by preempting there.
    pub(crate) fn could_find_room(&self, node: &Text) -> bool {
        self.blockers.has(Plugin::NodeResourcesFit)
            && self.world.cluster.find(node).is_some_and(|id| self.has_room_on(id, node))
    }

    fn has_room_on(&self, id: NodeId, node: &Text) -> bool {
        let Self { world, profile, pod, .. } = self;
        let demand =
            Demand::new(&profile.fit, &pod.requests.real).with_devices(world.devices.provided(&pod.requests.real));
        let mut extra = demand.no_extra();
        for nominated in world.nominations.ahead_of(pod, node) {
            demand.account(&mut extra, &nominated.requests, 1);
        }
        if demand.fits_with(world.cluster.load(id), &extra) {
            return true;
        }
        for lower in world.cluster.pods_below(id, pod.priority) {
            demand.account(&mut extra, &lower.requests, -1);
        }
        demand.fits_with(world.cluster.load(id), &extra)
            && profile.preempts()
            && !pod.node_rules.never_preempts
            && !world.awaits_victims(pod)
    }

    fn spreads_with(&self, other: &Pod) -> bool {
        let own = &self.pod.pod_rules.spread;
        self.blockers.has(Plugin::PodTopologySpread)
            && other.meta.namespace == self.pod.meta.namespace
            && ((own.is_empty() && self.profile.default_spread != DefaultSpread::System)
                || own.iter().any(|constraint| constraint.required && constraint.selector.matches(&other.labels)))
    }

    /// Its leaving matters too: with the last one gone, a pod that attracts itself may go anywhere.
    fn is_attracted_by(&self, other: &Pod) -> bool {
        self.blockers.has(Plugin::InterPodAffinity)
            && pod_affinity::attracts(&self.world.cluster, &self.pod.pod_rules, &other.meta.namespace, &other.labels)
    }

    fn is_repelled_by(&self, other: &Pod) -> bool {
        let repels = |a: &Pod, b: &Pod| {
            let mut terms = a.pod_rules.anti_affinity.iter();
            terms.any(|term| pod_affinity::selects(&self.world.cluster, term, &b.meta.namespace, &b.labels))
        };
        self.blockers.has(Plugin::InterPodAffinity) && (repels(self.pod, other) || repels(other, self.pod))
    }
}
