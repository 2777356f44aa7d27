//! What the server serves, and which parts of that it could not tell us.

use std::fmt;

use kube::core::discovery::v2::{APIGroupDiscovery, APIResourceDiscovery};
use model::Text;
use serde::Deserialize;

use crate::{Client, ErrorKind, Path, Result, wire::media};

/// A resource at one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ApiResource {
    /// Empty for the core group.
    pub group: Text,
    pub version: Text,
    pub plural: Text,
    pub singular: Text,
    pub kind: Text,
    pub namespaced: bool,
    pub verbs: Vec<Text>,
    pub short_names: Vec<Text>,
    /// Whether this is the best of the versions that serve the resource. Exactly one is.
    pub preferred: bool,
}

impl ApiResource {
    /// The collection across all namespaces.
    pub fn path(&self) -> Path {
        Path::new(&self.group, &self.version, &self.plural)
    }

    /// `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", &*self.group, &*self.version) }
    }

    /// Whether it has all of these verbs.
    pub fn supports(&self, verbs: &[&str]) -> bool {
        verbs.iter().all(|wanted| self.verbs.iter().any(|verb| **verb == **wanted))
    }
}

/// `pods` or `deployments.apps`, as kubectl spells it.
impl fmt::Display for ApiResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", &*self.plural, if self.group.is_empty() { "" } else { "." }, &*self.group)
    }
}

/// The server's resources at one moment. A server that is starting omits CRDs and aggregated APIs without reporting a
/// failure, so only their definitions show whether they have gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Every resource at every healthy version, with a group's better versions first.
    pub resources: Vec<ApiResource>,
    /// Each `(group, version)` whose server did not answer. What it serves is unknown, not absent.
    pub failed: Vec<(Text, Text)>,
    /// Each `(group, version)` that failed or lists anything, if only subresources. One that an aggregated server omits
    /// comes back current and empty, and is left out.
    pub group_versions: Vec<(Text, Text)>,
}

impl Discovery {
    /// Each resource once, at its preferred version.
    pub fn preferred(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources.iter().filter(|resource| resource.preferred)
    }

    /// The versions that serve a resource, the preferred one first.
    pub fn versions<'a>(&'a self, group: &'a str, plural: &'a str) -> impl Iterator<Item = &'a ApiResource> {
        self.resources.iter().filter(move |resource| *resource.group == *group && *resource.plural == *plural)
    }

    /// The resource that holds a kind, at its preferred version.
    pub fn by_kind(&self, group: &str, kind: &str) -> Option<&ApiResource> {
        self.preferred().find(|resource| *resource.group == *group && *resource.kind == *kind)
    }

    /// Whether any version of the group failed.
    pub fn group_failed(&self, group: &str) -> bool {
        self.failed.iter().any(|(failed, _)| **failed == *group)
    }

    fn add(&mut self, group: APIGroupDiscovery) {
        let name = text(group.metadata.and_then(|meta| meta.name));
        let mut seen = std::collections::HashSet::new();
        for served in group.versions {
            let version = text(served.version);
            let is_stale = served.freshness.as_deref() == Some("Stale");
            if is_stale || !served.resources.is_empty() {
                self.group_versions.push((name.clone(), version.clone()));
            }
            if is_stale {
                self.failed.push((name.clone(), version));
                continue;
            }
            for APIResourceDiscovery {
                resource, response_kind, scope, singular_resource, verbs, short_names, ..
            } in served.resources
            {
                // An entry without a kind only carries subresources.
                let Some(kind) = response_kind.and_then(|kind| kind.kind).filter(|kind| !kind.is_empty()) else {
                    continue;
                };
                let plural = text(resource);
                self.resources.push(ApiResource {
                    group: name.clone(),
                    version: version.clone(),
                    preferred: seen.insert(plural.clone()),
                    plural,
                    singular: text(singular_resource),
                    kind: kind.as_str().into(),
                    namespaced: scope.as_deref() == Some("Namespaced"),
                    verbs: verbs.iter().map(|verb| verb.as_str().into()).collect(),
                    short_names: short_names.iter().map(|name| name.as_str().into()).collect(),
                });
            }
        }
    }
}

fn text(value: Option<String>) -> Text {
    value.as_deref().unwrap_or_default().into()
}

impl Client {
    /// Asks the server what it serves now, in two requests. One dead aggregated API fails only its own group.
    pub async fn discover(&self) -> Result<Discovery> {
        // `items` is required here, so that a server without aggregated discovery does not look empty.
        #[derive(Deserialize)]
        struct Groups {
            items: Vec<APIGroupDiscovery>,
        }
        let fetch = |path| self.get(&Path::fixed(path)).json_as::<Groups>(media::DISCOVERY);
        let (core, named) = tokio::try_join!(fetch("/api"), fetch("/apis"))?;
        let mut discovery = Discovery::default();
        core.items.into_iter().chain(named.items).for_each(|group| discovery.add(group));
        Ok(discovery)
    }

    /// Whether the server serves this resource at this version. It needs no permission on the resource.
    pub async fn serves(&self, group: &str, version: &str, plural: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Resources {
            resources: Option<Vec<Named>>,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        match self.get(&Path::group_version(group, version)).json::<Resources>().await {
            Ok(list) => Ok(list.resources.iter().flatten().any(|resource| resource.name == plural)),
            Err(error) if error.kind() == ErrorKind::UnknownPath => Ok(false),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_is_preferred_at_its_best_healthy_version_and_stale_ones_are_reported() {
        let resource = |plural, kind| json!({"resource": plural, "responseKind": {"kind": kind}, "verbs": ["list"]});
        let group = json!({"metadata": {"name": "example.test"}, "versions": [
            {"version": "v3", "freshness": "Stale", "resources": [resource("cogs", "Cog")]},
            {"version": "v4", "freshness": "Current"},
            {"version": "v2", "freshness": "Current", "resources": [resource("widgets", "Widget")]},
            {"version": "v1", "resources": [resource("widgets", "Widget"), resource("gears", "Gear"), resource("x", "")]},
        ]});
        let mut discovery = Discovery::default();
        discovery.add(serde_json::from_value(group).unwrap());
        let preferred: Vec<_> = discovery.preferred().map(|resource| resource.path().to_string()).collect();
        assert_eq!(preferred, ["/apis/example.test/v2/widgets", "/apis/example.test/v1/gears"]);
        assert_eq!(discovery.versions("example.test", "widgets").count(), 2);
        assert!(discovery.group_versions.iter().map(|(_, version)| version.as_str()).eq(["v3", "v2", "v1"]));
        assert!(discovery.group_failed("example.test") && discovery.by_kind("example.test", "Cog").is_none());
    }
}
