//! Nodes kept in order of score, for a run of pods whose placement changes the score of only the node they land on.
//! Such a pod costs the same however many nodes there are.

use std::collections::BTreeMap;

use crate::cluster::{Cluster, Entry, Follower, NodeId, NodeSet};
use crate::plugins::resources::ResourceTotal;

#[derive(Clone, Copy, Default)]
struct Place {
    /// The part of the score that pods coming and going do not change.
    fixed: i64,
    score: i64,
    /// The index within the nodes of that score, if the pod fits.
    position: Option<u32>,
}

pub(super) struct Ranking {
    total: ResourceTotal,
    allowed: NodeSet,
    places: Vec<Place>,
    by_score: BTreeMap<i64, Vec<u32>>,
}

impl Ranking {
    pub(super) fn new(
        cluster: &Cluster,
        total: ResourceTotal,
        allowed: NodeSet,
        fixed: impl Fn(NodeId) -> i64,
    ) -> Self {
        let places = vec![Place::default(); cluster.width()];
        let mut ranking = Self { total, allowed: allowed.clone(), places, by_score: BTreeMap::new() };
        for id in allowed.ones() {
            ranking.places[id].fixed = fixed(id);
            ranking.enter(cluster, id);
        }
        ranking
    }

    /// One of the nodes with the top score, each equally likely.
    pub(super) fn pick(&self, random: &mut fastrand::Rng) -> Option<NodeId> {
        random.choice(self.by_score.values().next_back()?).map(|id| *id as NodeId)
    }

    fn enter(&mut self, cluster: &Cluster, id: NodeId) {
        if let Some(total) = self.total.on(cluster.load(id)) {
            let place = &mut self.places[id];
            place.score = place.fixed + total;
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
