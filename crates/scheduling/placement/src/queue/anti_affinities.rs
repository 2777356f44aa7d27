//! The selectors by which placed and nominated pods keep others away.

use hashbrown::HashMap;
use model::{Labels, Pod, PodRules, Selector, Shared};

use crate::cluster::tally;
use crate::selector_index::SelectorIndex;

#[derive(Default)]
pub(crate) struct AntiAffinities {
    /// How many pods have each set of rules.
    rules: HashMap<Shared<PodRules>, i64>,
    /// How many terms of those rules have each selector.
    selectors: HashMap<Shared<Selector>, i64>,
    index: SelectorIndex<Shared<Selector>>,
}

impl AntiAffinities {
    /// `count` is 1 for a pod that comes, and -1 for one that goes.
    pub(crate) fn account(&mut self, pod: &Pod, count: i64) {
        let (rules, first_or_last) = (&pod.pod_rules, count.max(0));
        if rules.anti_affinity.is_empty() || tally(&mut self.rules, rules, count) != first_or_last {
            return;
        }
        for selector in rules.anti_affinity.iter().map(|term| Shared::new(term.selector.clone())) {
            match (count, tally(&mut self.selectors, &selector, count)) {
                (1, 1) => self.index.insert(&selector, &selector),
                (_, 0) => self.index.remove(&selector, &selector),
                _ => {}
            }
        }
    }

    /// Equal sets come in the same order.
    pub(super) fn matching(&self, labels: &Labels) -> Vec<Shared<Selector>> {
        if self.selectors.is_empty() {
            return Vec::new();
        }
        let mut matching: Vec<_> = self.index.candidates(labels).filter(|one| one.matches(labels)).cloned().collect();
        matching.sort_unstable_by_key(|selector| std::ptr::from_ref::<Selector>(selector));
        matching
    }
}
