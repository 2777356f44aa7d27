//! Nodes kept in order of score, for a run of pods whose placement changes the score of only the node they land on.
//! Such a pod costs the same however many nodes there are.

use std::collections::BTreeMap;

use model::{NodeRules, Pod, Requests, Shared};

use super::filters::Filters;
use crate::cluster::{Cache, Cluster, Entry, Follower, NodeId, NodeSet};
use crate::plugins::resources::Appraiser;
use crate::plugins::{images, node_affinity, taints};
use crate::world::World;
use crate::{Plugin, Profile};

/// Building a ranking costs a few scans, so it waits for this many like pods in a row.
const RUN_LENGTH: usize = if cfg!(test) { 2 } else { 8 };

type Key = (Shared<Requests>, Shared<NodeRules>);

pub(super) struct Rankings {
    cache: Cache<Key, Ranking>,
    run: Option<(Key, usize)>,
}

impl Default for Rankings {
    fn default() -> Self {
        Self { cache: Cache::new(2), run: None }
    }
}

impl Rankings {
    /// The nodes with the top score, or nothing if the pod needs a scan or fits nowhere.
    pub(super) fn best(&mut self, world: &World, profile: &Profile, pod: &Pod, filters: &mut Filters<'_>) -> &[u32] {
        let (cluster, rules) = (&world.cluster, &pod.node_rules);
        if !(filters.depend_only_on_load()
            && taints::scores_all_alike(cluster, rules)
            && node_affinity::scores_all_alike(profile, rules))
        {
            return &[];
        }
        let key = (pod.requests.clone(), rules.clone());
        let length = self.run.take().filter(|(last, _)| *last == key).map_or(1, |(_, length)| length + 1);
        self.run = Some((key.clone(), length));
        if length < RUN_LENGTH {
            return &[];
        }
        let ranking = self.cache.get(cluster, key, |_| Ranking::new(world, profile, pod, filters.feasible(None)));
        ranking.by_score.values().next_back().map_or(&[], Vec::as_slice)
    }
}

#[derive(Clone, Copy, Default)]
struct Place {
    /// The part of the score that pods coming and going do not change.
    fixed: i64,
    score: i64,
    /// The index within the nodes of that score, if the pod fits.
    position: Option<u32>,
}

struct Ranking {
    appraiser: Appraiser,
    checks_fit: bool,
    fit_weight: i64,
    balanced_weight: i64,
    allowed: NodeSet,
    places: Vec<Place>,
    by_score: BTreeMap<i64, Vec<u32>>,
}

impl Ranking {
    fn new(world: &World, profile: &Profile, pod: &Pod, allowed: NodeSet) -> Self {
        let (cluster, locality) = (&world.cluster, images::score(world, &pod.node_rules, &allowed));
        let mut ranking = Self {
            appraiser: Appraiser::new(profile, &pod.requests, world.features),
            checks_fit: profile.filter.contains(&Plugin::NodeResourcesFit),
            fit_weight: profile.weight(Plugin::NodeResourcesFit),
            balanced_weight: profile.weight(Plugin::NodeResourcesBalancedAllocation),
            allowed: allowed.clone(),
            places: vec![Place::default(); cluster.width()],
            by_score: BTreeMap::new(),
        };
        for id in allowed.ones() {
            ranking.places[id].fixed = profile.weight(Plugin::ImageLocality) * locality.at(id);
            ranking.enter(cluster, id);
        }
        ranking
    }

    fn enter(&mut self, cluster: &Cluster, id: NodeId) {
        let (load, place) = (cluster.load(id), &mut self.places[id]);
        if !self.checks_fit || self.appraiser.demand.fits(load) {
            place.score = place.fixed
                + self.fit_weight * self.appraiser.fit_score(load)
                + self.balanced_weight * self.appraiser.balanced_score(load);
            let tied = self.by_score.entry(place.score).or_default();
            place.position = Some(tied.len() as u32);
            tied.push(id as u32);
        }
    }

    fn leave(&mut self, id: NodeId) {
        let (score, position) = (self.places[id].score, self.places[id].position.take());
        let (Some(position), Some(tied)) = (position, self.by_score.get_mut(&score)) else { return };
        tied.swap_remove(position as usize);
        if let Some(&moved) = tied.get(position as usize) {
            self.places[moved as usize].position = Some(position);
        } else if tied.is_empty() {
            self.by_score.remove(&score);
        }
    }
}

impl Follower for Ranking {
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool {
        if let Entry::Pod { node, .. } = *entry
            && self.allowed.contains(node)
        {
            self.leave(node);
            self.enter(cluster, node);
        }
        !matches!(entry, Entry::Node { .. })
    }
}
