//! What successive runs of discovery add up to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use client::{ApiResource, Discovery};
use model::{Shared, Text};

use crate::catalog::{Catalog, ResourceType};
use crate::defined::{Defined, is_stateless};
use crate::ledger::Scope;

struct Entry {
    resource: Shared<ResourceType>,
    readable: bool,
    collectable: bool,
}

#[derive(Default)]
pub(super) struct Served {
    /// By group and plural. What discovery fails to list stays as it was last known, while it is defined.
    resources: BTreeMap<(Text, Text), Entry>,
    failed_groups: BTreeSet<Text>,
    /// What the last run mentioned.
    group_versions: HashSet<(Text, Text)>,
    listed: HashSet<Scope>,
    /// The groups that answered in full, and their resources.
    pub(super) healthy: HashSet<Scope>,
}

impl Served {
    pub(super) fn update(&mut self, discovery: &Discovery, defined: &Defined) {
        let failed: BTreeSet<_> = discovery.failed.iter().map(|(group, _)| group.clone()).collect();
        for group in failed.difference(&self.failed_groups) {
            tracing::warn!(%group, "discovery of this group fails; its objects are not taken for gone");
        }
        self.failed_groups = failed;
        self.group_versions = discovery.group_versions.iter().cloned().collect();
        let unknown: HashSet<_> = self.unknown_groups(defined).cloned().collect();
        self.resources.retain(|(group, _), entry| {
            !defined.is_listed
                || unknown.contains(group)
                || defined.resources.contains(&Scope::resource(&*entry.resource))
        });
        self.healthy.clear();
        self.listed.clear();
        for api in discovery.preferred() {
            let entry = Entry::from(api);
            self.listed.insert(Scope::resource(api));
            if !unknown.contains(&api.group) {
                self.healthy.extend(Scope::around(&entry.resource));
            }
            self.resources.insert((api.group.clone(), api.plural.clone()), entry);
        }
    }

    /// What may hold objects, although the last run did not list it.
    pub(super) fn unlisted<'a>(&'a self, defined: &'a Defined) -> impl Iterator<Item = Scope> {
        let groups = self.unknown_groups(defined).filter(|group| !is_stateless(group));
        groups.map(|group| Scope::group(group)).chain(defined.resources.difference(&self.listed).cloned())
    }

    /// The resources of deleted CRDs, unless an aggregated API may serve them now.
    pub(super) fn gone<'a>(&'a self, defined: &'a Defined) -> impl Iterator<Item = &'a Scope> {
        let unknown: HashSet<_> = self.unknown_groups(defined).map(|group| Scope::group(group)).collect();
        let unlisted = defined.deleted.difference(&self.listed);
        unlisted.filter(move |scope| !unknown.contains(&scope.whole_group()))
    }

    fn unknown_groups<'a>(&'a self, defined: &'a Defined) -> impl Iterator<Item = &'a Text> {
        let omitted = defined.aggregated.difference(&self.group_versions).map(|(group, _)| group);
        self.failed_groups.iter().chain(omitted)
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

    fn discovery(resources: Vec<ApiResource>, failed: &[&str]) -> Discovery {
        let failed: Vec<_> = failed.iter().map(|&group| (group.into(), "v1".into())).collect();
        let answered = resources.iter().map(|api| (api.group.clone(), api.version.clone()));
        Discovery { group_versions: answered.chain(failed.clone()).collect(), resources, failed }
    }

    fn watched_after(served: &mut Served, resources: Vec<ApiResource>, failed: &[&str]) -> Vec<String> {
        served.update(&discovery(resources, failed), &Defined { is_listed: true, ..Defined::default() });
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

    #[test]
    fn only_a_crd_that_was_seen_to_be_deleted_is_gone() {
        let (mut served, mut defined) = (Served::default(), Defined::default());
        let mut gone = |defined: &Defined, failed: &[&str]| {
            served.update(&discovery(vec![api("", "pods", ALL)], failed), defined);
            served.gone(defined).map(Scope::to_string).collect::<Vec<_>>()
        };
        defined.set_crd("xs.custom.test", true);
        assert!(gone(&defined, &[]).is_empty());
        defined.set_crd("xs.custom.test", false);
        assert_eq!(gone(&defined, &[]), ["xs.custom.test"]);
        assert!(gone(&defined, &["custom.test"]).is_empty());
        defined.set_crd("xs.custom.test", true);
        assert!(gone(&defined, &[]).is_empty());
    }

    #[test]
    fn what_is_defined_and_omitted_is_unread_and_not_gone() {
        let (pods, mut defined) = (api("", "pods", ALL), Defined::default());
        defined.set_crd("xs.custom", true);
        defined.aggregated.extend(["aggregated", "metrics.k8s.io"].map(|group| (group.into(), "v1".into())));
        let everything = discovery(vec![pods.clone(), api("custom", "xs", ALL), api("aggregated", "ys", ALL)], &[]);
        let starting = discovery(vec![pods], &[]);
        for (runs, watched) in [(vec![&everything, &starting], 3), (vec![&starting], 1)] {
            let mut served = Served::default();
            runs.into_iter().for_each(|run| served.update(run, &defined));
            assert_eq!(served.collectable().count(), watched);
            let unlisted: Vec<_> = served.unlisted(&defined).collect();
            assert_eq!(unlisted, [Scope::group("aggregated"), Scope::resource("xs.custom")]);
            assert!(unlisted.iter().all(|scope| !served.healthy.contains(scope)));

            served.update(&everything, &defined);
            assert_eq!(served.unlisted(&defined).count(), 0);
            served.update(&starting, &Defined::default());
            assert_eq!(served.collectable().count(), 3, "no definition has been read");
            served.update(&starting, &Defined { is_listed: true, ..Defined::default() });
            assert_eq!(served.collectable().count(), 1);
        }
    }
}
