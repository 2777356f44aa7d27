//! Which objects to watch.

use std::fmt;

use client::{ApiResource, Call, Client, Path};
use model::Release;
use model::{Kind, Parts, Text};

/// Which objects a subscriber wants. Subscribers share a watch when their record type, resource, namespace and
/// selectors are the same.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    pub(crate) scope: Scope,
    pub(crate) need: Need,
    pub(crate) narrowing: Option<&'static str>,
    pub(crate) parts: Parts,
}

/// When a subscriber cannot do without its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Always,
    IfServed,
    Since { release: Release, otherwise: &'static str },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scope {
    pub(crate) group: Text,
    pub(crate) version: Text,
    pub(crate) plural: Text,
    namespace: Text,
    labels: Text,
    fields: Text,
}

impl Query {
    /// Every object of a fixed kind.
    pub fn of<K: Kind>() -> Self {
        Self::new(K::RESOURCE.group, K::RESOURCE.version, K::RESOURCE.plural)
    }

    /// Every object of a resource chosen at run time.
    pub fn new(group: &str, version: &str, plural: &str) -> Self {
        let scope = Scope { group: group.into(), version: version.into(), plural: plural.into(), ..Scope::default() };
        Self { scope, need: Need::Always, narrowing: None, parts: Parts::DEFAULT }
    }

    pub fn version(mut self, version: &str) -> Self {
        self.scope.version = version.into();
        self
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.scope.namespace = namespace.into();
        self
    }

    /// The parts of the records that the subscriber reads. A watch decodes those that any of its subscribers does.
    pub fn parts(self, parts: Parts) -> Self {
        Self { parts, ..self }
    }

    /// A label selector, such as `app=web,tier!=cache`.
    pub fn labels(mut self, selector: &str) -> Self {
        self.scope.labels = selector.into();
        self
    }

    /// A field selector, such as `type=Opaque`.
    pub fn fields(mut self, selector: &str) -> Self {
        self.scope.fields = selector.into();
        self
    }

    /// A field selector that only saves work: it applies while no one else wants more of the same watch. The
    /// subscriber must cope with objects that do not match.
    pub fn fields_if_unshared(self, selector: &'static str) -> Self {
        Self { narrowing: Some(selector), ..self }
    }

    /// The server may not serve this resource. While discovery says so, it counts as synced and caught up. Its
    /// objects are added if it is served later.
    pub fn optional(self) -> Self {
        Self { need: Need::IfServed, ..self }
    }

    /// The subscriber's built-in role has this resource only from `release` on. While an older server has never let
    /// it be read, it counts as synced and caught up, and `otherwise` is logged once to say what follows from that.
    pub fn granted_since(self, release: Release, otherwise: &'static str) -> Self {
        Self { need: Need::Since { release, otherwise }, ..self }
    }
}

impl From<&ApiResource> for Query {
    fn from(resource: &ApiResource) -> Self {
        Self::new(&resource.group, &resource.version, &resource.plural)
    }
}

impl Scope {
    /// The whole collection, if its versions are those of the cluster's main etcd. Events often have an etcd of their
    /// own, and any other group may be an aggregated API's.
    pub(crate) fn in_main_storage(&self) -> Option<Path> {
        let is_built_in = !self.group.contains('.') || self.group.ends_with(".k8s.io");
        (is_built_in && self.plural != "events").then(|| Path::new(&self.group, &self.version, &self.plural))
    }

    pub(crate) fn request(&self, client: &Client, narrowing: Option<&str>) -> Call {
        let fields = [self.fields.as_str(), narrowing.unwrap_or_default()].join(",");
        client
            .get(&Path::new(&self.group, &self.version, &self.plural).namespace(&self.namespace))
            .query("labelSelector", &self.labels)
            .query("fieldSelector", fields.trim_matches(','))
    }
}

/// `pods` or `deployments.apps`.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.plural, if self.group.is_empty() { "" } else { "." }, self.group)
    }
}
