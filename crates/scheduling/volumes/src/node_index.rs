//! Finds the few items that may select a node, so that local storage does not cost nodes times volumes.

use hashbrown::HashMap;
use model::{Node, Operator, Requirement, Text};

use crate::multimap::MultiMap;

/// Each item is filed under the values of one `In` requirement that a node must meet.
#[derive(Debug)]
pub(crate) struct NodeIndex<T> {
    by_label: HashMap<Text, MultiMap<Text, T>>,
    by_name: MultiMap<Text, T>,
    anywhere: Vec<T>,
}

impl<T> Default for NodeIndex<T> {
    fn default() -> Self {
        Self { by_label: HashMap::new(), by_name: MultiMap::default(), anywhere: Vec::new() }
    }
}

impl<T: Clone> NodeIndex<T> {
    /// Adds an item for the nodes that meet all these requirements on their labels and name.
    pub(crate) fn insert(&mut self, labels: &[Requirement], names: &[Requirement], item: &T) {
        let (index, values) = if let Some((_, names)) = listed(names).next() {
            (&mut self.by_name, names)
        } else if let Some((key, values)) = listed(labels).min_by_key(|(key, values)| self.crowding(key, values)) {
            (self.by_label.entry_ref(key).or_default(), values)
        } else {
            return self.anywhere.push(item.clone());
        };
        values.iter().for_each(|value| index.insert(value.clone(), item.clone()));
    }

    /// Every item that selects the node, and perhaps some that do not.
    pub(crate) fn near(&self, node: &Node) -> impl Iterator<Item = &T> {
        let by_label = node.labels.iter().filter_map(|(key, value)| Some(self.by_label.get(key)?.get(value)));
        self.anywhere.iter().chain(self.by_name.get(&node.name)).chain(by_label.flatten())
    }

    /// Filing under the emptiest choice puts a volume that names both its zone and its host under the host.
    fn crowding(&self, key: &Text, values: &[Text]) -> usize {
        self.by_label.get(key).map_or(0, |index| values.iter().map(|value| index.get(value).len()).sum())
    }
}

fn listed(requirements: &[Requirement]) -> impl Iterator<Item = (&Text, &Vec<Text>)> {
    requirements.iter().filter_map(|requirement| match &requirement.operator {
        Operator::In(values) => Some((&requirement.key, values)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use model::Labels;

    use super::*;

    #[test]
    fn a_node_is_not_shown_the_local_volumes_of_its_whole_zone() {
        let mut index = NodeIndex::default();
        for host in 0..100 {
            let zone = Requirement::equals(&"zone".into(), &"a".into());
            index.insert(&[zone, Requirement::equals(&"host".into(), &host.to_string().into())], &[], &host);
        }
        let node = Node { labels: Labels::from_iter([("zone", "a"), ("host", "42")]), ..Node::default() };
        let near: Vec<_> = index.near(&node).collect();
        assert!(near.contains(&&42) && near.len() <= 2, "{near:?}");
    }
}
