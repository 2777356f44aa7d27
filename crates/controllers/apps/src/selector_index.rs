//! Index keys by which a selector finds its objects, and an object its selectors, without a scan of the namespace.
//!
//! A selector and an object that it matches always share a key. Sharing one does not prove a match.

use model::{Labels, Operator, Selector, Text};

/// A namespace, and a label or none.
pub(crate) type SelectorKey = (Text, Option<(Text, Text)>);

pub(crate) fn keys_of_labels(namespace: &Text, labels: &Labels) -> Vec<SelectorKey> {
    let labels = labels.iter().map(|(key, value)| Some((key.clone(), value.clone())));
    labels.chain([None]).map(|label| (namespace.clone(), label)).collect()
}

/// Each list of keys will do by itself, and no object has two keys of one list.
pub(crate) fn choices_of_selector(namespace: &Text, selector: &Selector) -> Vec<Vec<SelectorKey>> {
    let choices = selector.requirements().iter().filter_map(|requirement| {
        let Operator::In(values) = &requirement.operator else { return None };
        let values: std::collections::BTreeSet<_> = values.iter().cloned().collect();
        Some(values.into_iter().map(|value| (namespace.clone(), Some((requirement.key.clone(), value)))).collect())
    });
    let choices: Vec<_> = choices.collect();
    if choices.is_empty() { vec![vec![(namespace.clone(), None)]] } else { choices }
}
