//! Indexes by which a selector finds its objects, and an object its selectors, without a scan of the namespace.
//!
//! A selector and an object that it matches always share a key. Sharing one does not prove a match.

use std::{collections::HashMap, sync::Arc};

use controller::{Index, ObjectKey, Store};
use model::{Dependent, Labels, Meta, Name, Operator, Selector, Shared, Text};

/// A namespace, and a label or none.
type SelectorKey = (Text, Option<(Text, Text)>);

fn keys_of_labels(namespace: &Text, labels: &Labels) -> Vec<SelectorKey> {
    let labels = labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
    labels.chain([None]).map(|label| (namespace.clone(), label)).collect()
}

/// Each list of keys will do by itself, and no object has two keys of one list.
fn choices_of_selector(namespace: &Text, selector: &Selector) -> Vec<Vec<SelectorKey>> {
    let choices = selector.requirements().iter().filter_map(|requirement| {
        let Operator::In(values) = &requirement.operator else { return None };
        let values: std::collections::BTreeSet<_> = values.iter().cloned().collect();
        Some(values.into_iter().map(|value| (namespace.clone(), Some((requirement.key.clone(), value)))).collect())
    });
    let choices: Vec<_> = choices.collect();
    if choices.is_empty() { vec![vec![(namespace.clone(), None)]] } else { choices }
}

/// The keys of the objects that have a selector, by the labels that they select. Their handler keeps it up to date.
///
/// A selector is filed under one choice of keys, the least crowded. So a label that all selectors share, beside one of
/// their own, does not make each object a candidate for them all.
#[derive(Default)]
pub struct BySelector {
    buckets: HashMap<SelectorKey, HashMap<Name, Shared<Selector>>>,
    filed: HashMap<ObjectKey, Vec<SelectorKey>>,
}

impl BySelector {
    /// `None` removes the object.
    pub fn set(&mut self, object: &Meta, selector: Option<&Shared<Selector>>) {
        let object = ObjectKey::from(object);
        let current = self.filed.get(&object).and_then(|keys| self.buckets.get(keys.first()?)?.get(&object.name));
        if current.is_some() && current == selector {
            return;
        }
        for key in self.filed.remove(&object).unwrap_or_default() {
            if self
                .buckets
                .get_mut(&key)
                .is_some_and(|bucket| bucket.remove(&object.name).is_some() && bucket.is_empty())
            {
                self.buckets.remove(&key);
            }
        }
        let Some(selector) = selector.filter(|selector| ***selector != Selector::Nothing) else { return };
        let crowd =
            |keys: &Vec<_>| keys.iter().filter_map(|key| self.buckets.get(key)).map(HashMap::len).sum::<usize>();
        let keys = choices_of_selector(&object.namespace, selector).into_iter().min_by_key(crowd).unwrap_or_default();
        for key in &keys {
            self.buckets.entry(key.clone()).or_default().insert(object.name.clone(), selector.clone());
        }
        self.filed.insert(object, keys);
    }

    /// The objects that select one with these labels.
    pub fn selecting(&self, namespace: &Text, labels: &Labels) -> Vec<ObjectKey> {
        let selecting = self.candidates(namespace, labels).filter(|(_, selector)| selector.matches(labels));
        selecting.map(|(name, _)| ObjectKey { namespace: namespace.clone(), name: name.clone() }).collect()
    }

    fn candidates(&self, namespace: &Text, labels: &Labels) -> impl Iterator<Item = (&Name, &Shared<Selector>)> {
        keys_of_labels(namespace, labels).into_iter().filter_map(|key| self.buckets.get(&key)).flatten()
    }
}

/// The records that have labels, by each of them.
pub struct ByLabels<R>(Index<SelectorKey, R>);

impl<R: Dependent> ByLabels<R> {
    /// Holds only the records that are `wanted`.
    pub fn new(store: &Store<R>, wanted: impl Fn(&R) -> bool + Send + Sync + 'static) -> Self {
        Self(store.index(move |record: &R| match wanted(record) {
            true => keys_of_labels(&record.meta().namespace, record.labels()),
            false => Vec::new(),
        }))
    }

    pub fn selected_by(&self, namespace: &Text, selector: &Selector) -> Vec<Arc<R>> {
        let choices = choices_of_selector(namespace, selector);
        let keys = choices.iter().min_by_key(|keys| keys.iter().map(|key| self.0.count(key)).sum::<usize>());
        let candidates = keys.into_iter().flatten().flat_map(|key| self.0.get(key));
        candidates.filter(|record| selector.matches(record.labels())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_held_against_few_of_many_selectors_that_share_a_label() {
        let (mut index, namespace) = (BySelector::default(), Text::from("default"));
        let meta = |name: &str| Meta { namespace: namespace.clone(), name: name.into(), ..Meta::default() };
        let labels = |name: &str| Labels::from_iter([("app", "shop"), ("part", name)]);
        let names: Vec<_> = (0..5000).map(|number| number.to_string()).collect();
        names.iter().for_each(|name| index.set(&meta(name), Some(&Selector::of_labels(&labels(name)).into())));
        for name in &names {
            assert_eq!(index.selecting(&namespace, &labels(name)), [ObjectKey::from(&meta(name))]);
            assert!(index.candidates(&namespace, &labels(name)).count() <= 2);
        }
        names.iter().for_each(|name| index.set(&meta(name), None));
        assert!(index.buckets.is_empty() && index.filed.is_empty());
    }
}
