//! Where a pod may go, and would like to.

use crate::{DecodeError, Effect, Labels, Node, NodeSelector, NodeTerm, PreferredNodeTerm};
use crate::{Requirement, Selector, Shared, Taint, Text, wire};

/// What a pod asks of the scheduler and of the node itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRules {
    pub scheduler_name: Text,
    pub never_preempts: bool,
    /// `spec.nodeSelector`.
    pub labels: Labels,
    pub required: Option<NodeSelector>,
    pub preferred: Vec<PreferredNodeTerm>,
    pub tolerations: Shared<Vec<Toleration>>,
    /// One for each init and regular container, with `:latest` if untagged.
    pub images: Vec<Text>,
    /// Likewise, one for each image volume.
    pub volume_images: Vec<Text>,
    /// What a node must have among its declared features.
    pub needed_features: Vec<Text>,
}

/// How a pod gets along with other pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRules {
    /// Sorted, and without repeats.
    pub ports: Vec<HostPort>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    /// Preferred terms of both kinds. Anti-affinity weighs less than zero.
    pub preferred: Vec<WeightedTerm>,
    pub spread: Vec<SpreadConstraint>,
}

/// An absent key, value or effect tolerates any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostPort {
    pub port: i32,
    pub protocol: Text,
    /// None listens on every address.
    pub ip: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub selector: Selector,
    /// The pod's own namespace, if the term gave neither namespaces nor a selector for them.
    pub namespaces: Vec<Text>,
    pub namespace_selector: Selector,
    pub topology_key: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightedTerm {
    pub weight: i32,
    pub term: AffinityTerm,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    pub topology_key: Text,
    pub max_skew: i32,
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub required: bool,
    /// Already narrowed by `matchLabelKeys`.
    pub selector: Selector,
    pub min_domains: i32,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

pub(super) fn scheduler_name(name: &str) -> Text {
    if name.is_empty() { "default-scheduler" } else { name }.into()
}

fn tagged(image: &str) -> Text {
    if image.rfind(':') > image.rfind('/') { image.into() } else { format!("{image}:latest").into() }
}

/// Mirrors the features under component-helpers' `nodedeclaredfeatures` that scheduling depends on.
fn needed_features(spec: &wire::PodSpec) -> Vec<Text> {
    let containers = || spec.init_containers.iter().chain(&spec.containers);
    let mut restart_rules = containers().flat_map(|container| &container.restart_policy_rules);
    let mut mounts = containers().flat_map(|container| &container.volume_mounts);
    let features = [
        ("RestartAllContainersOnContainerExits", restart_rules.any(|rule| rule.action == "RestartAllContainers")),
        ("UserNamespacesHostNetworkSupport", spec.host_network && spec.host_users == Some(false)),
        ("VolumeBindMountOptions", mounts.any(|mount| !mount.bind_mount_options.is_empty())),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| name.into()).collect()
}

impl NodeRules {
    pub(super) fn from_wire(spec: &wire::PodSpec) -> Result<Self, DecodeError> {
        let affinity = &spec.affinity.node_affinity;
        let preferred = |preferred: &wire::PreferredNodeTerm| {
            NodeTerm::from_wire(&preferred.preference).map(|term| PreferredNodeTerm { weight: preferred.weight, term })
        };
        Ok(Self {
            scheduler_name: scheduler_name(&spec.scheduler_name),
            never_preempts: spec.preemption_policy == "Never",
            labels: (&spec.node_selector).into(),
            required: affinity.required.as_ref().map(NodeSelector::from_wire).transpose()?,
            preferred: affinity.preferred.iter().map(preferred).collect::<Result<_, _>>()?,
            tolerations: spec.tolerations.iter().map(Toleration::from_wire).collect(),
            images: spec.init_containers.iter().chain(&spec.containers).map(|c| tagged(&c.image)).collect(),
            volume_images: spec.volumes.iter().flat_map(|v| &v.source.image).map(|it| tagged(&it.reference)).collect(),
            needed_features: needed_features(spec),
        })
    }

    /// Whether the node meets `nodeSelector` and the required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.required.as_ref().is_none_or(|required| required.matches(node))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == taint.effect)
                && toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
        })
    }
}

impl Toleration {
    fn from_wire(toleration: &wire::Toleration) -> Self {
        Self {
            key: super::non_empty(&toleration.key),
            value: (toleration.operator != "Exists").then(|| (&toleration.value).into()),
            effect: (!toleration.effect.is_empty()).then(|| Effect::parse(&toleration.effect)),
        }
    }
}

impl PodRules {
    /// Every affinity and anti-affinity term, required or preferred.
    pub fn terms(&self) -> impl Iterator<Item = &AffinityTerm> {
        self.affinity.iter().chain(&self.anti_affinity).chain(self.preferred.iter().map(|weighted| &weighted.term))
    }

    pub fn has_terms(&self) -> bool {
        self.terms().next().is_some()
    }

    /// Whether one of the pod's host ports conflicts with `port`.
    pub fn takes_port(&self, port: &HostPort) -> bool {
        // Among the entries with one number and protocol, the one for every address sorts first.
        let first = self.ports.partition_point(|own| (own.port, &own.protocol) < (port.port, &port.protocol));
        let rest = &self.ports[first..];
        rest.first().is_some_and(|own| own.conflicts_with(port)) || rest.binary_search(port).is_ok()
    }

    /// Whether the two pods' host ports keep them off one node.
    pub fn shares_a_port_with(&self, other: &Self) -> bool {
        let (fewer, more) = if self.ports.len() <= other.ports.len() { (self, other) } else { (other, self) };
        fewer.ports.iter().any(|port| more.takes_port(port))
    }

    pub(super) fn from_wire(spec: &wire::PodSpec, namespace: &Text, labels: &Labels) -> Result<Self, DecodeError> {
        let (near, apart) = (&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity);
        let term = |term| AffinityTerm::from_wire(term, namespace);
        let signed = near.preferred.iter().map(|w| (w, 1)).chain(apart.preferred.iter().map(|w| (w, -1)));
        let running = spec.init_containers.iter().filter(|c| c.is_sidecar()).chain(&spec.containers);
        let mut ports: Vec<_> =
            running.flat_map(|container| &container.ports).filter_map(HostPort::from_wire).collect();
        ports.sort_unstable();
        ports.dedup();
        Ok(Self {
            ports,
            affinity: near.required.iter().map(term).collect::<Result<_, _>>()?,
            anti_affinity: apart.required.iter().map(term).collect::<Result<_, _>>()?,
            preferred: signed
                .map(|(w, sign)| {
                    term(&w.pod_affinity_term).map(|term| WeightedTerm { weight: w.weight.saturating_mul(sign), term })
                })
                .collect::<Result<_, _>>()?,
            spread: (spec.topology_spread_constraints.iter())
                .map(|constraint| SpreadConstraint::from_wire(constraint, labels))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl HostPort {
    fn from_wire(port: &wire::ContainerPort) -> Option<Self> {
        (port.host_port > 0).then(|| Self {
            port: port.host_port,
            protocol: if port.protocol.is_empty() { "TCP" } else { &port.protocol }.into(),
            ip: super::non_empty(&port.host_ip).filter(|ip| ip != "0.0.0.0"),
        })
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_none() || other.ip.is_none() || self.ip == other.ip)
    }
}

impl AffinityTerm {
    fn from_wire(term: &wire::AffinityTerm, own_namespace: &Text) -> Result<Self, DecodeError> {
        let mut namespaces: Vec<Text> = term.namespaces.iter().map(Text::from).collect();
        if namespaces.is_empty() && term.namespace_selector.is_none() {
            namespaces.push(own_namespace.clone());
        }
        Ok(Self {
            selector: Selector::from_wire(term.label_selector.as_ref())?,
            namespaces,
            namespace_selector: Selector::from_wire(term.namespace_selector.as_ref())?,
            topology_key: (&term.topology_key).into(),
        })
    }
}

impl SpreadConstraint {
    fn from_wire(constraint: &wire::SpreadConstraint, labels: &Labels) -> Result<Self, DecodeError> {
        let own = labels.iter().filter(|(key, _)| constraint.match_label_keys.iter().any(|wanted| *key == &**wanted));
        Ok(Self {
            topology_key: (&constraint.topology_key).into(),
            max_skew: constraint.max_skew,
            required: constraint.when_unsatisfiable != "ScheduleAnyway",
            selector: Selector::from_wire(constraint.label_selector.as_ref())?
                .and(own.map(|(key, value)| Requirement::equals(key, value))),
            min_domains: constraint.min_domains.unwrap_or(1),
            honors_node_affinity: constraint.node_affinity_policy != "Ignore",
            honors_taints: constraint.node_taints_policy == "Honor",
        })
    }
}
