//! Nodes in a tree that keeps those of like size and load together, for pods that differ in their requests.
//!
//! Each branch knows the range of its nodes' loads, and so the most that any of them can score for a pod. A search opens
//! the most promising branch until it holds a node that no branch can beat, and never looks at the rest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::cluster::{Cluster, Load, NodeId, NodeSet, Resource};
use crate::plugins::Column;
use crate::plugins::resources::{LoadRange, ResourceTotal};

/// A node's place in the tree. From the top: its image score, the magnitudes of its CPU and memory, the interleaved
/// digits of their amounts and of the shares in use, and its id. It decides how fast a search is, never what it finds.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u128);

impl Key {
    const DIGITS: u32 = 13;
    const ID_BITS: u32 = 31;
    const IMAGE_SHIFT: u32 = u128::BITS - 7;

    fn new(id: NodeId, image_score: i64, load: &Load) -> Self {
        let (mut key, mut fractions) = (image_score as u128, [[0u32; 3]; 2]);
        for (fractions, resource) in fractions.iter_mut().zip([Resource::Cpu, Resource::Memory]) {
            let all = load.gauge(&resource).allocatable.max(1);
            let magnitude = all.ilog2();
            key = key << 6 | u128::from(magnitude);
            let share = |held: i128| held.min(all.into()) as i64 as f64 / all as f64;
            let (requested, assumed) = (load.gauge(&resource).requested, load.assumed_gauge(&resource).requested);
            *fractions = [all as f64 / (1u64 << magnitude) as f64 - 1.0, share(requested), share(assumed)]
                .map(|fraction| (fraction * f64::from((1 << Self::DIGITS) - 1)) as u32);
        }
        for digit in (0..Self::DIGITS).rev() {
            let digits = fractions.as_flattened().iter().fold(0, |digits, it| digits << 1 | it >> digit & 1);
            key = key << 6 | u128::from(digits);
        }
        Self(key << Self::ID_BITS | id as u128)
    }

    fn id(self) -> NodeId {
        (self.0 % (1 << Self::ID_BITS)) as NodeId
    }

    fn image_score(self) -> i64 {
        (self.0 >> Self::IMAGE_SHIFT) as i64
    }

    /// The highest bit in which they differ, or `None` if they are equal.
    fn parts_from(self, other: Self) -> Option<u32> {
        (self.0 ^ other.0).checked_ilog2()
    }

    fn side(self, bit: u32) -> usize {
        (self.0 >> bit & 1) as usize
    }
}

/// A radix tree. Its shape depends only on the keys, so it needs no balancing however the loads drift.
enum Tree {
    Leaf(u32),
    Branch(Box<Branch>),
}

struct Branch {
    children: [Tree; 2],
    /// The highest bit in which its keys differ, which tells the children apart.
    bit: u32,
    /// The id of the node with the highest key, and so with the highest image score.
    last: u32,
    count: u32,
    range: LoadRange,
}

impl Tree {
    fn last(&self) -> u32 {
        match self {
            Self::Leaf(id) => *id,
            Self::Branch(branch) => branch.last,
        }
    }

    fn count(&self) -> u32 {
        match self {
            Self::Leaf(_) => 1,
            Self::Branch(branch) => branch.count,
        }
    }

    fn range(&self, cluster: &Cluster) -> LoadRange {
        match self {
            Self::Leaf(id) => LoadRange::of(cluster.load(*id as NodeId)),
            Self::Branch(branch) => branch.range,
        }
    }

    fn join(cluster: &Cluster, bit: u32, children: [Option<Self>; 2]) -> Option<Self> {
        match children {
            [Some(low), Some(high)] => {
                let (count, range) = (low.count() + high.count(), low.range(cluster).union(&high.range(cluster)));
                Some(Self::Branch(Box::new(Branch { bit, last: high.last(), count, range, children: [low, high] })))
            }
            [low, high] => low.or(high),
        }
    }

    fn of_sorted(cluster: &Cluster, keys: &[Key]) -> Option<Self> {
        let (first, last) = (*keys.first()?, *keys.last()?);
        let Some(bit) = first.parts_from(last) else { return Some(Self::Leaf(first.id() as u32)) };
        let (low, high) = keys.split_at(keys.partition_point(|key| key.side(bit) == 0));
        Self::join(cluster, bit, [low, high].map(|keys| Self::of_sorted(cluster, keys)))
    }
}

pub(super) struct LoadTree {
    /// Those of the allowed nodes that have room for another pod.
    root: Option<Tree>,
    allowed: NodeSet,
    /// By id.
    keys: Vec<Key>,
}

impl LoadTree {
    pub(super) fn new(cluster: &Cluster, allowed: NodeSet, image_scores: &Column<'_>) -> Self {
        let mut keys = vec![Key::default(); cluster.width()];
        allowed.ones().for_each(|id| keys[id] = Key::new(id, image_scores.at(id), cluster.load(id)));
        let mut sorted: Vec<_> = allowed.intersection(&cluster.columns.with_pod_slot).map(|id| keys[id]).collect();
        sorted.sort_unstable();
        Self { root: Tree::of_sorted(cluster, &sorted), allowed, keys }
    }

    /// Call when pods have come to a node or left it.
    pub(super) fn update(&mut self, cluster: &Cluster, id: NodeId) {
        if self.allowed.contains(id) {
            let root = self.root.take();
            self.root = self.with_leaf(cluster, root, self.keys[id], None);
            self.keys[id] = Key::new(id, self.keys[id].image_score(), cluster.load(id));
            if cluster.columns.with_pod_slot.contains(id) {
                let root = self.root.take();
                self.root = self.with_leaf(cluster, root, self.keys[id], Some(Tree::Leaf(id as u32)));
            }
        }
    }

    /// Puts `leaf` in the place of `key`, which may be empty before or after.
    fn with_leaf(&self, cluster: &Cluster, tree: Option<Tree>, key: Key, leaf: Option<Tree>) -> Option<Tree> {
        let Some(tree) = tree else { return leaf };
        match (key.parts_from(self.keys[tree.last() as NodeId]), tree) {
            (bit, Tree::Branch(branch)) if bit <= Some(branch.bit) => {
                let (mut children, side) = (branch.children.map(Some), key.side(branch.bit));
                children[side] = self.with_leaf(cluster, children[side].take(), key, leaf);
                Tree::join(cluster, branch.bit, children)
            }
            (Some(bit), tree) => {
                let mut children = [Some(tree), leaf];
                children.rotate_left(1 - key.side(bit));
                Tree::join(cluster, bit, children)
            }
            (None, _) => leaf,
        }
    }

    /// One of the nodes with the top score, each equally likely, and how many branches were opened to find it.
    ///
    /// Ties go to the node that draws the least of independent exponential lots. Those are drawn only as needed: the
    /// least lot of a branch belongs to any of its nodes alike, and each other node's exceeds it by a fresh draw.
    pub(super) fn search(
        &self,
        cluster: &Cluster,
        (total, image_weight): (&ResourceTotal, i64),
        random: &mut fastrand::Rng,
    ) -> (Option<NodeId>, usize) {
        let at_most = |tree: &Tree| {
            let for_resources = match tree {
                Tree::Leaf(id) => total.on(cluster.load(*id as NodeId)),
                Tree::Branch(branch) => total.at_most(&branch.range),
            };
            Some(for_resources? + image_weight * self.keys[tree.last() as NodeId].image_score())
        };
        let (mut seen, mut best_first, mut best_seen, mut opened) = (Vec::new(), BinaryHeap::new(), 0, 0);
        let mut next = [self.root.as_ref().map(|root| (root, 0f64)), None];
        loop {
            for (tree, lot) in next.into_iter().flatten() {
                let Some(score) = at_most(tree).filter(|score| *score >= best_seen) else { continue };
                if matches!(tree, Tree::Leaf(_)) {
                    best_seen = score;
                }
                // The bits of numbers that are not negative have the same order as the numbers.
                best_first.push((score, Reverse(lot.to_bits()), seen.len()));
                seen.push(tree);
            }
            let Some((_, Reverse(lot), at)) = best_first.pop() else { return (None, opened) };
            let Tree::Branch(branch) = seen[at] else { return (Some(seen[at].last() as NodeId), opened) };
            let ([low, high], lot) = (&branch.children, f64::from_bits(lot));
            let (holder, other) = if random.u32(..branch.count) < low.count() { (low, high) } else { (high, low) };
            let excess = -(1.0 - random.f64()).ln() / f64::from(other.count());
            next = [Some((holder, lot)), Some((other, lot + excess))];
            opened += 1;
        }
    }
}

#[cfg(test)]
mod tests;
