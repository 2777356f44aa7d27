//! Finds the few selectors that may match a pod, however many its namespace has.

use hashbrown::HashMap;
use model::{Labels, Operator, Requirement, Selector, Text};
use smallvec::SmallVec;

/// What a pod must have for a selector to match it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Bucket {
    Label(Text, Text),
    Key(Text),
    Anything,
}

/// Each selector is filed, by its owner's key, under one of its requirements.
pub(crate) struct SelectorIndex<K>(HashMap<Bucket, SmallVec<[K; 1]>>);

impl<K> Default for SelectorIndex<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

/// A pod that meets the requirement is in exactly one of these. `None` if it can be met without any label.
fn buckets(Requirement { key, operator }: &Requirement) -> Option<Vec<Bucket>> {
    match operator {
        Operator::In(values) => Some(values.iter().map(|value| Bucket::Label(key.clone(), value.clone())).collect()),
        Operator::Exists | Operator::Gt(_) | Operator::Lt(_) => Some(vec![Bucket::Key(key.clone())]),
        Operator::NotIn(_) | Operator::DoesNotExist => None,
    }
}

impl<K: Clone + PartialEq> SelectorIndex<K> {
    /// The owner must not be in the index.
    pub(crate) fn insert(&mut self, owner: &K, selector: &Selector) {
        let Selector::All(requirements) = selector else { return };
        // The emptiest choice keeps a label that every selector names from gathering them all.
        let crowding = |buckets: &Vec<Bucket>| -> (usize, bool) {
            let owners = buckets.iter().filter_map(|bucket| self.0.get(bucket)).map(SmallVec::len).sum();
            (owners, matches!(buckets[..], [Bucket::Key(_)]))
        };
        let emptiest = requirements.iter().filter_map(buckets).min_by_key(crowding);
        for bucket in emptiest.unwrap_or_else(|| vec![Bucket::Anything]) {
            let owners = self.0.entry(bucket).or_default();
            // A requirement may list a value twice.
            if owners.last() != Some(owner) {
                owners.push(owner.clone());
            }
        }
    }

    /// `selector` must be the one that the owner was inserted with.
    pub(crate) fn remove(&mut self, owner: &K, selector: &Selector) {
        for bucket in selector.requirements().iter().filter_map(buckets).flatten().chain([Bucket::Anything]) {
            let Some(owners) = self.0.get_mut(&bucket) else { continue };
            owners.retain(|other| other != owner);
            if owners.is_empty() {
                self.0.remove(&bucket);
            }
        }
    }

    /// The owner of every selector that matches, each once, and perhaps of some that do not.
    pub(crate) fn candidates(&self, labels: &Labels) -> impl Iterator<Item = &K> {
        let of_label =
            |(key, value): (&Text, &Text)| [Bucket::Label(key.clone(), value.clone()), Bucket::Key(key.clone())];
        let buckets = labels.iter().flat_map(of_label).chain([Bucket::Anything]);
        buckets.filter_map(|bucket| self.0.get(&bucket)).flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_meets_as_few_selectors_among_ten_times_as_many() {
        let labels = |app: usize| Labels::from_iter([("env", "prod".to_owned()), ("name", app.to_string())]);
        let met = [500, 5000].map(|count| {
            let mut index = SelectorIndex::default();
            (0..count).for_each(|app| index.insert(&app, &Selector::of_labels(&labels(app))));
            index.candidates(&labels(42)).copied().collect::<Vec<_>>()
        });
        assert_eq!(met, [[0, 42], [0, 42]]);
    }

    #[test]
    fn every_matching_selector_is_found_once_and_none_is_left_behind() {
        let mut rng = fastrand::Rng::with_seed(1);
        let word = |rng: &mut fastrand::Rng| ["1", "2", "3"][rng.usize(..3)];
        let requirement = |rng: &mut fastrand::Rng| {
            let operator = ["In", "In", "NotIn", "Exists", "DoesNotExist"][rng.usize(..5)];
            Requirement::parse(word(rng), operator, &[word(rng), word(rng)]).unwrap()
        };
        let mut selectors = vec![Selector::Nothing];
        selectors.extend((0..200).map(|n| Selector::All((0..n % 4).map(|_| requirement(&mut rng)).collect())));
        let mut index = SelectorIndex::default();
        selectors.iter().enumerate().for_each(|(owner, selector)| index.insert(&owner, selector));
        for count in 0..200 {
            let labels = Labels::from_iter((0..count % 4).map(|_| (word(&mut rng), word(&mut rng))));
            let matches = |owner: &usize| selectors[*owner].matches(&labels);
            let mut found: Vec<_> = index.candidates(&labels).copied().filter(matches).collect();
            found.sort_unstable();
            assert_eq!(found, Vec::from_iter((0..selectors.len()).filter(matches)), "{labels:?}");
        }
        selectors.iter().enumerate().for_each(|(owner, selector)| index.remove(&owner, selector));
        assert!(index.0.is_empty());
    }
}
