//! Choosing a node without a scan of them all, for a pod whose placement changes the score of only the node it lands on.

use model::{NodeRules, Requests, Shared};

use super::Attempt;
use super::filters::Filters;
use super::load_tree::LoadTree;
use super::ranking::Ranking;
use crate::Plugin;
use crate::cluster::{Cache, Cluster, Entry, Follower, NodeId};
use crate::plugins::resources::ResourceTotal;
use crate::plugins::{images, node_affinity, taints};

/// Building a ranking costs a few scans, so it waits for this many like pods in a row.
const RUN_LENGTH: usize = if cfg!(test) { 2 } else { 8 };
/// Building a tree costs about this many scans, so it waits until as many have been made.
const SCANS_FOR_A_TREE: usize = if cfg!(test) { 1 } else { 32 };
/// Opening a branch costs as much as scanning this many nodes.
const NODES_FOR_A_BRANCH: usize = if cfg!(test) { 1 } else { 16 };
/// A search that cost more than a scan is followed by this many times its cost in scans. So where the tree does not
/// help, as for a pod that lacks a GPU on most nodes, it does little harm.
const PENALTY: usize = 8;

type Key = (Shared<Requests>, Shared<NodeRules>);

pub(super) struct Shortcuts {
    rankings: Cache<Key, Ranking>,
    run: Option<(Key, usize)>,
    trees: Cache<Shared<NodeRules>, LazyTree>,
}

struct LazyTree {
    tree: Option<LoadTree>,
    scans_due: usize,
}

impl Default for Shortcuts {
    fn default() -> Self {
        Self { rankings: Cache::new(2), run: None, trees: Cache::new(4) }
    }
}

impl Shortcuts {
    /// `None` if the pod needs a scan, or fits nowhere.
    pub(super) fn choose(&mut self, attempt: &mut Attempt<'_>, filters: &mut Filters<'_>) -> Option<NodeId> {
        let Attempt { world, profile, pod, .. } = *attempt;
        let (cluster, rules) = (&world.cluster, &pod.node_rules);
        if !(filters.depend_only_on_load()
            && taints::scores_all_alike(cluster, rules)
            && node_affinity::scores_all_alike(profile, rules))
        {
            return None;
        }
        let total = || ResourceTotal::new(profile, &pod.requests, world.features);
        let image_weight = || profile.weight(Plugin::ImageLocality);
        let mut candidates = || {
            let allowed = filters.feasible(None);
            (images::score(world, rules, &allowed), allowed)
        };

        let key = (pod.requests.clone(), rules.clone());
        let length = self.run.take().filter(|(last, _)| *last == key).map_or(1, |(_, length)| length + 1);
        self.run = Some((key.clone(), length));
        if length >= RUN_LENGTH {
            let build = |_: &Key| {
                let ((images, allowed), weight) = (candidates(), image_weight());
                Ranking::new(cluster, total(), allowed, |id| weight * images.at(id))
            };
            return self.rankings.get(cluster, key, build).pick(attempt.random);
        }

        let total = Some(total()).filter(|total| total.has_bounds() && image_weight() >= 0)?;
        let lazy = self.trees.get(cluster, rules.clone(), |_| LazyTree { tree: None, scans_due: SCANS_FOR_A_TREE });
        if lazy.scans_due > 0 {
            lazy.scans_due -= 1;
            return None;
        }
        let tree = lazy.tree.get_or_insert_with(|| {
            let (images, allowed) = candidates();
            LoadTree::new(cluster, allowed, &images)
        });
        let (chosen, opened) = tree.search(cluster, (&total, image_weight()), attempt.random);
        lazy.scans_due = opened * NODES_FOR_A_BRANCH / cluster.width() * PENALTY;
        chosen
    }
}

impl Follower for LazyTree {
    fn follow(&mut self, cluster: &Cluster, entry: &Entry) -> bool {
        if let (Entry::Pod { node, .. }, Some(tree)) = (entry, &mut self.tree) {
            tree.update(cluster, *node);
        }
        !matches!(entry, Entry::Node { .. })
    }
}
