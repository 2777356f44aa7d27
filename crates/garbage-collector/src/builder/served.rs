//! What successive runs of discovery add up to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use client::{ApiResource, Discovery};
use model::{Shared, Text};

use crate::{Catalog, ResourceType, Scope};

struct Entry {
    resource: Shared<ResourceType>,
    readable: bool,
    collectable: bool,
}

#[derive(Default)]
pub(super) struct Served {
    /// By group and plural. A failed group keeps what it was last known to serve.
    resources: BTreeMap<(Text, Text), Entry>,
    pub(super) failed_groups: BTreeSet<Text>,
    /// The groups that answered in full, and their resources.
    pub(super) healthy: HashSet<Scope>,
}

impl Served {
    pub(super) fn update(&mut self, discovery: &Discovery) {
        let failed: BTreeSet<_> = discovery.failed.iter().map(|(group, _)| group.clone()).collect();
        for group in failed.difference(&self.failed_groups) {
            tracing::warn!(%group, "discovery of this group fails; its objects are not taken for gone");
        }
        self.resources.retain(|(group, _), _| failed.contains(group));
        self.healthy.clear();
        for api in discovery.preferred() {
            let entry = Entry::from(api);
            if !failed.contains(&api.group) {
                self.healthy.extend(Scope::around(&entry.resource));
            }
            self.resources.insert((api.group.clone(), api.plural.clone()), entry);
        }
        self.failed_groups = failed;
    }

    pub(super) fn catalog(&self) -> Catalog {
        self.resources.values().filter(|entry| entry.readable).map(|entry| entry.resource.clone()).collect()
    }

    pub(super) fn collectable(&self) -> impl Iterator<Item = &Shared<ResourceType>> {
        self.resources.values().filter(|entry| entry.collectable).map(|entry| &entry.resource)
    }
}

impl From<&ApiResource> for Entry {
    fn from(api: &ApiResource) -> Self {
        let ApiResource { group, version, plural, kind, namespaced, .. } = api.clone();
        let resource = ResourceType { group, version, plural, kind, namespaced };
        Self {
            readable: api.supports(&["get"]),
            collectable: api.supports(&["delete", "list", "watch"]) && !resource.is_ignored(),
            resource: resource.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: &[&str] = &["get", "list", "watch", "delete"];

    fn api(group: &str, plural: &str, verbs: &[&str]) -> ApiResource {
        ApiResource {
            group: group.into(),
            version: "v1".into(),
            plural: plural.into(),
            singular: Text::default(),
            kind: plural.to_uppercase().into(),
            namespaced: true,
            verbs: verbs.iter().map(|&verb| verb.into()).collect(),
            short_names: Vec::new(),
            preferred: true,
        }
    }

    fn watched_after(served: &mut Served, resources: Vec<ApiResource>, failed: &[&str]) -> Vec<String> {
        served.update(&Discovery { resources, failed: failed.iter().map(|&g| (g.into(), "v1".into())).collect() });
        served.collectable().map(|resource| resource.to_string()).collect()
    }

    #[test]
    fn events_and_what_cannot_be_deleted_are_not_watched() {
        let resources = vec![
            api("", "events", ALL),
            api("events.k8s.io", "events", ALL),
            api("a", "events", ALL),
            api("a", "x", &ALL[..3]),
        ];
        assert_eq!(watched_after(&mut Served::default(), resources, &[]), ["events.a"]);
    }

    #[test]
    fn a_failed_group_keeps_its_resources_and_a_removed_one_does_not() {
        let (mut served, pods) = (Served::default(), api("", "pods", ALL));
        watched_after(&mut served, vec![pods.clone(), api("a", "x", ALL), api("b", "y", ALL)], &[]);
        assert_eq!(watched_after(&mut served, vec![pods], &["a"]), ["pods", "x.a"]);
        assert_eq!(served.healthy, [Scope::resource("pods"), Scope::group("")].into());
    }
}
