//! Which plugins a profile runs at each extension point, and in what order.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use placement::{Plugin, Profile};
use serde::{Deserialize, Serialize};

use super::field::{Field, is_default, section};

const EVERY_PLUGIN: &str = "*";
/// These plugins, and the last three points, act only on pods in a group.
const FOR_GROUPS: [&str; 3] = ["GangScheduling", "TopologyPlacementGenerator", "PodGroupPodsCount"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Point {
    #[serde(rename = "multiPoint")]
    Multi,
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
    PlacementGenerate,
    PlacementScore,
    PodGroupPostFilter,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub(super) struct Plugins(BTreeMap<Point, PluginSet>);

section! {
    struct PluginSet {
        #[serde(skip_serializing_if = "is_default")]
        enabled: Vec<Entry>,
        #[serde(skip_serializing_if = "is_default")]
        disabled: Vec<Entry>,
    }

    struct Entry {
        name: String,
        #[serde(skip_serializing_if = "is_default")]
        weight: i32,
    }
}

/// A plugin and its score weight, where zero stands for one.
type Weighted = (Plugin, i32);

impl std::fmt::Display for Point {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

fn points(plugin: Plugin) -> &'static [Point] {
    use Point::*;
    match plugin {
        Plugin::SchedulingGates => &[PreEnqueue],
        Plugin::PrioritySort => &[QueueSort],
        Plugin::NodeUnschedulable | Plugin::NodeName => &[Filter],
        Plugin::TaintToleration => &[Filter, PreScore, Score],
        Plugin::NodePorts
        | Plugin::VolumeRestrictions
        | Plugin::NodeVolumeLimits
        | Plugin::VolumeZone
        | Plugin::NodeDeclaredFeatures => &[PreFilter, Filter],
        Plugin::NodeAffinity | Plugin::NodeResourcesFit | Plugin::PodTopologySpread | Plugin::InterPodAffinity => {
            &[PreFilter, Filter, PreScore, Score]
        }
        Plugin::VolumeBinding => &[PreFilter, Filter, PreScore, Score, Reserve, PreBind],
        Plugin::DynamicResources => &[PreEnqueue, PreFilter, Filter, PostFilter, Score, Reserve, PreBind],
        Plugin::DefaultPreemption => &[PreEnqueue, PostFilter],
        Plugin::NodeResourcesBalancedAllocation => &[PreScore, Score],
        Plugin::ImageLocality => &[Score],
        Plugin::DefaultBinder => &[Bind],
    }
}

/// The points that a plugin must also run at if it runs at `point`, because the engine does their work as one.
fn prerequisites(plugin: Plugin, point: Point) -> &'static [Point] {
    use Point::*;
    match (plugin, point) {
        (Plugin::NodeAffinity | Plugin::NodeVolumeLimits | Plugin::VolumeZone | Plugin::NodeDeclaredFeatures, _) => &[],
        (Plugin::VolumeBinding | Plugin::DynamicResources, Filter) => &[PreFilter, Reserve, PreBind],
        (Plugin::DynamicResources, PreFilter | PostFilter) => &[Filter],
        (Plugin::NodeResourcesFit | Plugin::VolumeBinding, Score) => &[],
        (_, Filter) => &[PreFilter],
        (_, Score) => &[PreScore],
        _ => &[],
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(super) fn built_in(field: &Field, name: &str) -> Result<Plugin> {
    Plugin::ALL.into_iter().find(|plugin| plugin.to_string() == name).ok_or_else(|| {
        field.error(format_args!("the plugin {name:?} is not built in; expected one of {}", list(Plugin::ALL)))
    })
}

/// What the file says about one point.
#[derive(Default)]
struct Choice {
    enabled: Vec<Weighted>,
    disabled: Vec<Plugin>,
}

impl PluginSet {
    fn check(&self, field: &Field, point: Point) -> Result<Choice> {
        let (mut choice, mut seen) = (Choice::default(), HashSet::new());
        for (field, entry) in field.child("enabled").items(&self.enabled) {
            let field = field.child("name");
            if point >= Point::PlacementGenerate || FOR_GROUPS.contains(&entry.name.as_str()) {
                field.warn("has no effect: gang scheduling is not supported, and pods in a group stay pending");
                continue;
            }
            let plugin = built_in(&field, &entry.name)?;
            field.first_use(&mut seen, &entry.name)?;
            if point != Point::Multi && !points(plugin).contains(&point) {
                let own = list(points(plugin));
                return Err(field.error(format_args!("{plugin} does not run at {point}, only at {own}")));
            }
            choice.enabled.push((plugin, entry.weight));
        }
        for (field, entry) in field.child("disabled").items(&self.disabled) {
            match built_in(&field, &entry.name) {
                Ok(plugin) => choice.disabled.push(plugin),
                Err(_) if entry.name == EVERY_PLUGIN => choice.disabled.extend(Plugin::ALL),
                Err(_) if FOR_GROUPS.contains(&entry.name.as_str()) => {}
                Err(_) => field.warn(format_args!("has no effect: there is no plugin {:?}", entry.name)),
            }
        }
        Ok(choice)
    }
}

fn find(plugins: &[Weighted], wanted: Plugin) -> Option<Weighted> {
    plugins.iter().copied().find(|(plugin, _)| *plugin == wanted)
}

impl Choice {
    /// As `multiPoint`: the remaining defaults, each replaced in place if it is named, and then the others named.
    fn merge_with_defaults(&self) -> Vec<Weighted> {
        let kept = Plugin::ALL.into_iter().filter(|plugin| !self.disabled.contains(plugin));
        let kept = kept.map(|plugin| find(&self.enabled, plugin).unwrap_or((plugin, plugin.default_weight())));
        kept.chain(self.enabled.iter().copied().filter(|(plugin, _)| self.disabled.contains(plugin))).collect()
    }

    /// As one point: the named plugins that it also inherits, the others that it inherits, then the remaining named.
    fn merge(&self, point: Point, multi_point: &[Weighted]) -> Vec<Weighted> {
        let mut inherited = multi_point.to_vec();
        inherited.retain(|(plugin, _)| points(*plugin).contains(&point) && !self.disabled.contains(plugin));
        let (first, last): (Vec<_>, Vec<_>) =
            self.enabled.iter().partition(|(plugin, _)| find(&inherited, *plugin).is_some());
        inherited.retain(|(plugin, _)| find(&first, *plugin).is_none());
        [first, inherited, last].concat()
    }
}

impl Plugins {
    /// Sets the profile's plugin lists, and spells `multiPoint` out in full.
    pub(super) fn apply(&mut self, field: &Field, profile: &mut Profile) -> Result<()> {
        let mut choices = BTreeMap::new();
        for (point, set) in &self.0 {
            choices.insert(*point, set.check(&field.child(point), *point)?);
        }
        let silent = Choice::default();
        let choice = |point| choices.get(&point).unwrap_or(&silent);
        let multi_point = choice(Point::Multi).merge_with_defaults();
        let weighted = |point| choice(point).merge(point, &multi_point);
        let at = |point| weighted(point).into_iter().map(|(plugin, _)| plugin).collect::<Vec<_>>();

        for (point, plugin) in [(Point::QueueSort, Plugin::PrioritySort), (Point::Bind, Plugin::DefaultBinder)] {
            field.child(point).expect(!at(point).is_empty(), plugin, "no plugin")?;
        }
        for point in [Point::PreFilter, Point::Filter, Point::PostFilter, Point::Score] {
            for plugin in at(point) {
                let mut needed = prerequisites(plugin, point).iter().filter(|needed| points(plugin).contains(needed));
                if let Some(missing) = needed.find(|needed| !at(**needed).contains(&plugin)) {
                    let problem = format_args!("{plugin} runs at {point}, so it must run at {missing} too");
                    return Err(field.child(missing).error(problem));
                }
            }
        }

        profile.pre_enqueue = at(Point::PreEnqueue);
        profile.pre_filter = at(Point::PreFilter);
        profile.filter = at(Point::Filter);
        profile.post_filter = at(Point::PostFilter);
        // These orders decide which reasons a refusal gives, but not where a pod may go.
        let mut later = profile.filter.iter().skip_while(|plugin| **plugin != Plugin::DynamicResources).skip(1);
        if later.any(|plugin| *plugin != Plugin::NodeDeclaredFeatures) {
            field.child(Point::Filter).warn("is reordered: DynamicResources always runs last");
        }
        if profile.post_filter == [Plugin::DefaultPreemption, Plugin::DynamicResources] {
            field.child(Point::PostFilter).warn("is reordered: DynamicResources always runs first");
        }
        profile.score = weighted(Point::Score);
        profile.score.iter_mut().filter(|(_, weight)| *weight == 0).for_each(|(_, weight)| *weight = 1);

        let scores =
            |plugin, weight| points(plugin).contains(&Point::Score) && (plugin, weight) != (Plugin::VolumeBinding, 1);
        let entry = |&(plugin, weight): &Weighted| Entry {
            name: plugin.to_string(),
            weight: if scores(plugin, weight) { weight } else { 0 },
        };
        // Releases without NodeDeclaredFeatures refuse its name, and DynamicResources has a weight only in those that
        // score devices. Each release adds both by default.
        let is_named = |plugin| find(&choice(Point::Multi).enabled, plugin).is_some();
        let listed = multi_point.iter().filter(|(plugin, _)| {
            !matches!(plugin, Plugin::NodeDeclaredFeatures | Plugin::DynamicResources) || is_named(*plugin)
        });
        self.0.entry(Point::Multi).or_default().enabled = listed.map(entry).collect();
        Ok(())
    }
}
