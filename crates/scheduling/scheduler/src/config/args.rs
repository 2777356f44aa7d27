//! The arguments of plugins: a profile's `pluginConfig`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use model::{Selector, SpreadConstraint, Text};
use placement::{DefaultSpread, FitArgs, Plugin, Profile, ScoringStrategy};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::affinity::AddedAffinity;
use super::field::{Field, go_duration, is_default, section};
use super::{API_VERSION, plugins};

section! {
    pub(super) struct PluginConfig {
        name: String,
        args: Map<String, Value>,
    }

    struct DefaultPreemptionArgs {
        min_candidate_nodes_percentage: i32 = Profile::default().min_candidate_nodes_percentage.into(),
        min_candidate_nodes_absolute: u32 = Profile::default().min_candidate_nodes_absolute,
    }

    struct DynamicResourcesArgs {
        #[serde(with = "go_duration")]
        filter_timeout: Duration = Profile::default().device_filter_timeout,
        #[serde(with = "go_duration", skip_serializing_if = "is_default_binding_timeout")]
        binding_timeout: Duration = Profile::default().device_binding_timeout,
    }

    struct InterPodAffinityArgs {
        hard_pod_affinity_weight: i32 = Profile::default().hard_pod_affinity_weight,
        ignore_preferred_terms_of_existing_pods: bool,
    }

    struct NodeAffinityArgs {
        #[serde(skip_serializing_if = "is_default")]
        added_affinity: AddedAffinity,
    }

    struct BalancedAllocationArgs {
        resources: Vec<WeightedResource>,
    }

    struct NodeResourcesFitArgs {
        #[serde(skip_serializing_if = "is_default")]
        ignored_resources: Vec<String>,
        #[serde(skip_serializing_if = "is_default")]
        ignored_resource_groups: Vec<String>,
        scoring_strategy: Scoring = Scoring { strategy: Some(Strategy::LeastAllocated), ..Scoring::default() },
    }

    struct Scoring {
        #[serde(rename = "type")]
        strategy: Option<Strategy>,
        resources: Vec<WeightedResource>,
        #[serde(skip_serializing_if = "is_default")]
        requested_to_capacity_ratio: Ratio,
    }

    struct WeightedResource {
        name: String,
        weight: i64,
    }

    struct Ratio {
        shape: Vec<ShapePoint>,
    }

    struct ShapePoint {
        utilization: i64,
        score: i64,
    }

    struct PodTopologySpreadArgs {
        defaulting_type: Defaulting = Defaulting::System,
        #[serde(skip_serializing_if = "is_default")]
        default_constraints: Vec<Constraint>,
    }

    struct Constraint {
        max_skew: i32,
        topology_key: String,
        when_unsatisfiable: Option<Unsatisfiable>,
        min_domains: i32 = 1,
        node_affinity_policy: Policy = Policy::Honor,
        node_taints_policy: Policy = Policy::Ignore,
        #[serde(skip_serializing)]
        label_selector: Option<Value>,
        #[serde(skip_serializing_if = "is_default")]
        match_label_keys: Vec<String>,
    }

    struct VolumeBindingArgs {
        bind_timeout_seconds: i64 = Profile::default().bind_timeout.as_secs().cast_signed(),
        #[serde(skip_serializing_if = "is_default")]
        shape: Vec<ShapePoint>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
enum Strategy {
    LeastAllocated,
    MostAllocated,
    RequestedToCapacityRatio,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
enum Defaulting {
    #[serde(alias = "")]
    System,
    List,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
enum Unsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
enum Policy {
    Honor,
    Ignore,
}

/// Applies every plugin's arguments to the profile, and writes the defaults into `configs`.
pub(super) fn apply_all(configs: &mut Vec<PluginConfig>, field: &Field, profile: &mut Profile) -> Result<()> {
    let mut seen = HashSet::new();
    for (field, config) in field.items(&*configs) {
        field.child("name").first_use(&mut seen, &config.name)?;
    }
    let unmentioned = Plugin::ALL.iter().map(Plugin::to_string).filter(|name| !seen.contains(name));
    configs.extend(unmentioned.map(|name| PluginConfig { name, args: Map::new() }));
    for (field, config) in field.items(&mut *configs) {
        let plugin = plugins::built_in(&field.child("name"), &config.name)?;
        let field = &field.child("args");
        match plugin {
            Plugin::DefaultPreemption => config.apply(field, profile, DefaultPreemptionArgs::apply)?,
            Plugin::DynamicResources => config.apply(field, profile, DynamicResourcesArgs::apply)?,
            Plugin::InterPodAffinity => config.apply(field, profile, InterPodAffinityArgs::apply)?,
            Plugin::NodeAffinity => config.apply(field, profile, NodeAffinityArgs::apply)?,
            Plugin::NodeResourcesBalancedAllocation => config.apply(field, profile, BalancedAllocationArgs::apply)?,
            Plugin::NodeResourcesFit => config.apply(field, profile, NodeResourcesFitArgs::apply)?,
            Plugin::PodTopologySpread => config.apply(field, profile, PodTopologySpreadArgs::apply)?,
            Plugin::VolumeBinding => config.apply(field, profile, VolumeBindingArgs::apply)?,
            _ if config.args.is_empty() => {}
            _ => field.warn(format_args!("has no effect: {plugin} takes no arguments")),
        }
    }
    configs.retain(|config| !config.args.is_empty());
    Ok(())
}

impl PluginConfig {
    fn apply<A: DeserializeOwned + Serialize>(
        &mut self,
        field: &Field,
        profile: &mut Profile,
        apply: fn(&mut A, &Field, &mut Profile) -> Result<()>,
    ) -> Result<()> {
        let mut given = std::mem::take(&mut self.args);
        for (name, expected) in [("apiVersion", API_VERSION.to_owned()), ("kind", format!("{}Args", self.name))] {
            if let Some(found) = given.remove(name) {
                field.child(name).expect(found == expected, &expected, found)?;
            }
            self.args.insert(name.into(), expected.into());
        }
        let mut args = field.decode(given.into())?;
        apply(&mut args, field, profile)?;
        self.args.append(&mut serde_json::from_value(serde_json::to_value(args)?)?);
        Ok(())
    }
}

impl DefaultPreemptionArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        let percentage = field.child("minCandidateNodesPercentage");
        profile.min_candidate_nodes_percentage = percentage.percentage(self.min_candidate_nodes_percentage)?;
        profile.min_candidate_nodes_absolute = self.min_candidate_nodes_absolute;
        let some = self.min_candidate_nodes_percentage > 0 || self.min_candidate_nodes_absolute > 0;
        percentage.expect(some, "1 to 100 while minCandidateNodesAbsolute is 0", 0)
    }
}

/// Releases without binding conditions refuse the field.
fn is_default_binding_timeout(timeout: &Duration) -> bool {
    *timeout == Profile::default().device_binding_timeout
}

impl DynamicResourcesArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        (profile.device_filter_timeout, profile.device_binding_timeout) = (self.filter_timeout, self.binding_timeout);
        let timeout = self.binding_timeout;
        field.child("bindingTimeout").expect(timeout.as_secs() > 0, "1s or more", format_args!("{timeout:?}"))
    }
}

impl InterPodAffinityArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        let weight = field.child("hardPodAffinityWeight");
        profile.hard_pod_affinity_weight = weight.between(self.hard_pod_affinity_weight, 0, 100)?;
        profile.ignore_preferred_terms_of_existing_pods = self.ignore_preferred_terms_of_existing_pods;
        Ok(())
    }
}

impl NodeAffinityArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        self.added_affinity.apply(&field.child("addedAffinity"), profile)
    }
}

/// Fills in the default resources and weights, and checks the weights against `heaviest`.
fn weigh(resources: &mut Vec<WeightedResource>, field: &Field, heaviest: i64) -> Result<Vec<(Text, i64)>> {
    if resources.is_empty() {
        let defaults = FitArgs::default().resources.into_iter();
        resources.extend(defaults.map(|(name, weight)| WeightedResource { name: name.to_string(), weight }));
    }
    let weighted = |(field, resource): (Field, &mut WeightedResource)| {
        resource.weight = if resource.weight == 0 { 1 } else { resource.weight };
        Ok((Text::from(&resource.name), field.child("weight").between(resource.weight, 1, heaviest)?))
    };
    field.items(resources).map(weighted).collect()
}

impl BalancedAllocationArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        let (field, mut seen) = (field.child("resources"), HashSet::new());
        profile.balanced_resources = weigh(&mut self.resources, &field, 1)?.into_iter().map(|(name, _)| name).collect();
        field.items(&self.resources).try_for_each(|(field, item)| field.child("name").first_use(&mut seen, &item.name))
    }
}

impl NodeResourcesFitArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        for (field, name) in field.child("ignoredResources").items(&self.ignored_resources) {
            field.qualified_name(name)?;
        }
        for (field, group) in field.child("ignoredResourceGroups").items(&self.ignored_resource_groups) {
            field.expect(!group.contains('/'), "a domain without '/'", format_args!("{group:?}"))?;
            field.qualified_name(group)?;
        }
        let (field, scoring) = (field.child("scoringStrategy"), &mut self.scoring_strategy);
        profile.fit = FitArgs {
            strategy: scoring.strategy(&field)?,
            resources: weigh(&mut scoring.resources, &field.child("resources"), 100)?,
            ignored_resources: self.ignored_resources.iter().map(Text::from).collect(),
            ignored_resource_groups: self.ignored_resource_groups.iter().map(Text::from).collect(),
        };
        Ok(())
    }
}

fn check_shape(points: &[ShapePoint], field: &Field) -> Result<Vec<(i64, i64)>> {
    let mut least = 0;
    for (field, point) in field.items(points) {
        let utilization = field.child("utilization");
        utilization.between(point.utilization, 0, 100)?;
        utilization.expect(point.utilization >= least, "more than in the point before", point.utilization)?;
        field.child("score").between(point.score, 0, 10)?;
        least = point.utilization + 1;
    }
    Ok(points.iter().map(|point| (point.utilization, point.score)).collect())
}

impl Scoring {
    fn strategy(&self, field: &Field) -> Result<ScoringStrategy> {
        let shape = field.child("requestedToCapacityRatio.shape");
        let points = check_shape(&self.requested_to_capacity_ratio.shape, &shape)?;
        let strategy = match self.strategy {
            Some(Strategy::LeastAllocated) => ScoringStrategy::LeastAllocated,
            Some(Strategy::MostAllocated) => ScoringStrategy::MostAllocated,
            Some(Strategy::RequestedToCapacityRatio) => {
                shape.expect(!points.is_empty(), "at least one point", "none")?;
                return Ok(ScoringStrategy::RequestedToCapacityRatio(points));
            }
            None => {
                let expected = "LeastAllocated, MostAllocated or RequestedToCapacityRatio";
                return Err(field.child("type").unexpected(expected, "nothing"));
            }
        };
        if !points.is_empty() {
            shape.warn("has no effect unless the type is RequestedToCapacityRatio");
        }
        Ok(strategy)
    }
}

impl PodTopologySpreadArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        if self.defaulting_type == Defaulting::System {
            let unused = self.default_constraints.is_empty();
            return field.child("defaultingType").expect(unused, "List, since there are defaultConstraints", "System");
        }
        let (mut constraints, mut seen) = (Vec::new(), HashSet::new());
        for (field, constraint) in field.child("defaultConstraints").items(&self.default_constraints) {
            let constraint = constraint.check(&field)?;
            if !seen.insert((constraint.topology_key.clone(), constraint.required)) {
                return Err(field.error("an earlier constraint has the same topologyKey and whenUnsatisfiable"));
            }
            constraints.push(constraint);
        }
        profile.default_spread = DefaultSpread::List(constraints);
        Ok(())
    }
}

impl Constraint {
    fn check(&self, field: &Field) -> Result<SpreadConstraint> {
        field.child("topologyKey").qualified_name(&self.topology_key)?;
        let when = field.child("whenUnsatisfiable");
        when.expect(self.when_unsatisfiable.is_some(), "DoNotSchedule or ScheduleAnyway", "nothing")?;
        let derived = "a pod's selector comes from its services and its controller";
        if self.label_selector.is_some() {
            return Err(field.child("labelSelector").error(format_args!("must not be set: {derived}")));
        }
        if !self.match_label_keys.is_empty() {
            field.child("matchLabelKeys").warn(format_args!("has no effect: {derived}"));
        }
        Ok(SpreadConstraint {
            topology_key: Text::from(&self.topology_key),
            max_skew: field.child("maxSkew").at_least(self.max_skew, 1)?,
            required: self.when_unsatisfiable == Some(Unsatisfiable::DoNotSchedule),
            selector: Selector::Nothing,
            min_domains: self.min_domains,
            honors_node_affinity: self.node_affinity_policy == Policy::Honor,
            honors_taints: self.node_taints_policy == Policy::Honor,
        })
    }
}

impl VolumeBindingArgs {
    fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        if !self.shape.is_empty() {
            profile.storage_shape = check_shape(&self.shape, &field.child("shape"))?;
        }
        profile.bind_timeout = field.child("bindTimeoutSeconds").seconds(self.bind_timeout_seconds, 0)?;
        Ok(())
    }
}
