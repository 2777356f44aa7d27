//! The writes so far. The first has resource version 2, since 0 has a meaning of its own and an empty cluster needs one.

use std::collections::{HashMap, VecDeque};

use crate::object::Entry;

#[derive(Default)]
pub(crate) struct History {
    entries: VecDeque<Entry>,
    /// How many earlier writes are no longer held.
    compacted: usize,
    /// The version of the last of those, by resource.
    last_compacted: HashMap<String, usize>,
    /// The version of the last write of all, by resource.
    last: HashMap<String, usize>,
}

impl History {
    pub(crate) fn version(&self) -> usize {
        self.compacted + self.entries.len() + 1
    }

    pub(crate) fn push(&mut self, entry: Entry) {
        self.last.insert(entry.key.0.clone(), self.version() + 1);
        self.entries.push_back(entry);
    }

    /// The version at which the resource became as it is.
    pub(crate) fn version_of(&self, resource: &str) -> usize {
        self.last.get(resource).copied().unwrap_or(1)
    }

    /// The later writes that are still held, each with its own version.
    pub(crate) fn after(&self, version: usize) -> impl DoubleEndedIterator<Item = (&Entry, usize)> {
        let first = version.saturating_sub(self.compacted + 1).min(self.entries.len());
        self.entries.range(first..).zip(self.compacted + first + 2..self.version() + 1)
    }

    /// Whether a later write to the resource is no longer held.
    pub(crate) fn has_expired(&self, version: usize, resource: &str) -> bool {
        self.last_compacted.get(resource).is_some_and(|last| *last > version)
    }

    /// Drops the writes up to this version.
    pub(crate) fn compact(&mut self, version: usize) {
        while self.compacted + 2 <= version
            && let Some(Entry { key, .. }) = self.entries.pop_front()
        {
            self.compacted += 1;
            self.last_compacted.insert(key.0.clone(), self.compacted + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::Cluster;

    #[tokio::test]
    async fn only_a_reader_that_missed_a_compacted_write_must_list_again() {
        let cluster = Cluster::with_admission(jiff::Timestamp::UNIX_EPOCH, |_, _| Ok(()));
        for (plural, name) in [("nodes", "a"), ("namespaces", "b"), ("nodes", "c")] {
            cluster.insert(&format!("/api/v1/{plural}/{name}"), json!({})).unwrap();
            assert_eq!(Vec::from_iter(cluster.take_written().into_iter().map(|it| it.name)), [name]);
        }
        let history = &client::lock(&cluster.0).history;
        assert_eq!(Vec::from_iter(history.after(2).map(|(entry, version)| (&*entry.key.2, version))), [("c", 4)]);
        let expired = [(1, "nodes"), (2, "nodes"), (2, "namespaces")].map(|(at, it)| history.has_expired(at, it));
        assert_eq!(expired, [true, false, true]);
    }

    #[tokio::test]
    async fn the_pages_of_a_list_have_the_version_of_its_last_write() {
        let cluster = Cluster::with_admission(jiff::Timestamp::UNIX_EPOCH, |_, _| Ok(()));
        for path in ["a/pods/x", "b/pods/x", "b/pods/y", "b/pods/z", "c/pods/x", "b/services/x"] {
            cluster.insert(&format!("/api/v1/namespaces/{path}"), json!({})).unwrap();
        }
        let pods = client::Path::new("", "v1", "pods");
        for (collection, sizes) in [(pods.clone(), &[2, 2, 1][..]), (pods.namespace("b"), &[2, 1])] {
            let (mut token, mut seen) = (String::new(), Vec::new());
            while seen.is_empty() || !token.is_empty() {
                let request = cluster.client().get(&collection).query("limit", 2).query("continue", &token);
                let page: serde_json::Value = request.json().await.unwrap();
                assert_eq!(page["metadata"]["resourceVersion"], "6");
                token = page["metadata"]["continue"].as_str().unwrap().into();
                seen.push(page["items"].as_array().unwrap().len());
            }
            assert_eq!(seen, sizes);
        }
    }
}
