//! Which TTL the cluster's size calls for, and which nodes lack it.
//!
//! Where two tiers overlap, the choice depends on history, so another controller may rightly make the other one. A node
//! that it changes is left to it, or the two would undo each other's writes without end.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use model::Text;

struct Tier {
    seconds: i64,
    /// Neighbours overlap, so that a count hovering at a boundary does not rewrite every node again and again.
    nodes: RangeInclusive<usize>,
}

static TIERS: [Tier; 5] = [
    Tier { seconds: 0, nodes: 0..=100 },
    Tier { seconds: 15, nodes: 90..=500 },
    Tier { seconds: 30, nodes: 450..=1000 },
    Tier { seconds: 60, nodes: 900..=2000 },
    Tier { seconds: 300, nodes: 1800..=usize::MAX },
];

/// The methods that change it return the nodes that now need a write.
#[derive(Default)]
pub(super) struct Tiers {
    carried: HashMap<Text, Option<i64>>,
    /// An index into `TIERS`, from [`Tiers::resume`] on.
    current: Option<usize>,
    /// The nodes that someone changed from the current tier to the other one that the count allows.
    conceded: HashSet<Text>,
}

impl Tiers {
    pub(super) fn node_added(&mut self, name: &Text, ttl: Option<i64>) -> Vec<Text> {
        self.carried.insert(name.clone(), ttl);
        if self.retier() { self.outdated() } else { self.wanted(name).map(|_| name.clone()).into_iter().collect() }
    }

    pub(super) fn node_updated(&mut self, name: &Text, ttl: Option<i64>) -> Vec<Text> {
        // Status updates must not hurry the backoff of a patch that keeps failing.
        if self.carried(name) == Some(ttl) {
            return Vec::new();
        }
        let was_right = self.current.is_some() && self.carried(name) == Some(self.seconds());
        if was_right && self.allowed().any(|tier| Some(TIERS[tier].seconds) == ttl) {
            self.conceded.insert(name.clone());
        } else {
            self.conceded.remove(name);
        }
        self.node_added(name, ttl)
    }

    pub(super) fn node_deleted(&mut self, name: &Text) -> Vec<Text> {
        self.carried.remove(name);
        self.conceded.remove(name);
        if self.retier() { self.outdated() } else { Vec::new() }
    }

    /// Starts in the tier that most nodes carry, among those that their count allows. A tie goes to the lower.
    pub(super) fn resume(&mut self) -> Vec<Text> {
        let carriers = |&tier: &usize| self.carried.values().filter(|ttl| **ttl == Some(TIERS[tier].seconds)).count();
        self.current = self.allowed().rev().max_by_key(carriers);
        self.outdated()
    }

    /// What every node should carry, from [`Tiers::resume`] on.
    pub(super) fn seconds(&self) -> Option<i64> {
        Some(TIERS[self.current?].seconds)
    }

    /// What a node carries, unless it is gone.
    pub(super) fn carried(&self, name: &Text) -> Option<Option<i64>> {
        self.carried.get(name).copied()
    }

    /// The seconds to write on a node, unless it has them, is conceded or is gone.
    pub(super) fn wanted(&self, name: &Text) -> Option<i64> {
        let seconds = self.seconds()?;
        (self.carried(name)? != Some(seconds) && !self.conceded.contains(name)).then_some(seconds)
    }

    fn allowed(&self) -> impl DoubleEndedIterator<Item = usize> {
        (0..TIERS.len()).filter(|&tier| TIERS[tier].nodes.contains(&self.carried.len()))
    }

    /// Says whether other nodes may now need a write. The count moves by one at a time, so one step is enough.
    fn retier(&mut self) -> bool {
        let (Some(tier), count) = (self.current, self.carried.len()) else { return false };
        let ends_concessions = self.allowed().count() == 1 && !std::mem::take(&mut self.conceded).is_empty();
        if TIERS[tier].nodes.contains(&count) {
            return ends_concessions;
        }
        self.current = Some(if count > *TIERS[tier].nodes.end() { tier + 1 } else { tier - 1 });
        true
    }

    fn outdated(&self) -> Vec<Text> {
        self.carried.keys().filter(|name| self.wanted(name).is_some()).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn name(index: usize) -> Text {
        format!("n-{index}").into()
    }

    fn seconds(tiers: &Tiers) -> i64 {
        tiers.seconds().unwrap()
    }

    fn resumed(carried: &[(usize, Option<i64>)]) -> (Tiers, Vec<Text>) {
        let mut tiers = Tiers::default();
        for (index, ttl) in carried.iter().flat_map(|&(count, ttl)| std::iter::repeat_n(ttl, count)).enumerate() {
            assert!(tiers.node_added(&name(index), ttl).is_empty(), "a partial count decides nothing");
        }
        let due = tiers.resume();
        (tiers, due)
    }

    #[test]
    fn tiers_step_up_and_down_at_different_counts() {
        let (mut tiers, mut steps) = (resumed(&[]).0, Vec::new());
        for (index, growing) in (0..2100).map(|index| (index, true)).chain((0..2100).map(|index| (index, false))) {
            let before = seconds(&tiers);
            let due = if growing { tiers.node_added(&name(index), None) } else { tiers.node_deleted(&name(index)) };
            if seconds(&tiers) != before {
                steps.push((due.len(), seconds(&tiers)));
            }
        }
        assert_eq!(steps, [(101, 15), (501, 30), (1001, 60), (2001, 300), (1799, 60), (899, 30), (449, 15), (89, 0)]);
    }

    #[test]
    fn a_restart_keeps_the_tier_that_the_count_allows() {
        let outcome = |carried| {
            let (tiers, due) = resumed(carried);
            (seconds(&tiers), due.len())
        };
        assert_eq!(outcome(&[(95, Some(15))]), (15, 0));
        assert_eq!(outcome(&[(60, Some(15)), (35, Some(0))]), (15, 35));
        assert_eq!(outcome(&[(95, None)]), (0, 95));
        assert_eq!(outcome(&[(89, Some(15))]), (0, 89));
        assert_eq!(outcome(&[(1900, Some(0))]), (60, 1900));
    }

    #[test]
    fn a_controller_in_the_other_tier_has_the_last_word_until_the_count_leaves_the_overlap() {
        let (mut tiers, due) = resumed(&[(60, Some(15)), (40, Some(0))]);
        for node in &due {
            assert!(tiers.node_updated(node, Some(15)).is_empty());
            assert!(tiers.node_updated(node, Some(0)).is_empty() && tiers.wanted(node).is_none());
        }
        assert_eq!(tiers.node_updated(&name(0), Some(30)), [name(0)], "the count does not allow 30");
        assert_eq!(tiers.node_added(&name(100), Some(15)).len(), 41);
    }

    #[test]
    fn every_node_ends_with_a_tier_that_fits_whatever_the_history() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut tiers, due) = resumed(&[(95, None)]);
            let (mut due, mut in_flight) = (BTreeSet::from_iter(due), Vec::new());
            for step in 0.. {
                let (node, ttl) = (name(rng.usize(..190)), rng.choice([None, Some(0), Some(15), Some(-1)]).unwrap());
                let known = tiers.carried.contains_key(&node);
                match rng.u8(if step < 2000 { 0..9 } else { 3..9 }) {
                    0 if !known => due.extend(tiers.node_added(&node, ttl)),
                    1 if known => due.extend(tiers.node_deleted(&node)),
                    2 if known => due.extend(tiers.node_updated(&node, ttl)),
                    3..6 => in_flight.extend(due.pop_first().and_then(|node| Some((tiers.wanted(&node)?, node)))),
                    _ => {
                        if let Some((ttl, node)) = in_flight.pop().filter(|(_, n)| tiers.carried.contains_key(n)) {
                            due.extend(tiers.node_updated(&node, Some(ttl)));
                        }
                    }
                }
                if step >= 2000 && due.is_empty() && in_flight.is_empty() {
                    break;
                }
            }
            let allowed: Vec<_> = tiers.allowed().map(|tier| Some(TIERS[tier].seconds)).collect();
            assert!(tiers.carried.values().all(|ttl| allowed.contains(ttl)), "seed {seed}");
            assert!(TIERS[tiers.current.unwrap()].nodes.contains(&tiers.carried.len()), "seed {seed}");
        }
    }
}
