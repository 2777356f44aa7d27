//! The engine's settings, already validated. Defaults are kube-scheduler's.

use std::time::Duration;

use features::{Feature, Features};
use model::{NodeSelector, Parts, Pod, PreferredNodeTerm, SpreadConstraint, Text};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The rules of the cluster's release. No configuration file sets them.
    pub features: Features,
    pub profiles: Vec<Profile>,
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    /// A parked pod is tried again after this long, even if nothing happened.
    pub max_parked: Duration,
    pub extenders: Vec<Extender>,
}

/// As much of an extender as decides when to consult it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extender {
    /// If not empty, it is consulted only about pods that request one of these.
    pub managed_resources: Vec<Text>,
    pub filters_or_scores: bool,
    pub preempts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Plugin {
    SchedulingGates,
    PrioritySort,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    DefaultPreemption,
    NodeResourcesBalancedAllocation,
    ImageLocality,
    DefaultBinder,
    NodeDeclaredFeatures,
}

/// One scheduler name. Each list is an extension point, in running order; a plugin without work there is ignored.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: Text,
    pub pre_enqueue: Vec<Plugin>,
    pub pre_filter: Vec<Plugin>,
    pub filter: Vec<Plugin>,
    pub post_filter: Vec<Plugin>,
    pub score: Vec<(Plugin, i32)>,
    /// Limits how many nodes an extender is sent at a time. Zero scales with the cluster.
    pub percentage_of_nodes_to_score: u8,
    pub fit: FitArgs,
    pub balanced_resources: Vec<Text>,
    pub added_required_affinity: Option<NodeSelector>,
    pub added_preferred_affinity: Vec<PreferredNodeTerm>,
    pub default_spread: DefaultSpread,
    pub hard_pod_affinity_weight: i32,
    pub ignore_preferred_terms_of_existing_pods: bool,
    pub min_candidate_nodes_percentage: u8,
    pub min_candidate_nodes_absolute: u32,
    pub bind_timeout: Duration,
    /// Scores the share of a node's storage that a pod would take. Its points are as in [`ScoringStrategy`].
    pub storage_shape: Vec<(i64, i64)>,
    /// The limit on searching one node for devices. Zero means none.
    pub device_filter_timeout: Duration,
    /// How long a device's binding conditions may take.
    pub device_binding_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FitArgs {
    pub strategy: ScoringStrategy,
    /// The resources to score, with weights from 1 to 100.
    pub resources: Vec<(Text, i64)>,
    pub ignored_resources: Vec<Text>,
    pub ignored_resource_groups: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ScoringStrategy {
    LeastAllocated,
    MostAllocated,
    /// Points of utilization (0 to 100, increasing) and score (0 to 10).
    RequestedToCapacityRatio(Vec<(i64, i64)>),
}

/// The spread constraints of pods that have none.
#[derive(Clone, Debug, PartialEq)]
pub enum DefaultSpread {
    System,
    /// Their selectors are ignored; a pod's comes from its services and controller.
    List(Vec<SpreadConstraint>),
}

impl Plugin {
    /// Every plugin, in the default order.
    pub const ALL: [Self; 20] = [
        Self::SchedulingGates,
        Self::PrioritySort,
        Self::NodeUnschedulable,
        Self::NodeName,
        Self::TaintToleration,
        Self::NodeAffinity,
        Self::NodePorts,
        Self::NodeResourcesFit,
        Self::VolumeRestrictions,
        Self::NodeVolumeLimits,
        Self::VolumeBinding,
        Self::VolumeZone,
        Self::PodTopologySpread,
        Self::InterPodAffinity,
        Self::DynamicResources,
        Self::DefaultPreemption,
        Self::NodeResourcesBalancedAllocation,
        Self::ImageLocality,
        Self::DefaultBinder,
        Self::NodeDeclaredFeatures,
    ];

    pub fn default_weight(self) -> i32 {
        match self {
            Self::TaintToleration => 3,
            Self::NodeAffinity | Self::PodTopologySpread | Self::InterPodAffinity | Self::DynamicResources => 2,
            _ => 1,
        }
    }
}

/// The name that configuration files and messages use.
impl std::fmt::Display for Plugin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            features: Features::default(),
            profiles: vec![Profile::default()],
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(10),
            max_parked: Duration::from_secs(300),
            extenders: Vec::new(),
        }
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            name: "default-scheduler".into(),
            pre_enqueue: Plugin::ALL.into(),
            pre_filter: Plugin::ALL.into(),
            filter: Plugin::ALL.into(),
            post_filter: Plugin::ALL.into(),
            score: Plugin::ALL.map(|plugin| (plugin, plugin.default_weight())).into(),
            percentage_of_nodes_to_score: 0,
            fit: FitArgs::default(),
            balanced_resources: vec!["cpu".into(), "memory".into()],
            added_required_affinity: None,
            added_preferred_affinity: Vec::new(),
            default_spread: DefaultSpread::System,
            hard_pod_affinity_weight: 1,
            ignore_preferred_terms_of_existing_pods: false,
            min_candidate_nodes_percentage: 10,
            min_candidate_nodes_absolute: 100,
            bind_timeout: Duration::from_secs(600),
            storage_shape: vec![(0, 10), (100, 0)],
            device_filter_timeout: Duration::from_secs(10),
            device_binding_timeout: devices::BINDING_TIMEOUT,
        }
    }
}

impl Default for FitArgs {
    fn default() -> Self {
        Self {
            strategy: ScoringStrategy::LeastAllocated,
            resources: vec![("cpu".into(), 1), ("memory".into(), 1)],
            ignored_resources: Vec::new(),
            ignored_resource_groups: Vec::new(),
        }
    }
}

impl Plugin {
    pub(crate) fn for_volumes(self) -> Option<volumes::Plugin> {
        match self {
            Self::VolumeRestrictions => Some(volumes::Plugin::VolumeRestrictions),
            Self::NodeVolumeLimits => Some(volumes::Plugin::NodeVolumeLimits),
            Self::VolumeBinding => Some(volumes::Plugin::VolumeBinding),
            Self::VolumeZone => Some(volumes::Plugin::VolumeZone),
            _ => None,
        }
    }
}

impl Config {
    /// What the engine's pods must be decoded with.
    pub fn pod_parts(&self) -> Parts {
        let separately = self.features.has(Feature::SeparateResourceTotals);
        Parts::DEFAULT | if separately { Parts::SEPARATE_TOTALS } else { Parts::NONE }
    }

    pub(crate) fn profile_of(&self, pod: &Pod) -> Option<&Profile> {
        self.profiles.iter().find(|profile| profile.name == *pod.scheduler_name())
    }

    pub(crate) fn extenders_for<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Extender> {
        self.extenders.iter().filter(|extender| extender.is_interested_in(pod))
    }
}

impl Extender {
    pub fn is_interested_in(&self, pod: &Pod) -> bool {
        let requested = |resource: &Text| pod.requests.real.get(resource) > 0;
        self.managed_resources.is_empty() || self.managed_resources.iter().any(requested)
    }
}

impl Profile {
    /// Zero if the plugin does not score.
    pub(crate) fn weight(&self, plugin: Plugin) -> i64 {
        self.score.iter().find(|(other, _)| *other == plugin).map_or(0, |(_, weight)| (*weight).into())
    }

    pub(crate) fn preempts(&self) -> bool {
        self.post_filter.contains(&Plugin::DefaultPreemption)
    }
}
